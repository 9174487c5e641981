"""Whether a run fits in its budget, must spill or use fewer threads, or is refused."""

import ctypes
import gc
import math
import platform
import shutil
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import psutil

from scale_tsne._engine.storage.scratch import working_folder
from scale_tsne._errors import InputError

from .estimate import PROCESS, Estimate, gigabytes, row_bytes
from .heap import KEPT_BY_A_THREAD
from .limits import available_memory, is_in_memory
from .run import Run

_COUNTLESS_WORKERS = 10**6


def budget(run: Run) -> int:
    """The bytes that the process may hold at its peak."""
    whole = run.memory or run.free or (available_memory() + int(PROCESS))
    return whole - run.held - run.held_by_counts


def spill_if_needed(n_cells: int, n_features: int, run: Run) -> None:
    """For a search that is no map's: spill its rows unless they fit several times over."""
    size = n_cells * row_bytes(n_cells, n_features)
    if PROCESS + 4 * size > budget(run):
        _start_spilling(int(3 * size), run)


def can_keep_freed_memory(needed: int, run: Run) -> bool:
    """Whether the budget has ample room for `reuse_freed_memory`, beside so many bytes."""
    return 2 * (needed + run.threads * KEPT_BY_A_THREAD) <= budget(run)


def release_freed_memory(run: Run) -> None:
    """Blocks of rows linger in reference cycles, and glibc keeps what threads have freed.

    That is worth undoing only once the process holds a fair part of its budget.
    """
    if psutil.Process().memory_info().rss <= budget(run) / 8:
        return
    gc.collect()
    libc, _ = platform.libc_ver()
    if libc == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _start_spilling(size: int, run: Run) -> None:
    if run.spill is not None:
        return
    parent = run.scratch_parent
    if is_in_memory(parent) and size > budget(run) - PROCESS:
        raise InputError(
            f"This run must spill, and {parent} is memory. Give `scratch` a folder on a disk."
        )
    scratch = working_folder(parent)  # first, since it sweeps up after a run that was killed
    free = shutil.disk_usage(parent).free
    if free < size:
        scratch.remove()
        raise InputError(
            f"This run must spill {gigabytes(size)}, and {parent} has {gigabytes(free)} free. "
            "Make room, choose another folder with `scratch`, or raise `memory`."
        )
    run.spill = scratch


def tasks_that_fit(estimate_for: Callable[[int], Estimate], threads: int, allowed: float) -> int:
    """The most that can run at once, or one.

    What the estimate needs in any case is no reason to run fewer.
    """
    if estimate_for(threads).least <= allowed:
        return threads
    enough = max(allowed, estimate_for(1).least)
    counts = range(1, threads + 1)
    most = bisect_right(counts, enough, key=lambda count: estimate_for(count).least)
    return max(most, 1)


def check_memory(n_cells: int, estimate_for: Callable[[int, int], Estimate], run: Run) -> None:
    """Refuse what cannot fit, set how many tasks run at once, and spill if it fits only so.

    `estimate_for` takes that number of tasks, and the number of workers.
    """
    workers: list[dict[str, Any]] = []
    n_workers = 0
    if run.client is not None:
        workers = list(run.client.scheduler_info(n_workers=-1)["workers"].values())
        n_workers = max(len(workers), 1)
    _fit_driver(n_cells, lambda tasks: estimate_for(tasks, n_workers), run)

    # A job queue may still be delivering workers. Then only what any one of them needs is checked.
    sharing = _COUNTLESS_WORKERS if run.more_workers_may_come else n_workers
    threads = max((worker["nthreads"] for worker in workers), default=1)
    needed = estimate_for(threads, sharing).worker
    limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
    if limits and min(limits) < needed:
        raise InputError(
            f"{n_cells:,} cells need about {gigabytes(needed)} on each worker, "
            f"and one has {gigabytes(min(limits))}. "
            "Give the workers more memory, or start more of them."
        )


def _fit_driver(n_cells: int, estimate_for: Callable[[int], Estimate], run: Run) -> None:
    if run.held_by_counts and estimate_for(run.tasks).least > budget(run):
        run.forget_counts()  # the step is larger than was planned, and they can be read again
        run.spare = 0
    allowed = budget(run)
    must_spill = estimate_for(run.threads).driver > allowed
    spills_to_memory = must_spill and is_in_memory(run.scratch_parent)

    def estimate_here(tasks: int) -> Estimate:
        estimate = estimate_for(tasks)
        if spills_to_memory:  # which saves nothing
            return replace(estimate, least=estimate.driver)
        return estimate

    run.most_tasks = tasks_that_fit(estimate_here, run.threads, allowed)
    estimate = estimate_here(run.tasks)
    if estimate.least > allowed:
        remedy = "Raise `memory`" if run.memory else "Use a machine with more memory"
        if spills_to_memory:
            remedy += f", give `scratch` a disk in place of {run.scratch_parent}, which is memory"
        rounded_up = math.ceil(estimate.least / 1e8) / 10
        raise InputError(
            f"{n_cells:,} cells need a budget of at least {rounded_up} GB, "
            f"and there is {gigabytes(max(allowed, 0))}. "
            f"{remedy}. For maps, you can also lower the perplexity, or make one at a time."
        )
    if estimate.driver > allowed and estimate.disk:
        _start_spilling(estimate.disk, run)
