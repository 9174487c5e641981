"""DESeq2's test of summed counts, by PyDESeq2."""

import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._errors import InputError

from .contrast import Contrast

FEWEST_COUNTS = 10  # of a gene, in all samples of a test; DESeq2's authors suggest it
FEW_DEGREES = 3  # of freedom; up to here PyDESeq2 doubts its prior of the dispersions
_GENES_A_PROCESS = 1000  # fewer are fitted sooner than a process starts
_PROCESS = 250e6  # bytes, with PyDESeq2's imports
_BYTES_A_COUNT = 160  # for its layers and their copies
_SECONDS_A_GENE = 0.004
_COLUMNS = {
    "baseMean": "mean",
    "log2FoldChange": "log2_fold_change",
    "lfcSE": "standard_error",
    "stat": "statistic",
    "pvalue": "pvalue",
    "padj": "padj",
}


def refuse_without_pydeseq2() -> None:
    if find_spec("pydeseq2") is None:
        raise InputError(
            "Comparing counts needs PyDESeq2 (the extra 'compare'). Run: pip install pydeseq2"
        )


def counts_to_test(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The genes that have enough counts, and their columns."""
    counts = np.rint(sums).astype(np.int64)  # corrected counts have fractions
    genes = np.flatnonzero(counts.sum(axis=0) >= FEWEST_COUNTS)
    return genes, counts[:, genes]


def deseq2(counts: np.ndarray, contrast: Contrast, most_processes: int = 1) -> pd.DataFrame:
    """A row for each column of the whole counts of the contrast's samples."""
    n_processes = _processes_for(counts.shape[1], most_processes)
    samples = pd.RangeIndex(len(counts)).astype(str)
    genes = pd.RangeIndex(counts.shape[1]).astype(str)
    design = pd.DataFrame(contrast.matrix, samples).rename(columns=str)
    of_the_condition = np.eye(design.shape[1])[-1]
    # Without a gene that every sample has, its default takes minutes, and often fails.
    size_factors = "ratio" if counts.all(axis=0).any() else "poscounts"

    # It changes the warnings' filters as it is imported, and warns of single genes' fits.
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore")
        from pydeseq2.dds import DeseqDataSet
        from pydeseq2.ds import DeseqStats

        model = DeseqDataSet(
            counts=pd.DataFrame(counts, samples, genes),
            metadata=pd.DataFrame(index=samples),
            design=design,
            size_factors_fit_type=size_factors,
            n_cpus=n_processes,
            quiet=True,
        )
        model.deseq2()
        tests = DeseqStats(model, of_the_condition, n_cpus=n_processes, quiet=True)
        tests.summary()
    return tests.results_df.rename(columns=_COLUMNS).reset_index(drop=True)


def estimate_deseq2(
    n_samples: int, n_genes: int, n_tests: int, threads: int, workers: int
) -> Estimate:
    """On workers each thread makes a test. Elsewhere several processes share each."""
    of_a_test = _BYTES_A_COUNT * n_samples * n_genes
    seconds = _SECONDS_A_GENE * n_genes * n_tests / (workers or threads)
    if workers:
        work = Estimate.of_tasks(min(threads, n_tests) * of_a_test, workers)
    else:
        n_processes = _processes_for(n_genes, threads)
        work = Estimate.of(of_a_test + (n_processes * _PROCESS if n_processes > 1 else 0))
    return work + Estimate(seconds=seconds)


def _processes_for(n_genes: int, most: int) -> int:
    return int(np.clip(n_genes // _GENES_A_PROCESS, 1, most))
