"""Serial nogil kernels spread over plain threads.

That avoids Numba's threading layers and their compile time.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from numbers import Integral
from typing import Self, TypeVar

from scale_tsne._errors import InputError

# Where schedulers and the user say how many cores a job has.
_STATED_CORES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",  # Grid Engine
    "NCPUS",  # PBS Pro
    "PBS_NUM_PPN",  # Torque
    "LSB_DJOB_NUMPROC",  # LSF
    "NUMBA_NUM_THREADS",
)
_RANGES_PER_THREAD = 4
_FEWEST_ROWS = 1024  # in a range
_MOST_ROWS = 65_536
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def allowed_threads(n_jobs: int | None = None) -> int:
    """n_jobs, capped by the affinity mask, the cgroup and what the scheduler gave.

    -1 is all, and -2 all but one.
    """
    from dask.system import cpu_count

    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(
            f"`n_jobs={n_jobs!r}` is not a number of threads. "
            "Pass a positive integer, or leave it out."
        )
    stated = [os.environ.get(name, "") for name in _STATED_CORES]
    limits = [cpu_count()] + [int(value) for value in stated if value.isdigit()]
    limit = max(1, min(limits))
    if n_jobs is None:
        return limit
    if n_jobs > 0:
        return int(min(n_jobs, limit))
    return int(max(1, limit + 1 + n_jobs))


class Threads:
    """A pool for one run. The caller only waits, so an interrupt reaches it at once."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.pool = ThreadPoolExecutor(count, thread_name_prefix="scale-tsne")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.pool.shutdown(wait=failure is None, cancel_futures=True)

    def map(self, function: Callable[..., _Result], *arguments: Iterable[object]) -> list[_Result]:
        return list(self.pool.map(function, *arguments))

    def stream(
        self, function: Callable[[_Item], _Result], items: Iterable[_Item]
    ) -> Iterator[_Result]:
        """As `map`, but with only a few items and results held at a time."""
        running: deque[Future[_Result]] = deque()
        for item in items:
            running.append(self.pool.submit(function, item))
            if len(running) > 2 * self.count:
                yield running.popleft().result()
        yield from (each.result() for each in running)

    def unfold(self, function: Callable[[_Item], list[_Item]], roots: list[_Item]) -> None:
        """Call a function on the roots and on every item that a call returns.

        No level waits for the one before.
        """

        def visit(item: _Item) -> list[Future]:
            return [self.pool.submit(visit, child) for child in function(item)]

        waiting = [self.pool.submit(visit, root) for root in roots]
        while waiting:
            waiting += waiting.pop().result()

    def over_rows(self, kernel: Callable[..., object], n_rows: int, *arguments: object) -> None:
        """Call kernel(*arguments, first, last) on ranges that cover the rows."""
        even_share = n_rows // (_RANGES_PER_THREAD * self.count)
        size = min(max(even_share, _FEWEST_ROWS), _MOST_ROWS)

        def run_from(first: int) -> object:
            return kernel(*arguments, first, min(first + size, n_rows))

        self.map(run_from, range(0, n_rows, size))
