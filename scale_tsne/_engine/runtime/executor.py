"""Runs Dask tasks on threads or on a distributed.Client, with progress, stops and bounded memory."""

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

from scale_tsne._engine.storage.shelf import fetched, shelve
from scale_tsne._errors import WorkerError
from scale_tsne._version import __version__

from .run import Run

if TYPE_CHECKING:
    from distributed import Client

Receiver = Callable[[int, Any], None]  # Dask does not keep the type of a task's result


def task(name: str, function: Callable[..., object], /, *inputs: object, **constants: object) -> Delayed:
    """function(*inputs, **constants), shown as `name` in the dashboard. Only `inputs` may hold other tasks.

    An input that was spilled is fetched for the call. One inside a list is left for the function to fetch.
    """
    key, graph = f"{name}-{uuid.uuid4().hex}", dict[object, object]()

    def argument(value: object) -> object:
        if isinstance(value, Delayed):
            graph.update(value.dask)
            return TaskRef(value.key)
        return List([argument(each) for each in value]) if isinstance(value, list) else value

    # dask.delayed and its layered graphs cost up to a millisecond for each task, and on one core.
    graph[key] = Task(key, partial(_call, partial(function, **constants)), *map(argument, inputs))
    return Delayed(key, graph)


def constant(name: str, value: object) -> Delayed:
    """A value that tasks can share. It is part of the graph, so it outlives any worker."""
    return task(name, _identity, value=value)


class Executor:
    """Runs the tasks of one stage. `span` is the part of the stage's bar, in percent, that a call fills."""

    def __init__(self, run: Run, stage: str) -> None:
        self.run, self.stage = run, stage

    def compute(self, tasks: Sequence[Delayed], span: tuple[int, int] | None = (0, 100), note: str = "") -> list[Any]:
        results: list[Any] = [None] * len(tasks)
        self.stream(tasks, results.__setitem__, span, note)
        return results

    def stream(
        self, tasks: Sequence[Delayed], receive: Receiver, span: tuple[int, int] | None = (0, 100), note: str = ""
    ) -> None:
        """Hand each result to receive(index, result) as it comes, in any order and on any thread, and drop it."""

        def tick(done: int, **details: object) -> None:
            self.run.raise_if_stopped()
            if span:
                percent = span[0] + (span[1] - span[0]) * done // max(len(tasks), 1)
                self.run.report(self.stage, percent, 100, note=note, **details)

        if self.run.client is None:
            _on_threads(tasks, receive, tick, self.run.tasks)
        else:
            with _explained(), self.run.client.as_current():
                _on_workers(tasks, receive, tick, self.run)

    def keep(self, tasks: Sequence[Delayed], span: tuple[int, int] = (0, 100), note: str = "") -> list[Delayed]:
        """Compute tasks for later ones to read. The results are held, or spilled, while the returned objects live."""
        if self.run.client is None:
            spill, results = self.run.spill, list[object]([None] * len(tasks))

            def hold(index: int, value: object) -> None:
                results[index] = value if spill is None else shelve(value, spill)

            self.stream(tasks, hold, span, note)
            return [constant("kept", value) for value in results]
        with _explained():
            kept = self.run.client.persist(list(tasks), optimize_graph=False)
        self.compute([task("wait", _nothing, value) for value in kept], span, note)
        return list(kept)

    def bundle(self, kept: list[Delayed]) -> Delayed | list[Delayed]:
        """For many tasks that each read all of these. On threads it spares the graph an edge for each pair."""
        return kept if self.run.client else constant("bundle", self.compute([task("list", list, kept)], None)[0])


def _call(function: Callable[..., object], *inputs: object) -> object:
    return function(*map(fetched, inputs))


def _identity(value: object) -> object:
    return value


def _nothing(_: object) -> None:
    return None


def _on_threads(tasks: Sequence[Delayed], receive: Receiver, tick: Callable[..., None], threads: int) -> None:
    sinks = [task("receive", partial(receive, index), value) for index, value in enumerate(tasks)]
    waiting = {sink.key for sink in sinks}

    def after_task(key: object, *_: object) -> None:
        waiting.discard(key)
        tick(len(sinks) - len(waiting))

    tick(0)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="scale-tsne")
    try:
        hooks = [(None, None, None, after_task, None)]
        graph = {key: node for sink in sinks for key, node in sink.dask.items()}
        dask.threaded.get(graph, [sink.key for sink in sinks], pool=pool, callbacks=hooks)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _on_workers(tasks: Sequence[Delayed], receive: Receiver, tick: Callable[..., None], run: Run) -> None:
    from distributed import Future, wait

    client, waiting, done = run.client, iter(enumerate(tasks)), 0
    running: dict[Future, int] = {}
    checked: set[str] = set()
    last_seen = time.monotonic()
    try:
        while True:
            threads = client.nthreads()
            if threads:
                last_seen = time.monotonic()
                _check_versions(client, threads.keys() - checked)
                checked.update(threads)
            elif time.monotonic() - last_seen > run.worker_wait:
                raise WorkerError(
                    f"No Dask worker arrived in {run.worker_wait:g} s. Check the queue and the workers' logs."
                )
            elif run.check_workers is not None:
                run.check_workers()
            tick(done, workers=len(threads), dashboard=client.dashboard_link or "")
            # A window of tasks, refilled when half empty, bounds what workers hold while the driver gathers.
            window = 8 * max(sum(threads.values()), 1)
            if 2 * len(running) <= window and (batch := dict(islice(waiting, window - len(running)))):
                running.update(zip(client.compute(list(batch.values()), optimize_graph=False), batch, strict=True))
            if not running:
                return
            try:
                finished = wait(list(running), timeout=0.25, return_when="FIRST_COMPLETED").done
                for future in finished:
                    receive(running[future], future.result(timeout=30))
                    del running[future]
                    done += 1
            except TimeoutError:  # also when the worker that held a result has just died
                continue
    finally:
        if running and client.status == "running":
            client.cancel(list(running))


def _check_versions(client: "Client", workers: set[str]) -> None:
    def installed_version() -> str:  # nested, so that it travels by value to a worker without the package
        try:
            return str(__import__("scale_tsne").__version__)
        except ImportError:
            return "missing"

    found = client.run(installed_version, workers=list(workers), on_error="ignore") if workers else {}
    for worker, version in found.items():
        if version != __version__:
            raise WorkerError(
                f"scale_tsne is {version} on worker {worker} and {__version__} here. Use one environment for both."
            )


@contextmanager
def _explained() -> Iterator[None]:
    # Blocks of an in-memory matrix travel in the graph on purpose: scattered data dies with its worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        try:
            yield
        except FileNotFoundError as error:
            raise WorkerError(
                f"A worker cannot see the input ({error}). Put it on a file system that the workers share."
            ) from error
