"""Whether a run fits in its budget, must spill or use fewer threads, or is refused."""

import ctypes
import gc
import math
import platform
import shutil
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace

import psutil

from scale_tsne._engine.storage.scratch import working_folder
from scale_tsne._errors import InputError

from .estimate import PROCESS, Estimate, row_bytes
from .limits import available_memory, is_in_memory
from .run import Run


def budget(run: Run) -> int:
    """The bytes that the process may hold at its peak."""
    return (run.memory or run.free or available_memory() + int(PROCESS)) - run.held


def spill_if_needed(n_cells: int, n_features: int, run: Run) -> None:
    """For a search that is no map's: spill its rows unless they fit several times over."""
    if PROCESS + 4 * (size := n_cells * row_bytes(n_cells, n_features)) > budget(run):
        _start_spilling(int(3 * size), run)


def spill_above(size: int, run: Run) -> None:
    """For what is kept between two passes: spill it if it would take over a third of the room."""
    if size > (budget(run) - PROCESS) / 3 and run.client is None:
        _start_spilling(size, run)


def release_freed_memory(run: Run) -> None:
    """Blocks of rows linger in reference cycles, and glibc keeps what threads have freed, just when room is needed."""
    if psutil.Process().memory_info().rss <= budget(run) / 8:
        return
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _start_spilling(size: int, run: Run) -> None:
    if run.spill is not None:
        return
    if is_in_memory(run.scratch_parent) and size > budget(run) - PROCESS:
        raise InputError(f"This run must spill, and {run.scratch_parent} is memory. Give `scratch` a folder on a disk.")
    scratch = working_folder(parent := run.scratch_parent)  # first, since it sweeps up after a run that was killed
    if (free := shutil.disk_usage(parent).free) < size:
        with scratch:
            raise InputError(
                f"This run must spill {size / 1e9:.1f} GB, and {parent} has {free / 1e9:.1f} GB free. "
                "Make room, choose another folder with `scratch`, or raise `memory`."
            )
    run.spill = scratch


def tasks_that_fit(estimate_for: Callable[[int], Estimate], threads: int, allowed: float) -> int:
    """The most that can run at once, or one. What the estimate needs in any case is no reason to run fewer."""
    enough = max(allowed, estimate_for(1).least)
    return max(bisect_right(range(1, threads + 1), enough, key=lambda count: estimate_for(count).least), 1)


def check_memory(n_cells: int, estimate_for: Callable[[int, int], Estimate], run: Run) -> None:
    """Refuse what cannot fit, set how many tasks run at once, and let the run spill if it fits only so.

    The estimate is for that number and the workers'.
    """
    workers = list(run.client.scheduler_info(n_workers=-1)["workers"].values()) if run.client else []
    count, allowed = 0 if run.client is None else max(len(workers), 1), budget(run)
    in_memory = estimate_for(run.threads, count).driver > allowed and is_in_memory(run.scratch_parent)

    def here(tasks: int) -> Estimate:
        estimate = estimate_for(tasks, count)
        return replace(estimate, least=estimate.driver) if in_memory else estimate

    run.most_tasks = tasks_that_fit(here, run.threads, allowed)
    if (estimate := here(run.tasks)).least > allowed:
        remedy = "Raise `memory`" if run.memory else "Use a machine with more memory"
        remedy += f", give `scratch` a disk in place of {run.scratch_parent}, which is memory" * in_memory
        raise InputError(
            f"{n_cells:,} cells need a budget of at least {math.ceil(estimate.least / 1e8) / 10} GB, and there is "
            f"{max(allowed, 0) / 1e9:.1f} GB. {remedy}, lower the perplexity, or make one map at a time."
        )
    if estimate.driver > allowed and estimate.disk:
        _start_spilling(estimate.disk, run)
    # A job queue may still be delivering workers, so then only what any one of them needs is checked.
    threads = max((worker["nthreads"] for worker in workers), default=1)
    least = estimate_for(threads, 10**6 if run.more_workers_may_come else count).worker
    if (limit := min((worker["memory_limit"] or math.inf for worker in workers), default=math.inf)) < least:
        raise InputError(
            f"{n_cells:,} cells need about {least / 1e9:.1f} GB on each worker, and one has {limit / 1e9:.1f} GB. "
            "Give the workers more memory, or start more of them."
        )
