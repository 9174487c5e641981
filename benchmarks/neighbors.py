"""pp.neighbors beside scanpy's, warm: time, recall, and how far Leiden agrees.

    python benchmarks/neighbors.py atlas300k

The yardstick for agreement is scanpy with itself: its graph and Leiden under two seeds. A second
data set, if one is named, is used for that.
"""

import sys
import time
from collections.abc import Callable

import data
import numpy as np
import scanpy as sc
import scipy.sparse as sp
from anndata import AnnData
from pynndescent import PyNNDescentTransformer
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

import scale_tsne
from scale_tsne._engine.runtime.threads import allowed_threads


def graph(neighbors: Callable, values: np.ndarray, seed: int = 0) -> tuple[AnnData, float]:
    adata, began = AnnData(shape=(len(values), 0), obsm={"X_pca": values}), time.perf_counter()
    neighbors(adata, use_rep="X_pca", random_state=seed)
    return adata, time.perf_counter() - began


def leiden(adata: AnnData, seed: int) -> np.ndarray:
    sc.tl.leiden(adata, flavor="igraph", n_iterations=2, random_state=seed)
    return adata.obs["leiden"].cat.codes.to_numpy()


def main() -> None:
    sc.settings.n_jobs = allowed_threads()
    transform = (
        PyNNDescentTransformer.transform
    )  # scanpy 1.11 cannot take the sparse arrays of newer pynndescent
    PyNNDescentTransformer.transform = lambda *arguments, **named: sp.csr_matrix(
        transform(*arguments, **named)
    )
    fit_transform = PyNNDescentTransformer.fit_transform
    PyNNDescentTransformer.fit_transform = lambda *arguments, **named: sp.csr_matrix(
        fit_transform(*arguments, **named)
    )
    values, _ = data.load(sys.argv[1])
    rows = np.random.default_rng(0).permutation(len(values))[:2000]
    true = (
        NearestNeighbors(n_neighbors=15)
        .fit(values)
        .kneighbors(values[rows], return_distance=False)[:, 1:]
    )
    graphs, seconds = {}, {}
    for program in (scale_tsne, sc):
        name = program.__name__
        graph(program.pp.neighbors, values[:12_000])  # compile
        graphs[name], seconds[name] = graph(program.pp.neighbors, values)
        found = graphs[name].obsp["distances"]
        recall = np.mean(
            [np.isin(own, found[row].indices).mean() for row, own in zip(rows, true, strict=True)]
        )
        print(f"{name}: {seconds[name]:.1f} s, recall {recall:.3f}", flush=True)
    print(f"{seconds['scanpy'] / seconds['scale_tsne']:.1f} times as fast", flush=True)

    if sys.argv[2:]:
        values, _ = data.load(sys.argv[2])
        graphs = {
            program.__name__: graph(program.pp.neighbors, values)[0] for program in (scale_tsne, sc)
        }
    first, other = leiden(graphs["scanpy"], 0), graph(sc.pp.neighbors, values, 1)[0]
    for name, adata in (("scale_tsne", graphs["scale_tsne"]), ("scanpy, another seed", other)):
        agreement = np.mean([adjusted_rand_score(first, leiden(adata, seed)) for seed in (1, 2)])
        print(
            f"Leiden on {name} against scanpy: mean adjusted Rand index {agreement:.3f}", flush=True
        )


if __name__ == "__main__":
    main()
