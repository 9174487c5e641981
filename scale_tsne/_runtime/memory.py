"""How much memory a run needs, and how much there is."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from .._errors import InputError
from .._options.maps import Options
from .run import Run

_PROCESS = 450e6  # Python, the libraries and the compiled kernels
_PAIRS_PER_NEIGHBOR = 1.45  # entries of the symmetric P for each entry of the neighbour graph
_TASK = 40e6  # one search task's own arrays


@dataclass(frozen=True)
class Estimate:
    """Peak bytes of whole processes. A matrix that the caller holds in memory comes on top."""

    driver: int
    worker: int

    def __str__(self) -> str:
        workers = f" and {self.worker / 1e9:.1f} GB for each worker" if self.worker else ""
        return f"about {self.driver / 1e9:.1f} GB for the driver{workers}"


def estimate_memory(
    n_cells: int, n_features: int, maps: Sequence[Options], *, threads: int, workers: int = 0
) -> Estimate:
    n = n_cells
    ks = [min(math.ceil(3 * max(options.perplexities)), n) for options in maps]
    graph = 4 * n * max(ks) * (1 + min(len(maps), len({options.perplexities for options in maps}) + 1))
    thinned = [options.schedule != "classic" and options.learning_rate == "auto" for options in maps]
    joint = sum(4 * n * k * _PAIRS_PER_NEIGHBOR / (1 + thin) for k, thin in zip(ks, thinned, strict=True))

    # Wide rows stay sparse unless they are few; then a tenth of them is taken to be filled.
    row = 4 * (n_features + 2) if n_features <= 1024 or n * n_features <= 2**29 else 0.8 * n_features
    shard = row * min(n, max(65_536, n / 64))
    searching = min(threads, 2) * min(6 * shard, n * row) + min(threads * _TASK, 2000 * n * max(ks))
    regrouping, shards = 2 * n * row, n * (row + 200)  # with each cell's probes
    if workers:
        worker = _PROCESS + max(regrouping / workers + 2 * shard, shards / workers + searching)
        return Estimate(int(_PROCESS + 80 * n + graph + joint), int(worker))
    return Estimate(int(_PROCESS + 80 * n + max(regrouping, shards + searching + graph, graph + joint)), 0)


def available_memory() -> int:
    """What this process can still take, of the machine's memory, its cgroup's and its SLURM job's."""
    machine, used = psutil.virtual_memory(), psutil.Process().memory_info().rss
    # macOS counts as taken what it would compress or drop at once, so there only wired memory is out of reach.
    limits = [machine.total - machine.wired - used if hasattr(machine, "wired") else machine.available]
    if (megabytes := os.environ.get("SLURM_MEM_PER_NODE", "")).isdigit() and int(megabytes):
        limits.append(int(megabytes) * 2**20 - used)
    return int(min(limits + [limit - used for limit in _cgroup_limits()]))


def check_memory(n_cells: int, n_features: int, maps: Sequence[Options], run: Run) -> None:
    workers = list(run.client.scheduler_info(n_workers=-1)["workers"].values()) if run.client else []
    count = 0 if run.client is None else max(len(workers), 1)
    threads = max((worker["nthreads"] for worker in workers), default=run.threads)
    estimate = estimate_memory(n_cells, n_features, maps, threads=threads, workers=count)
    if estimate.driver - _PROCESS > (free := available_memory()):
        raise InputError(
            f"{n_cells:,} cells need {estimate}, and {max(free, 0) / 1e9:.1f} GB is free. "
            "Lower the perplexity or the number of cells, make one map at a time, or use a machine with more memory."
        )
    # A job queue may still be delivering workers, so then only what any one of them needs is checked.
    least = estimate_memory(
        n_cells, n_features, maps, threads=threads, workers=10**6 if run.more_workers_may_come else count
    ).worker
    if (limit := min((worker["memory_limit"] or math.inf for worker in workers), default=math.inf)) < least:
        raise InputError(
            f"{n_cells:,} cells need about {least / 1e9:.1f} GB on each worker, and one has {limit / 1e9:.1f} GB. "
            "Give the workers more memory, or start more of them."
        )


def _cgroup_limits() -> list[int]:
    """The limits of this process's cgroup and of those above it, in version 1 or 2."""
    listing, limits = Path("/proc/self/cgroup"), []
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers == "" or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for group in (Path(path), *Path(path).parents):
                file = Path("/sys/fs/cgroup", controllers, *group.parts[1:], name)
                if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                    limits.append(int(text))
    return limits
