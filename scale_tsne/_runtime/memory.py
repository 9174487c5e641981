"""How much memory there is, and whether a run fits in it, must spill, or is refused."""

import ctypes
import math
import os
import platform
import shutil
from collections.abc import Callable
from pathlib import Path

import psutil

from .._errors import InputError
from .._storage.scratch import working_folder
from .estimate import PROCESS, Estimate, row_bytes
from .run import Run


def available_memory() -> int:
    """What this process can still take, of the machine's memory, its cgroup's and its SLURM job's."""
    machine, used = psutil.virtual_memory(), psutil.Process().memory_info().rss
    # macOS counts as taken what it would compress or drop at once, so there only wired memory is out of reach.
    limits = [machine.total - machine.wired - used if hasattr(machine, "wired") else machine.available]
    names = "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"
    per_node, per_cpu, cpus = (int(text) if (text := os.environ.get(name, "")).isdigit() else 0 for name in names)
    if mebibytes := per_node or per_cpu * cpus:
        limits.append(mebibytes * 2**20 - used)
    return int(min(limits + [limit - used for limit in _cgroup_limits()]))


def budget(run: Run) -> int:
    """The bytes that the process may hold at its peak."""
    return run.memory or available_memory() + int(PROCESS)


def spill_if_needed(n_cells: int, n_features: int, run: Run) -> None:
    """For a search that is no map's: spill its rows unless they fit several times over."""
    if PROCESS + 4 * (size := n_cells * row_bytes(n_cells, n_features)) > budget(run):
        _start_spilling(int(3 * size), run)


def spill_above(size: int, run: Run) -> None:
    """For what is kept between two passes: spill it if it would take over a third of the room."""
    if size > (budget(run) - PROCESS) / 3 and run.client is None:
        _start_spilling(size, run)


def release_freed_memory() -> None:
    """glibc keeps what a search's threads have freed, just when P needs the room."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _start_spilling(size: int, run: Run) -> None:
    if run.spill is not None:
        return
    scratch = working_folder(parent := run.scratch_parent)  # first, since it sweeps up after a run that was killed
    if (free := shutil.disk_usage(parent).free) < size:
        with scratch:
            raise InputError(
                f"This run must spill {size / 1e9:.1f} GB, and {parent} has {free / 1e9:.1f} GB free. "
                "Make room, choose another folder with `scratch`, or raise `memory`."
            )
    run.spill = scratch


def check_memory(n_cells: int, estimate_for: Callable[[int, int], Estimate], run: Run) -> None:
    """Refuse what cannot fit, and let the run spill if it fits only so. The estimate is for threads and workers."""
    workers = list(run.client.scheduler_info(n_workers=-1)["workers"].values()) if run.client else []
    count = 0 if run.client is None else max(len(workers), 1)
    threads = max((worker["nthreads"] for worker in workers), default=run.threads)
    estimate = estimate_for(threads, count)
    if estimate.least > (allowed := budget(run)):
        remedy = "Raise `memory`" if run.memory else "Use a machine with more memory"
        raise InputError(
            f"{n_cells:,} cells need a budget of at least {math.ceil(estimate.least / 1e8) / 10} GB, and there is "
            f"{max(allowed, 0) / 1e9:.1f} GB. {remedy}, lower the perplexity, or make one map at a time."
        )
    if estimate.driver > allowed and estimate.disk:
        _start_spilling(estimate.disk, run)
    # A job queue may still be delivering workers, so then only what any one of them needs is checked.
    least = estimate_for(threads, 10**6 if run.more_workers_may_come else count).worker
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
