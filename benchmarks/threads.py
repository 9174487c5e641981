"""Each stage's serial share, and the speed that follows on more cores.

    python benchmarks/threads.py atlas1m

In place of a data set, a pattern of files of counts gives a whole study. The serial share is the
main thread's part of a run on one thread. For the projections, the work is cut up as for 16 or 64
threads and each piece is timed alone; a call then takes as long as its longest piece at least. They
leave out the memory's bandwidth, and are upper bounds.
"""

import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import patch

import anndata
import data
import numpy as np

import scale_tsne
from scale_tsne._engine.runtime.run import Run

QUIET = {"progress": False}


def main_thread_time() -> float:
    return time.clock_gettime(time.pthread_getcpuclockid(threading.main_thread().ident))


class Clock:
    def __init__(self, cores: int) -> None:
        self.cores = cores
        self.seconds: dict[str, np.ndarray] = defaultdict(
            lambda: np.zeros(2)
        )  # in all, and of the main thread
        self.stage, self.last, self.pieces, self.place = "reading", main_thread_time(), [], None

    def lap(self) -> None:
        """The pieces since the last lap could have run side by side."""
        now, pieces, self.pieces = main_thread_time(), self.pieces, []
        shared, longest = (
            sum(seconds for seconds, _ in pieces),
            max((each * whole for each, whole in pieces), default=0),
        )
        self.seconds[self.stage] += (
            now - self.last + np.array([max(shared / self.cores, longest), 0])
        )
        self.last = now

    def pool(self, *_: object, **__: object) -> ThreadPoolExecutor:
        pool = ThreadPoolExecutor(1)
        submit, each = pool.submit, pool.map

        def timed(function: Callable, *arguments: object) -> object:
            began, result = time.thread_time(), function(*arguments)
            # The first thread of the descent takes all its small pieces.
            self.pieces.append(
                (time.thread_time() - began, getattr(function, "__name__", "") != "work")
            )
            return result

        def submit_timed(function: Callable, *arguments: object) -> object:
            if (place := (pool, getattr(function, "__code__", None))) != self.place:
                self.lap()
                self.place = place
            return submit(timed, function, *arguments)

        def map_timed(*arguments: object) -> object:
            self.lap()
            return each(*arguments)

        pool.submit, pool.map = submit_timed, map_timed
        return pool

    def report(self, stage: str, *_: object, **__: object) -> None:
        if stage != self.stage:
            self.lap()
            self.stage = stage


def study(pattern: str, threads: int) -> None:
    how = QUIET | {"n_jobs": threads}
    adata = scale_tsne.read(pattern, n_jobs=threads)
    scale_tsne.pp.pca_from_counts(adata, correct="sample", **how)
    scale_tsne.tl.leiden(adata, **how)
    scale_tsne.tl.markers(adata, "leiden", **how)
    scale_tsne.tl.tsne(adata, **how)


def main(name: str) -> None:
    cells = None if "*" in name else anndata.AnnData(obsm={"X_pca": data.load(name)[0]})

    def work(threads: int) -> float:
        began = time.perf_counter()
        study(name, threads) if cells is None else scale_tsne.tl.tsne(
            cells, n_jobs=threads, **QUIET
        )
        return time.perf_counter() - began

    counts = sorted({1, 2, len(os.sched_getaffinity(0))})
    measured = np.min([[work(count) for count in counts] for _ in range(3)], axis=0)
    for count, seconds in zip(counts, measured, strict=True):
        print(f"measured on {count} threads: {seconds:.2f} s, {measured[0] / seconds:.2f} x")
    one, *others = (clocked(work, cores) for cores in (1, 16, 64))
    for stage, (seconds, serial) in one.items():
        speeds = " and ".join(f"{seconds / each[stage][0]:.1f} x" for each in others)
        print(
            f"{stage}: {seconds:.2f} s, {serial / seconds:.1%} serial; "
            f"projected {speeds} on 16 and 64 cores"
        )


def clocked(work: Callable[[int], float], cores: int) -> dict[str, np.ndarray]:
    clock = Clock(cores)
    with ExitStack() as stack:
        for module in (
            "_engine.runtime.executor",
            "_engine.runtime.threads",
            "_io.readers.many.in_parallel",
            "_io.readers.stoppable",
        ):
            stack.enter_context(patch(f"scale_tsne.{module}.ThreadPoolExecutor", clock.pool))
        with (
            patch("dask.system.cpu_count", lambda: cores),
            patch.object(Run, "report", clock.report),
        ):
            work(cores)
    clock.lap()
    return {**clock.seconds, "all": sum(clock.seconds.values())}


if __name__ == "__main__":
    main(sys.argv[1])
