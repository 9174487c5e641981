"""Tasks on the workers of a Dask client. Waits are short and repeated, so a run can stop."""

import asyncio
import concurrent.futures
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle
from typing import TYPE_CHECKING, Any

import dask
from dask.delayed import Delayed

from scale_tsne._errors import WorkerError
from scale_tsne._version import __version__

from .run import Run

if TYPE_CHECKING:
    from distributed import Client, Future

MOST_AHEAD = 8  # tasks for each thread, whose results wait on the workers
_NEIGHBORS = 4  # tasks in a row that go to one worker
_MOST_AT_ONCE = 64  # results that the driver waits for
_POLL_SECONDS = 0.25
_COUNT_SECONDS = 1  # between two counts of the workers


class OnWorkers:
    """One list of tasks. `tick` gets the number of those that are done, and raises to stop."""

    def __init__(self, run: Run, tick: Callable[..., None]) -> None:
        self._client = run.client
        self._workers = _WorkerWatch(run)
        self._tick = tick
        self._n_done = 0

    def results(
        self, tasks: Sequence[Delayed], at_once: int = _MOST_AT_ONCE, ahead: int = MOST_AHEAD
    ) -> Iterator[Any]:
        """In the tasks' order. The driver fetches up to `at_once` together."""
        running: deque[Future] = deque()
        try:
            while self._n_done < len(tasks):
                with _explained():
                    self._report()
                    window = ahead * self._workers.n_threads
                    n_started = self._n_done + len(running)
                    running += self._start(tasks[n_started : self._n_done + window])
                    # The workers go on with the other half meanwhile.
                    count = min(math.ceil(window / 2), at_once, len(running))
                    fetched = deque(self._fetch(list(running)[:count]))
                while fetched:  # each is let go as it is handed on
                    running.popleft().release()
                    self._n_done += 1
                    yield fetched.popleft()
            self._report()
        finally:
            for future in running:
                future.release()

    def keep(self, tasks: Sequence[Delayed], side_by_side: bool) -> list[Delayed]:
        """The results stay on the workers for as long as these objects live."""
        with _explained():
            self._report()
            futures = self._start_side_by_side(tasks) if side_by_side else self._start(tasks)
            for first in range(0, len(futures), _MOST_AT_ONCE):
                self._wait_for(futures[first : first + _MOST_AT_ONCE])
        return [Delayed(future.key, {future.key: future}) for future in futures]

    def _start(self, tasks: Sequence[Delayed], worker: str | None = None) -> list["Future"]:
        """`Client.compute` would add a task to each."""
        if not tasks:
            return []
        graph = {key: node for each in tasks for key, node in each.dask.items()}
        keys = [each.key for each in tasks]
        return self._client.get(
            graph, keys, sync=False, workers=worker, allow_other_workers=worker is not None
        )

    def _start_side_by_side(self, tasks: Sequence[Delayed]) -> list["Future"]:
        """The workers take turns, a few tasks each. Others step in for one that is slow or gone."""
        workers = sorted(self._workers.threads)
        if not workers:
            return self._start(tasks)
        step = min(_NEIGHBORS, math.ceil(len(tasks) / len(workers)))
        futures = []
        for first, worker in zip(range(0, len(tasks), step), cycle(workers)):
            futures += self._start(tasks[first : first + step], worker)
        return futures

    def _fetch(self, futures: list["Future"]) -> list[Any]:
        """Dask computes a result again if its worker is lost, however long that takes."""

        async def gather() -> list[Any]:
            return await self._client.gather(futures, asynchronous=True)

        fetching = asyncio.run_coroutine_threadsafe(gather(), self._client.loop.asyncio_loop)
        try:
            while not concurrent.futures.wait([fetching], _POLL_SECONDS).done:
                self._report()
            return fetching.result()
        finally:
            fetching.cancel()

    def _wait_for(self, futures: list["Future"]) -> None:
        from distributed import wait

        while futures:
            with suppress(TimeoutError), self._client.as_current():
                wait(futures, _POLL_SECONDS)
            statuses = {future: future.status for future in futures}
            if failed := [future for future in futures if statuses[future] == "error"]:
                self._fetch(failed)  # which raises
            unfinished = [future for future in futures if statuses[future] != "finished"]
            self._n_done += len(futures) - len(unfinished)
            futures = unfinished
            self._report()

    def _report(self) -> None:
        self._workers.look()
        self._tick(
            self._n_done, workers=len(self._workers.threads), dashboard=self._workers.dashboard
        )


class _WorkerWatch:
    """Checks each worker that arrives, and gives up when there has long been none."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._last_seen = time.monotonic()
        self.threads: dict[str, int] = {}
        self.dashboard = (run.client.dashboard_link or "") if run.has_dashboard else ""

    @property
    def n_threads(self) -> int:
        return max(sum(self.threads.values()), 1)

    def look(self) -> None:
        run = self._run
        unseen_for = time.monotonic() - self._last_seen
        if self.threads and unseen_for < _COUNT_SECONDS:
            return
        self.threads = run.client.nthreads()
        if self.threads:
            _check_versions(run.client, self.threads.keys() - run.checked_workers)
            run.checked_workers.update(self.threads)
            self._last_seen = time.monotonic()
        elif unseen_for > run.worker_wait:
            raise WorkerError(
                f"No Dask worker arrived in {run.worker_wait:g} s. "
                "Check the queue and the workers' logs."
            )
        elif run.check_workers is not None:
            run.check_workers()


def _check_versions(client: "Client", workers: set[str]) -> None:
    if not workers:
        return

    # It is nested, so that it travels by value to a worker without the package.
    def installed_version() -> str:
        try:
            return str(__import__("scale_tsne").__version__)
        except ImportError:
            return "missing"

    found = client.run(installed_version, workers=list(workers), on_error="ignore")
    for worker, version in found.items():
        if version != __version__:
            raise WorkerError(
                f"scale_tsne is {version} on worker {worker} and {__version__} here. "
                "Use one environment for both."
            )


@contextmanager
def _explained() -> Iterator[None]:
    from distributed import KilledWorker

    # Blocks of an in-memory matrix travel in the graph on purpose: scattered data dies with
    # its worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        try:
            yield
        except FileNotFoundError as error:
            raise WorkerError(
                f"A worker cannot see the input ({error}). "
                "Put it on a file system that the workers share."
            ) from error
        except KilledWorker as error:
            raise WorkerError(
                f"Each worker that ran the task {error.task} died. "
                "Give the workers more memory, and check their logs."
            ) from error
        except concurrent.futures.CancelledError as error:
            raise WorkerError(
                "The Dask scheduler was lost, or cancelled the work. Check it, and run this again."
            ) from error
