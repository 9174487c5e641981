"""The memory, disk and time that a job needs, from its shape and its options alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scale_tsne._options.maps import MapOptions
from scale_tsne._options.sizes import NEIGHBORS_PER_PERPLEXITY, entries_kept, haste_of

PROCESS = 450e6  # Python, the libraries and the compiled kernels
CLUSTERING = 260  # bytes a cell, for Leiden's coarser graphs and its labels
_LEFT_OVER = 180e6  # at most, of what the compiler and earlier stages do not give back
_TASK = 50e6  # one search task's own arrays
_SPECTRAL, _STORED = 50, 36  # bytes of SciPy's copies for an entry: of P, and of a stored graph
_COUNTS_TASK = 200e6  # one block of counts, its copies, and a covariance matrix


@dataclass(frozen=True)
class Estimate:
    """Peak bytes of whole processes. A matrix that the caller holds in memory comes on top."""

    driver: int = 0
    """With nothing spilled."""
    worker: int = 0
    least: int = 0
    """The driver's, with the rows spilled."""
    disk: int = 0
    """What is then spilled."""
    seconds: float = 0.0
    stays: int = 0
    """The results that later steps find in memory, unless they are spilled."""
    pinned: int = 0
    """Those that are never spilled."""

    @classmethod
    def of(cls, size: float, seconds: float = 0.0, pinned: int = 0) -> "Estimate":
        """For work on the driver that cannot spill."""
        return cls(int(PROCESS + size), 0, int(PROCESS + size), 0, seconds, 0, pinned)

    def then(self, later: "Estimate") -> "Estimate":
        return Estimate(
            max(self.driver, later.driver + self.stays + self.pinned),
            max(self.worker, later.worker),
            max(self.least, later.least + self.pinned),
            max(self.disk, later.disk + self.stays),
            self.seconds + later.seconds,
            self.stays + later.stays,
            self.pinned + later.pinned,
        )

    def __str__(self) -> str:
        text = f"about {self.driver / 1e9:.1f} GB for the driver"
        if self.least < self.driver - 1e8:
            text += f" (or {self.least / 1e9:.1f} GB, with {self.disk / 1e9:.1f} GB of scratch disk)"
        text += f" and {self.worker / 1e9:.1f} GB for each worker" if self.worker else ""
        minutes = float(f"{self.seconds / 60:.1g}")
        return f"{text}, and {'under a minute' if minutes < 1 else f'very roughly {minutes:.0f} min'}"


def row_bytes(n_cells: int, n_features: int) -> float:
    """Wide rows stay sparse unless they are few; then a tenth of them is taken to be filled."""
    return 4.15 * (n_features + 2) if n_features <= 1024 or n_cells * n_features <= 2**29 else 0.8 * n_features


def estimate_counts(n_cells: int, n_genes: int, n_pcs: int, threads: int, workers: int) -> Estimate:
    tasks, pcs = min(threads * _COUNTS_TASK, 40.0 * n_cells * n_genes + 100e6), 4 * n_cells * n_pcs
    least, seconds = int(PROCESS + 40 * n_cells + tasks * (not workers)), 2e-8 * n_cells * n_genes / threads
    return Estimate(least + pcs, int(PROCESS + tasks) * bool(workers), least, pcs, seconds / max(workers, 1), pcs)


def estimate_search(n: int, n_features: int, gathered: float, threads: int, workers: int) -> Estimate:
    row = row_bytes(n, n_features)
    shard, tasks = row * min(n, max(min(65_536, n / threads), n / 64)), min(threads * _TASK, 4000 * n)
    seconds = n * 0.5e-6 * (n_features + 16) * max(n / 1e6, 0.05) ** 0.2 / (threads * max(workers, 1))
    if workers:  # they hold the rows, and Dask spills what passes 60% of their limit
        worker = PROCESS + max(3 * n * row / workers + 2 * shard, n * row / workers + 6 * shard + tasks)
        return replace(Estimate.of(gathered, seconds), worker=int(worker))
    regrouping = 28 * n + max(3.5 * threads * shard, 3 * n * row / 21)  # or the sample that the buckets come from
    searching = 12 * n + tasks + 2 * threads * shard + gathered
    held = max(3 * n * row + regrouping, n * row + searching)
    return Estimate(int(PROCESS + held), 0, int(PROCESS + max(regrouping, searching)), int(3 * n * row), seconds)


def rows_of_maps(n: int, maps: Sequence[MapOptions]) -> int:
    """The bytes of their p(j|i)."""
    return sum(n * (8 * _kept(options, n) + 8) for options in maps)


def estimate_maps(
    n: int, n_features: int, maps: Sequence[MapOptions], threads: int, workers: int = 0, stored: int = 0
) -> Estimate:
    """`stored` counts the entries of a graph that they are made from. Its start is spectral if it has no features."""
    conditional, joint, spectral, steps = rows_of_maps(n, maps), 0.0, 0.0, 0.0
    for options in maps:
        kept, haste = _kept(options, n), haste_of(options, n)
        entries = n * kept * (1.5 + 0.3 * haste)  # of the packed P, which has more than p(j|i) keeps
        joint += 4 * entries + n * (4 + 4 * options.n_components + 56 * bool(options.distance_weight))  # with the start
        if options.init == "spectral" or (stored and not n_features and options.init == "pca"):
            spectral = max(spectral, _SPECTRAL * min(entries, 2 * stored or entries))
        steps += (options.max_iter or 750 - 620 * haste) * (0.1 + 0.003 * kept)
    packing, descent = conditional + joint + 12 * n, joint + n * (16 + 46 * max(each.n_components for each in maps))
    largest = max(packing + _STORED * stored, descent, joint + spectral)
    layout = Estimate.of(largest + min(45 * n, _LEFT_OVER), n * steps * 1e-6 / threads)
    return estimate_search(n, n_features, conditional, threads, workers).then(layout)


def estimate_judging(n: int, searched: int, n_features: int, threads: int, workers: int) -> Estimate:
    """Scores or islands of a map, for which so many of its cells are searched."""
    gathered = 24 * n + 160 * min(searched, 2**22) + 240 * min(searched, 2**18)
    return estimate_search(searched, n_features, gathered, threads, workers)


def _kept(options: MapOptions, n: int) -> int:
    k = min(math.ceil(NEIGHBORS_PER_PERPLEXITY * max(options.perplexities)), n)
    return min(entries_kept(options, n) or k, k)
