"""Runs Dask tasks on threads or on a Client, with progress, stops and bounded memory."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import dask
import dask.threaded
from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef

from scale_tsne._engine.storage.scratch import Scratch
from scale_tsne._engine.storage.shelf import fetched, shelve
from scale_tsne._errors import WorkerError
from scale_tsne._version import __version__

from .run import Run

if TYPE_CHECKING:
    from distributed import Client, Future

Receiver = Callable[[int, Any], None]  # Dask does not keep the type of a task's result

_QUEUED_PER_THREAD = 8  # tasks on the workers at a time
_POLL_SECONDS = 0.25
_FETCH_SECONDS = 30  # for a finished result to arrive


def task(
    name: str, function: Callable[..., object], /, *inputs: object, **constants: object
) -> Delayed:
    """function(*inputs, **constants), shown as `name` in the dashboard.

    Only `inputs` may hold other tasks. An input that was spilled is fetched for the call. One
    inside a list is left for the function to fetch.
    """
    key = f"{name}-{uuid.uuid4().hex}"
    graph: dict[object, object] = {}

    def argument(value: object) -> object:
        if isinstance(value, Delayed):
            graph.update(value.dask)
            return TaskRef(value.key)
        if isinstance(value, list):
            return List([argument(each) for each in value])
        return value

    # dask.delayed and its layered graphs cost up to a millisecond for each task, and on one core.
    call = partial(_call, partial(function, **constants))
    graph[key] = Task(key, call, *map(argument, inputs))
    return Delayed(key, graph)


def constant(name: str, value: object) -> Delayed:
    """A value that tasks can share. It is part of the graph, so it outlives any worker."""
    return task(name, _identity, value=value)


class Executor:
    """Runs the tasks of one stage.

    `span` is the part of the stage's bar, in percent, that a call fills.
    """

    def __init__(self, run: Run, stage: str) -> None:
        self.run = run
        self.stage = stage

    def compute(
        self, tasks: Sequence[Delayed], span: tuple[int, int] | None = (0, 100), note: str = ""
    ) -> list[Any]:
        results: list[Any] = [None] * len(tasks)
        self.stream(tasks, results.__setitem__, span, note)
        return results

    def stream(
        self,
        tasks: Sequence[Delayed],
        receive: Receiver,
        span: tuple[int, int] | None = (0, 100),
        note: str = "",
    ) -> None:
        """Hand each result to receive(index, result) as it comes, and drop it.

        Results come in any order and on any thread.
        """

        def tick(done: int, **details: object) -> None:
            self.run.raise_if_stopped()
            if span:
                start, end = span
                percent = start + (end - start) * done // max(len(tasks), 1)
                self.run.report(self.stage, percent, 100, note=note, **details)

        if self.run.client is None:
            _on_threads(tasks, receive, tick, self.run.tasks)
        else:
            with _explained(), self.run.client.as_current():
                _on_workers(tasks, receive, tick, self.run)

    def keep(
        self, tasks: Sequence[Delayed], span: tuple[int, int] = (0, 100), note: str = ""
    ) -> list[Delayed]:
        """Compute tasks for later ones to read.

        The results are held, or spilled, while the returned objects live.
        """
        return self.keep_in(self.run.spill, tasks, span, note)

    def keep_in(
        self,
        spill: Scratch | None,
        tasks: Sequence[Delayed],
        span: tuple[int, int] | None = None,
        note: str = "",
    ) -> list[Delayed]:
        """`keep`. Without workers the results go to this folder, or else stay in memory."""
        if self.run.client is None:
            results: list[object] = [None] * len(tasks)

            def hold(index: int, value: object) -> None:
                results[index] = value if spill is None else shelve(value, spill)

            self.stream(tasks, hold, span, note)
            return [constant("kept", value) for value in results]
        with _explained():
            kept = self.run.client.persist(list(tasks), optimize_graph=False)
        self.compute([task("wait", _nothing, value) for value in kept], span, note)
        return list(kept)

    def bundle(self, kept: list[Delayed]) -> Delayed | list[Delayed]:
        """For many tasks that each read all of these.

        On threads it spares the graph an edge for each pair.
        """
        if self.run.client:
            return kept
        [values] = self.compute([task("list", list, kept)], span=None)
        return constant("bundle", values)


def _call(function: Callable[..., object], *inputs: object) -> object:
    return function(*map(fetched, inputs))


def _identity(value: object) -> object:
    return value


def _nothing(_: object) -> None:
    return None


def _on_threads(
    tasks: Sequence[Delayed], receive: Receiver, tick: Callable[..., None], threads: int
) -> None:
    sinks = [task("receive", partial(receive, index), value) for index, value in enumerate(tasks)]
    waiting = {sink.key for sink in sinks}

    def after_task(key: object, *_: object) -> None:
        waiting.discard(key)
        tick(len(sinks) - len(waiting))

    tick(0)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="scale-tsne")
    try:
        # Dask's hooks are start, start_state, pretask, posttask and finish.
        hooks = [(None, None, None, after_task, None)]
        graph = {key: node for sink in sinks for key, node in sink.dask.items()}
        dask.threaded.get(graph, [sink.key for sink in sinks], pool=pool, callbacks=hooks)
        pool.shutdown()  # else the next threads may start first, and glibc gives them new heaps
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _on_workers(
    tasks: Sequence[Delayed], receive: Receiver, tick: Callable[..., None], run: Run
) -> None:
    from distributed import wait

    client = run.client
    workers = _WorkerWatch(run)
    waiting = enumerate(tasks)
    running: dict[Future, int] = {}  # with each task's index
    done = 0
    try:
        while True:
            threads = workers.threads()
            tick(done, workers=len(threads), dashboard=client.dashboard_link or "")
            # A window of tasks bounds what workers hold while the driver gathers.
            window = _QUEUED_PER_THREAD * max(sum(threads.values()), 1)
            if 2 * len(running) <= window:  # it is refilled when half empty
                batch = dict(islice(waiting, window - len(running)))
                running.update(_submitted(client, batch))
            if not running:
                return
            try:
                finished = wait(list(running), _POLL_SECONDS, return_when="FIRST_COMPLETED").done
                for future in finished:
                    receive(running[future], future.result(timeout=_FETCH_SECONDS))
                    del running[future]
                    done += 1
            except TimeoutError:  # also when the worker that held a result has just died
                continue
    finally:
        if running and client.status == "running":
            client.cancel(list(running))


def _submitted(client: "Client", batch: dict[int, Delayed]) -> dict["Future", int]:
    """Start these tasks, and give each one's future with its index."""
    if not batch:
        return {}
    futures = client.compute(list(batch.values()), optimize_graph=False)
    return dict(zip(futures, batch, strict=True))


class _WorkerWatch:
    """Checks each worker that arrives, and gives up when there has long been none."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.client = run.client
        self.checked: set[str] = set()
        self.last_seen = time.monotonic()

    def threads(self) -> dict[str, int]:
        """Those of each worker that is there now."""
        threads = self.client.nthreads()
        if threads:
            self.last_seen = time.monotonic()
            _check_versions(self.client, threads.keys() - self.checked)
            self.checked.update(threads)
        elif time.monotonic() - self.last_seen > self.run.worker_wait:
            raise WorkerError(
                f"No Dask worker arrived in {self.run.worker_wait:g} s. "
                "Check the queue and the workers' logs."
            )
        elif self.run.check_workers is not None:
            self.run.check_workers()
        return threads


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
