"""The search for 90 neighbours beside faiss and pynndescent, at equal recall.

python benchmarks/search.py fashion
"""

import sys
import time
from collections.abc import Callable

import data
import faiss
import numpy as np
from peers import CORES
from pynndescent import NNDescent
from sklearn.neighbors import NearestNeighbors

from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.run import Run
from scale_tsne._methods.neighbors.points import read_points
from scale_tsne._methods.neighbors.search import find_neighbors
from scale_tsne._options.maps import MapOptions

K = 90


def ours(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    executor = Executor(Run(), "neighbors")
    points, _ = read_points(as_rows(values, "values"), "euclidean", executor, dense=True)
    found = find_neighbors(points, K, "buckets", MapOptions(), executor)
    parts = executor.compute(found.parts)
    return lambda rows: found.order[
        np.concatenate([ids for ids, _ in parts])[np.argsort(found.order)[rows]]
    ]


def faiss_lists(values: np.ndarray, probes: int) -> Callable[[np.ndarray], np.ndarray]:
    index = faiss.index_factory(values.shape[1], f"IVF{len(values) // 256},Flat")
    index.train(values)
    index.add(values)
    index.nprobe = probes
    return index.search(values, K + 1)[1].__getitem__


def descent(values: np.ndarray, iterations: int) -> Callable[[np.ndarray], np.ndarray]:
    return (
        NNDescent(values, n_neighbors=K + 1, n_iters=iterations, n_jobs=CORES)
        .neighbor_graph[0]
        .__getitem__
    )


def main() -> None:
    values, _ = data.load(sys.argv[1])
    rows = np.random.default_rng(0).permutation(len(values))[:1000]
    true = (
        NearestNeighbors(n_neighbors=K + 1)
        .fit(values)
        .kneighbors(values[rows], return_distance=False)[:, 1:]
    )

    def measure(name: str, search: Callable, *setting: int) -> float:
        began = time.perf_counter()
        lookup = search(values, *setting)
        seconds = time.perf_counter() - began
        recall = np.mean([np.isin(a, b).mean() for a, b in zip(true, lookup(rows), strict=True)])
        print(f"{name} {setting or ''}: {seconds:.2f} s, recall {recall:.3f}", flush=True)
        return recall

    ours(values[:12_000]), descent(values[:5000], 1)  # compile
    aim = measure("scale_tsne", ours) - 0.005
    for name, search, settings in (
        ("faiss", faiss_lists, [6, 8, 10, 12, 16, 24, 48]),
        ("pynndescent", descent, [1, 2, 4]),
    ):
        any(measure(name, search, setting) >= aim for setting in settings)


if __name__ == "__main__":
    main()
