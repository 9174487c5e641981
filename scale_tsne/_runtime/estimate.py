"""The memory, disk and time that a job needs, from its shape and its options alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .._options.maps import Options
from .._options.sizes import NEIGHBORS_PER_PERPLEXITY, entries_kept, schedule_name

PROCESS = 420e6  # Python, the libraries and the compiled kernels
_LEFT_OVER = 180e6  # at most, of what the compiler and earlier stages do not give back
_TASK = 50e6  # one search task's own arrays
_COUNTS_TASK = 200e6  # one block of counts, its copies, and a covariance matrix
_PAIRS_PER_ENTRY = {"classic": 1.5, "fast": 1.8}  # entries of the packed P for each that p(j|i) keeps
_ROUGH_STEPS = {"classic": 750, "fast": 130}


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

    def then(self, later: "Estimate") -> "Estimate":
        return Estimate(
            max(self.driver, later.driver + self.stays),
            max(self.worker, later.worker),
            max(self.least, later.least),
            max(self.disk, later.disk + self.stays),
            self.seconds + later.seconds,
            self.stays + later.stays,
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


def estimate_maps(n_cells: int, n_features: int, maps: Sequence[Options], threads: int, workers: int = 0) -> Estimate:
    n, row = n_cells, row_bytes(n_cells, n_features)
    conditional = joint = steps = 0.0
    for options in maps:
        k = min(math.ceil(NEIGHBORS_PER_PERPLEXITY * max(options.perplexities)), n)
        kept, schedule = min(entries_kept(options, n) or k, k), schedule_name(options, n)
        conditional += n * (8 * kept + 8)
        joint += n * (4 * kept * _PAIRS_PER_ENTRY[schedule] + 4 + 4 * options.n_components)  # with the start
        steps += (options.max_iter or _ROUGH_STEPS[schedule]) * (0.1 + 0.003 * kept)
    axes = max(options.n_components for options in maps)
    packing, descent = conditional + joint + 12 * n, joint + n * (16 + 46 * axes)

    shard = row * min(n, max(65_536, n / 64))
    tasks = min(threads * _TASK, 4000 * n)
    regrouping = 28 * n + max(3.5 * threads * shard, 3 * n * row / 21)  # or the sample that the buckets come from
    searching = 12 * n + tasks + 2 * threads * shard
    always = max(packing, descent) + min(45 * n, _LEFT_OVER)
    core_seconds = n * 0.5e-6 * (n_features + 16) * max(n / 1e6, 0.05) ** 0.2
    seconds = core_seconds / (threads * max(workers, 1)) + n * steps * 1e-6 / threads
    if workers:  # they hold the rows, and Dask spills what passes 60% of their limit
        worker = PROCESS + max(3 * n * row / workers + 2 * shard, n * row / workers + 6 * shard + tasks)
        return Estimate(int(PROCESS + always), int(worker), int(PROCESS + always), 0, seconds)
    held = max(always, 3 * n * row + regrouping, n * row + searching + conditional)
    least = min(max(always, regrouping, searching + conditional), held)
    return Estimate(int(PROCESS + held), 0, int(PROCESS + least), int(3 * n * row), seconds)
