"""A whole study beside other programs.

    python benchmarks/study.py counts.h5ad scale_tsne brisc crest scanpy

The file has raw counts, obs["sample"] and, for the purity, obs["type"]. A number such as 200k
simulates one. Each program has a process of its own, in which it first runs, untimed, on the first
cells. Each makes 50 PCs of 2,000 genes, corrects them for the sample, clusters, finds markers and
draws its own kind of map.
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import anndata
import data
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from peers import peak_gigabytes


def scale_tsne(path: str) -> ArrayLike:
    from scale_tsne import pp, read, tl

    pp.pca_from_counts(cells := read(path), correct="sample", progress=False)
    tl.leiden(cells, progress=False)
    tl.markers(cells, "leiden", progress=False)
    tl.tsne(cells, progress=False)
    return cells.obs["leiden"]


def brisc(path: str) -> ArrayLike:
    from brisc import SingleCell

    cells = SingleCell(path).qc(
        allow_float=True, min_genes=0, max_mito_fraction=None, nonzero_MALAT1=False
    )
    cells = cells.hvg(num_genes=2000).normalize(inplace=True).pca()
    cells = (
        cells.harmonize(batch_column="sample")
        .neighbors(PC_key="harmony")
        .shared_neighbors()
        .cluster()
    )
    cells.find_markers("cluster")
    return cells.pacmap(PC_key="harmony").obs["cluster"].cast(str)


def crest(path: str) -> ArrayLike:
    from crest import pp, read_h5ad, tl

    pp.normalize_total(cells := read_h5ad(path), target_sum=1e4)
    pp.log1p(cells)
    pp.highly_variable_genes(cells, n_top_genes=2000)
    tl.pca(cells)
    tl.harmony(cells, "sample")
    pp.neighbors(cells, use_rep="X_pca_harmony")
    tl.leiden(cells)
    tl.rank_genes_groups(cells, "leiden")
    tl.umap(cells)
    return cells.obs["leiden"].cast(str)


def scanpy(path: str) -> ArrayLike:
    from harmonypy import run_harmony
    from scanpy import pp, read_h5ad, tl
    from scipy.sparse import csr_matrix

    cells = read_h5ad(path)
    cells.X = csr_matrix(cells.X)  # its marker test fails on SciPy's sparse arrays
    pp.normalize_total(cells)
    pp.log1p(cells)
    pp.highly_variable_genes(cells, n_top_genes=2000)
    pp.pca(cells, svd_solver="covariance_eigh")
    cells.obsm["X_pca"] = run_harmony(
        cells.obsm["X_pca"], cells.obs, "sample", verbose=False
    ).Z_corr
    pp.neighbors(cells)
    tl.leiden(cells, flavor="igraph", n_iterations=2)
    tl.rank_genes_groups(cells, "leiden")
    tl.umap(cells)
    return cells.obs["leiden"]


def timed(program: str, small: str, path: str) -> tuple[np.ndarray, float, float]:
    globals()[program](small)
    began, clusters = time.perf_counter(), globals()[program](path)
    return np.asarray(clusters, str), time.perf_counter() - began, peak_gigabytes()


def save(cells: anndata.AnnData, path: str) -> str:
    """With plain strings, which every peer reads."""
    for table in (cells.obs, cells.var):
        table.index = table.index.astype(object)
    cells.obs = (
        cells.obs.filter(["sample", "type"])
        .apply(lambda column: pd.factorize(column)[0])
        .astype("category")
    )
    cells.write_h5ad(path)
    return path


def main(path: str, *programs: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if not path.endswith(".h5ad"):
            from scale_tsne.datasets import simulated_counts

            cells = simulated_counts(data.cell_count(path), 5000, n_batches=8)
            cells.obs = cells.obs.rename(columns={"batch": "sample", "cell_type": "type"})
            path = save(cells, f"{folder}/counts.h5ad")
        cells, first = anndata.read_h5ad(path, backed="r"), 0.0
        small = save(cells[:: max(cells.n_obs // 12_000, 1)].to_memory(), f"{folder}/small.h5ad")
        for program in programs:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                clusters, seconds, peak = process.submit(timed, program, small, path).result()
            first, types = first or seconds, np.asarray(cells.obs.get("type", clusters))
            purity = pd.crosstab(clusters, types).max(axis=1).sum() / len(types)
            print(
                f"| {program} | {seconds:.1f} s | {seconds / first:.1f} x "
                f"| {peak:.2f} GB | {purity:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
