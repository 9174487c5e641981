"""Runs Dask tasks on threads or on a Client, with progress, stops and bounded memory."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.threaded
from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef

from scale_tsne._engine.storage.scratch import Scratch
from scale_tsne._engine.storage.shelf import fetched, shelve

from .on_workers import MOST_AHEAD, OnWorkers
from .run import Run

Receiver = Callable[[int, Any], None]  # Dask does not keep the type of a task's result

_BYTES_AHEAD = 2**26  # of the results that may wait on a worker, for each of its threads


class _Inline(Delayed):
    """What `inline` gives."""

    __slots__ = ()


@dataclass(frozen=True, eq=False, repr=False)
class _Call:
    key: str
    function: Callable[..., object]

    def __call__(self, *inputs: object) -> object:
        return self.function(*map(fetched, inputs))

    def __dask_tokenize__(self) -> str:
        """Dask would otherwise pickle and hash every constant, on the driver."""
        return self.key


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
            return graph.pop(value.key) if isinstance(value, _Inline) else TaskRef(value.key)
        if isinstance(value, list):
            return List([argument(each) for each in value])
        return value

    # dask.delayed and its layered graphs cost up to a millisecond for each task, and on one core.
    call = _Call(key, partial(function, **constants))
    graph[key] = Task(key, call, *map(argument, inputs))
    return Delayed(key, graph)


def inline(cheap: Delayed) -> Delayed:
    """Make a `task` part of each one that takes it.

    Its result then never moves between workers, and the scheduler has a task less to look after.
    """
    return _Inline(cheap.key, cheap.dask)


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
        tick = self._ticking(len(tasks), span, note)
        if self.run.client is None:
            _on_threads(tasks, receive, tick, self.run.tasks)
            return
        for index, result in enumerate(OnWorkers(self.run, tick).results(tasks)):
            receive(index, result)

    def from_workers(
        self,
        tasks: Sequence[Delayed],
        span: tuple[int, int],
        note: str,
        at_once: int,
        result_bytes: int,
    ) -> Iterator[Any]:
        """The results in order, of which the driver holds `at_once`. The workers run ahead."""
        ahead = min(max(_BYTES_AHEAD // result_bytes, 1), MOST_AHEAD)
        tick = self._ticking(len(tasks), span, note)
        return OnWorkers(self.run, tick).results(tasks, at_once, ahead)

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
        *,
        side_by_side: bool = False,
    ) -> list[Delayed]:
        """`keep`. Without workers the results go to this folder, or else stay in memory.

        `side_by_side` puts neighbours on one worker, for later tasks that read several of them.
        """
        if self.run.client is not None:
            tick = self._ticking(len(tasks), span, note)
            return OnWorkers(self.run, tick).keep(tasks, side_by_side)
        results: list[object] = [None] * len(tasks)

        def hold(index: int, value: object) -> None:
            results[index] = value if spill is None else shelve(value, spill)

        self.stream(tasks, hold, span, note)
        return [constant("kept", value) for value in results]

    def bundle(self, kept: list[Delayed]) -> Delayed | list[Delayed]:
        """For many tasks that each read all of these.

        On threads it spares the graph an edge for each pair.
        """
        if self.run.client:
            return kept
        [values] = self.compute([task("list", list, kept)], span=None)
        return constant("bundle", values)

    def _ticking(
        self, n_tasks: int, span: tuple[int, int] | None, note: str
    ) -> Callable[..., None]:
        def tick(done: int, **details: object) -> None:
            self.run.raise_if_stopped()
            if span:
                start, end = span
                percent = start + (end - start) * done // max(n_tasks, 1)
                self.run.report(self.stage, percent, 100, note=note, **details)

        return tick


def _identity(value: object) -> object:
    return value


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
