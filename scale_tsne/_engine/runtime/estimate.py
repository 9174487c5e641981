"""The memory, disk and time that a job needs, from its shape and its options alone."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

from scale_tsne._options.maps import MapOptions
from scale_tsne._options.sizes import NEIGHBORS_PER_PERPLEXITY, entries_kept, haste_of

PROCESS = 450e6  # Python, the libraries and the compiled kernels
CLUSTERING = 260  # bytes a cell, for Leiden's coarser graphs and its labels
_LEFT_OVER = 130e6  # at most, of what the compiler and earlier stages do not give back
_TASK = 50e6  # one search task's own arrays
_SPECTRAL = 50  # bytes of SciPy's copies for an entry of P
_STORED = 36  # and for an entry of a stored graph
_COUNTS_TASK = 200e6  # one block of counts, its copies, and a covariance matrix
_NARROW = 1024  # columns
_FILLED = 0.1  # of wider rows, as a rule
_WORTH_MENTIONING = 1e8  # bytes that spilling saves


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
    worker_data: int = 0
    """What each worker holds beside `worker`, unless it lacks the room."""

    @classmethod
    def of(cls, size: float, seconds: float = 0.0, pinned: int = 0) -> "Estimate":
        """For work on the driver that cannot spill."""
        peak = int(PROCESS + size)
        return cls(driver=peak, least=peak, seconds=seconds, pinned=pinned)

    @classmethod
    def of_data(cls, size: float, spillable: float = 0) -> "Estimate":
        """For what the driver holds beside some work, to whose estimate it is added."""
        return cls(driver=int(size + spillable), least=int(size), disk=int(spillable))

    @classmethod
    def of_kept(cls, size: float, workers: int) -> "Estimate":
        """Likewise for the results of tasks that stay where they were computed."""
        return cls(worker_data=int(size / workers)) if workers else cls.of_data(0, size)

    @classmethod
    def of_tasks(cls, size: float, workers: int) -> "Estimate":
        """For tasks that take so much together in each process that runs them."""
        return replace(cls.of(0), worker=int(PROCESS + size)) if workers else cls.of(size)

    @property
    def whole_worker(self) -> int:
        """With nothing spilled."""
        return self.worker + self.worker_data

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def then(self, later: "Estimate") -> "Estimate":
        return Estimate(
            driver=max(self.driver, later.driver + self.stays + self.pinned),
            worker=max(self.worker, later.worker),
            least=max(self.least, later.least + self.pinned),
            disk=max(self.disk, later.disk + self.stays),
            seconds=self.seconds + later.seconds,
            stays=self.stays + later.stays,
            pinned=self.pinned + later.pinned,
            worker_data=max(self.worker_data, later.worker_data),
        )

    def __str__(self) -> str:
        text = f"about {gigabytes(self.driver)} for the driver"
        if self.least < self.driver - _WORTH_MENTIONING:
            text += f" (or {gigabytes(self.least)}, with {gigabytes(self.disk)} of scratch disk)"
        if self.worker:
            text += f" and {gigabytes(self.whole_worker)} for each worker"
        minutes = float(f"{self.seconds / 60:.1g}")  # to one significant digit
        if minutes < 1:
            return f"{text}, and under a minute"
        return f"{text}, and very roughly {minutes:.0f} min"


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.1f} GB"


def row_bytes(n_cells: int, n_features: int) -> float:
    """Wide rows stay sparse unless they are few."""
    are_narrow = n_features <= _NARROW
    are_few = n_cells * n_features <= 2**29
    if are_narrow or are_few:
        return 4.15 * (n_features + 2)
    return 8 * usual_entries_a_row(n_features)


def usual_entries_a_row(n_features: int) -> float:
    return n_features if n_features <= _NARROW else _FILLED * n_features


def estimate_counts(n_cells: int, n_genes: int, n_pcs: int, threads: int, workers: int) -> Estimate:
    all_blocks = 40.0 * n_cells * n_genes + 100e6
    tasks = min(threads * _COUNTS_TASK, all_blocks)
    pcs = 4 * n_cells * n_pcs
    seconds = 2e-8 * n_cells * n_genes / threads / max(workers, 1)
    without_tasks = PROCESS + 40 * n_cells
    if workers:
        least = int(without_tasks)
        worker = int(PROCESS + tasks)
    else:
        least = int(without_tasks + tasks)
        worker = 0
    return Estimate(
        driver=least + pcs, worker=worker, least=least, disk=pcs, seconds=seconds, stays=pcs
    )


def estimate_search(
    n: int, n_features: int, gathered: float, threads: int, workers: int
) -> Estimate:
    """`gathered` is the bytes of the results that the driver collects."""
    row = row_bytes(n, n_features)
    all_rows = n * row
    three_copies = 3 * n * row  # while the rows are regrouped
    shard = row * _cells_in_a_shard(n, threads)
    tasks = min(threads * _TASK, 4000 * n)
    slowdown = max(n / 1e6, 0.05) ** 0.2  # of each cell's search, against that in a million
    seconds = n * 0.5e-6 * (n_features + 16) * slowdown / (threads * max(workers, 1))

    if workers:  # they hold the rows, and Dask spills what passes 60% of their limit
        regrouping = three_copies / workers + 2 * shard
        searching = all_rows / workers + 6 * shard + tasks
        worker = PROCESS + max(regrouping, searching)
        return replace(Estimate.of(gathered, seconds), worker=int(worker))

    sample_for_buckets = three_copies / 21
    regrouping = 28 * n + max(3.5 * threads * shard, sample_for_buckets)
    searching = 12 * n + tasks + 2 * threads * shard + gathered
    with_rows = max(three_copies + regrouping, all_rows + searching)
    without_rows = max(regrouping, searching)
    return Estimate(
        driver=int(PROCESS + with_rows),
        least=int(PROCESS + without_rows),
        disk=int(three_copies),
        seconds=seconds,
    )


def _cells_in_a_shard(n: int, threads: int) -> float:
    usual = min(65_536, n / threads)  # few cells are shared out among the threads
    fewest = n / 64  # many cells make larger shards, and not more of them
    return min(n, max(usual, fewest))


def conditional_bytes(n: int, maps: Sequence[MapOptions]) -> int:
    """The bytes of their p(j|i)."""
    return sum(n * (8 * _kept(options, n) + 8) for options in maps)


def estimate_maps(
    n: int,
    n_features: int,
    maps: Sequence[MapOptions],
    threads: int,
    workers: int = 0,
    stored: int = 0,
) -> Estimate:
    """`stored` counts the entries of a graph that they are made from."""
    conditional = conditional_bytes(n, maps)
    joint = 0.0
    microseconds = 0.0
    for options in maps:
        joint += _joint_bytes(options, n)
        microseconds += _microseconds_for_a_cell(options, n)
    spectral = max(_spectral_bytes(options, n, n_features, stored) for options in maps)
    n_components = max(options.n_components for options in maps)

    packing = conditional + joint + 12 * n + _STORED * stored
    starting = joint + spectral
    descent = joint + n * (16 + 46 * n_components)
    # glibc keeps the top of each thread's heap, even when it is asked to trim.
    left_over = min(35 * n, _LEFT_OVER) + threads * min(10 * n, _TASK)
    seconds = n * microseconds * 1e-6 / threads
    layout = Estimate.of(max(packing, starting, descent) + left_over, seconds)
    return estimate_search(n, n_features, conditional, threads, workers).then(layout)


def _packed_entries(options: MapOptions, n: int) -> float:
    """The packed P has more than p(j|i) keeps."""
    return n * _kept(options, n) * (1.5 + 0.3 * haste_of(options, n))


def _joint_bytes(options: MapOptions, n: int) -> float:
    """Of a map's packed P, with its start."""
    for_a_cell = 4 + 4 * options.n_components
    if options.distance_weight:
        for_a_cell += 56
    return 4 * _packed_entries(options, n) + n * for_a_cell


def _spectral_bytes(options: MapOptions, n: int, n_features: int, stored: int) -> float:
    """A stored graph with no features has no PCs to start from, so its start is spectral too."""
    is_graph_alone = stored > 0 and not n_features
    is_spectral = options.init == "spectral" or (is_graph_alone and options.init == "pca")
    if not is_spectral:
        return 0.0
    entries = _packed_entries(options, n)
    if stored:
        entries = min(entries, 2 * stored)
    return _SPECTRAL * entries


def _microseconds_for_a_cell(options: MapOptions, n: int) -> float:
    """In the whole descent, on one thread."""
    usual_steps = 750 - 620 * haste_of(options, n)
    steps = options.max_iter or usual_steps
    return steps * (0.1 + 0.003 * _kept(options, n))


def estimate_scoring(
    n: int, searched: int, n_features: int, threads: int, workers: int
) -> Estimate:
    """Scores or islands of a map, for which so many of its cells are searched."""
    gathered = 24 * n + 160 * min(searched, 2**22) + 240 * min(searched, 2**18)
    return estimate_search(searched, n_features, gathered, threads, workers)


def _kept(options: MapOptions, n: int) -> int:
    """The entries in a row of p(j|i)."""
    neighbors = min(math.ceil(NEIGHBORS_PER_PERPLEXITY * max(options.perplexities)), n)
    kept = entries_kept(options, n)
    return neighbors if kept is None else min(kept, neighbors)
