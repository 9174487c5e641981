"""Conditions compared beside scanpy and PyDESeq2: python benchmarks/conditions.py WHAT FILE

  agreement kang.h5ad   CD14 monocytes, paired by donor, beside PyDESeq2 on scanpy.get.aggregate
  chance kang.h5ad      the same cells of the control samples, whose donors are split by chance
  passes FILE COLUMN    tl.pseudobulk, get.normalized and tl.score_genes, beside loading for scanpy

FILE has obs["sample"], and COLUMN the groups. Kang's also has `label`, `donor` and `condition`.
"""

import argparse
import time
import timeit
import warnings
from itertools import combinations

import anndata
import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData

import scale_tsne

N_SPLITS = 20
REPEATS = 2


def monocytes_in(file: str) -> AnnData:
    adata = anndata.read_h5ad(file)
    return adata[adata.obs["label"] == "CD14 Mono"].copy()


def by_hand(cells: AnnData) -> pd.DataFrame:
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    bulk = sc.get.aggregate(cells, ["donor", "condition"], "sum")
    counts = pd.DataFrame(bulk.layers["sum"].astype(int), bulk.obs_names, bulk.var_names)
    counts = counts.loc[:, counts.sum() >= 10]
    model = DeseqDataSet(counts=counts, metadata=bulk.obs, design="~donor + condition", quiet=True)
    model.deseq2()
    tests = DeseqStats(model, ["condition", "stimulated", "control"], quiet=True)
    tests.summary()
    return tests.results_df


def agreement(file: str) -> None:
    cells = monocytes_in(file)
    began = time.perf_counter()
    ours = scale_tsne.tl.compare(cells, "condition", paired="donor").set_index("gene")
    between = time.perf_counter()
    theirs = by_hand(cells)
    print(f"Seconds: {between - began:.1f}, and by hand {time.perf_counter() - between:.1f}")
    found = [set(table.index[table["padj"] < 0.05]) for table in (ours, theirs)]
    print(f"Genes at 5%: {len(found[0])}, by hand {len(found[1])}, both {len(found[0] & found[1])}")
    gaps = (ours["log2_fold_change"] - theirs["log2FoldChange"]).abs()
    print(f"Fold changes differ by {gaps.median():.1g} in the median, and at most {gaps.max():.1g}")


def chance(file: str) -> None:
    cells = monocytes_in(file)
    cells = cells[cells.obs["condition"] == "control"].copy()
    first, *others = cells.obs["donor"].unique()
    halves = [[first, *rest] for rest in combinations(others, len(others) // 2)]
    rows = []
    for number in np.random.default_rng(0).permutation(len(halves))[:N_SPLITS]:
        cells.obs["half"] = np.where(cells.obs["donor"].isin(halves[number]), "a", "b")
        table = scale_tsne.tl.compare(cells, "half", progress=False)
        scale_tsne.tl.markers(cells, "half", groups=["a"], progress=False)
        markers = sc.get.rank_genes_groups_df(cells, "a")
        rows.append([(table["padj"] < 0.05).sum(), (markers["pvals_adj"] < 0.05).sum()])
    print("Genes at 5%:")
    print(pd.DataFrame(rows, columns=["tl.compare", "tl.markers"]).describe().to_string())


def passes(file: str, column: str) -> None:
    genes = list(scale_tsne.read(file).var_names[::100][:50])

    def loaded_logs() -> AnnData:
        adata = anndata.read_h5ad(file)
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
        return adata

    pairs = {
        "tl.pseudobulk": (
            lambda: scale_tsne.tl.pseudobulk(scale_tsne.read(file), column, progress=False),
            lambda: sc.get.aggregate(anndata.read_h5ad(file), ["sample", column], "sum"),
        ),
        "get.normalized": (
            lambda: scale_tsne.get.normalized(scale_tsne.read(file), progress=False),
            loaded_logs,
        ),
        "tl.score_genes": (
            lambda: scale_tsne.tl.score_genes(scale_tsne.read(file), genes, progress=False),
            lambda: sc.tl.score_genes(loaded_logs(), genes),
        ),
    }
    for name, programs in pairs.items():
        ours, scanpys = (min(timeit.repeat(each, number=1, repeat=REPEATS)) for each in programs)
        print(f"{name}: {ours:.1f} s, scanpy {scanpys:.1f} s, {scanpys / ours:.1f} times as fast")


def main() -> None:
    measures = {"agreement": agreement, "chance": chance, "passes": passes}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=measures)
    parser.add_argument("arguments", nargs="+")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    measures[given.what](*given.arguments)


if __name__ == "__main__":
    main()
