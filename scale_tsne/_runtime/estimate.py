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

    driver: int
    """With nothing spilled."""
    worker: int
    least: int = 0
    """The driver's, with the rows spilled."""
    disk: int = 0
    """What is then spilled."""
    seconds: float = 0.0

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


def estimate_memory(
    n_cells: int,
    n_features: int,
    maps: Sequence[Options],
    *,
    threads: int,
    workers: int = 0,
    n_genes: int = 0,
    correct: bool = False,
) -> Estimate:
    """`n_genes` is the width of raw counts from which the features are made first; `correct` adds Harmony."""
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
    counting = 40 * n + min(threads * _COUNTS_TASK, 40.0 * n * n_genes + 100e6) if n_genes else 0
    pcs = 4 * n * n_features if n_genes or correct else 0
    always = max(packing, descent, correct * n * (1200 + 22 * n_features)) + min(45 * n, _LEFT_OVER)

    core_seconds = n * (0.5e-6 * (n_features + 16) * max(n / 1e6, 0.05) ** 0.2 + 2e-8 * n_genes)
    seconds = core_seconds / (threads * max(workers, 1)) + n * steps * 1e-6 / threads
    if workers:  # they hold the rows, and Dask spills what passes 60% of their limit
        worker = PROCESS + max(
            3 * n * row / workers + 2 * shard, n * row / workers + 6 * shard + tasks, counting - 40 * n
        )
        return Estimate(int(PROCESS + always + pcs), int(worker), int(PROCESS + always), pcs, seconds)
    held = max(always, counting, 3 * n * row + regrouping, n * row + searching + conditional) + pcs
    least = min(max(always, counting, regrouping, searching + conditional), held)
    return Estimate(int(PROCESS + held), 0, int(PROCESS + least), int(3 * n * row + pcs), seconds)
