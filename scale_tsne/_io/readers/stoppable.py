"""Ends reading when the run is stopped, without a check in each reader.

Readers spend their time inside libraries, which know nothing of `run.stop`. So they work on other
threads, and the caller only waits and watches the flag. When it is set, an exception is raised in
those threads, as Ctrl-C raises one in the main thread. It takes effect at their next line of
Python, and the caller does not wait long for that.

They are no daemon threads: HDF5 and Arrow can hang or crash a process that ends while they work.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, Self, TypeVar

from scale_tsne._engine.runtime.events import Event
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import Stopped

_POLL_SECONDS = 0.05
# An interruption is lost if it falls into a destructor, so it is repeated.
_INTERRUPTIONS = 3
_SECONDS_TO_UNWIND = 0.2

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Interrupted(BaseException):
    """No Exception, so that no handler for damaged files catches it."""


def call_stoppably(run: Run, work: Callable[..., Result], *arguments: object) -> Result:
    """`work(*arguments)`, or Stopped soon after `run.stop` is set."""
    with StoppablePool(ThreadPoolExecutor(1), run) as pool:
        return pool.result_of(pool.submit(partial(work, *arguments)))


def show_progress(run: Run, stage: str, done: int, total: int) -> None:
    """Unlike `run.report`, it leaves the stage out of the map's record and time."""
    if run.listener is not None:
        run.listener(Event(stage, done, total))
    run.restart_clock()


class StoppablePool:
    """Threads that are interrupted if the `with` block ends by Stopped or by Ctrl-C."""

    def __init__(self, executor: ThreadPoolExecutor, run: Run) -> None:
        self._executor = executor
        self._run = run
        self._tasks: list[Future[Any]] = []
        self._lock = threading.Lock()
        self._interruptible: set[int] = set()  # the threads that are inside a task
        self._is_interrupted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        try:
            if not isinstance(error, Stopped | KeyboardInterrupt):
                for task in self._tasks:
                    self._wait_for(task)
                self._executor.shutdown()
        finally:
            self._interrupt()

    def submit(self, work: Callable[[], Result]) -> Future[Result]:
        self._run.raise_if_stopped()
        task = self._executor.submit(copy_context().run, self._interruptibly, work)
        self._tasks.append(task)
        return task

    def result_of(self, task: Future[Result]) -> Result:
        self._wait_for(task)
        return task.result()

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], stage: str
    ) -> Iterator[Result]:
        """The results in their order, with the progress of this stage."""
        tasks = [self.submit(partial(work, item)) for item in items]
        for done, task in enumerate(tasks):
            show_progress(self._run, stage, done, len(tasks))
            yield self.result_of(task)
        if tasks:
            show_progress(self._run, stage, len(tasks), len(tasks))

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """For a part of a task that must not be cut short anywhere. It may call `check`."""
        with self._lock:
            self._interruptible.discard(threading.get_ident())
        self.check()
        yield
        self._allow_interruption()

    def check(self) -> None:
        """Ends the calling task if the run was stopped or the pool interrupted."""
        if self._is_interrupted or self._run.stop.is_set():
            raise _Interrupted

    def _allow_interruption(self) -> None:
        with self._lock:
            self.check()
            self._interruptible.add(threading.get_ident())

    def _interruptibly(self, work: Callable[[], Result]) -> Result:
        thread = threading.get_ident()
        try:
            self._allow_interruption()
            return work()
        finally:
            with self._lock:  # not in a method, whose call could itself be interrupted
                self._interruptible.discard(thread)

    def _wait_for(self, task: Future[Any]) -> None:
        while not task.done() and not self._run.stop.is_set():
            wait([task], _POLL_SECONDS)
        self._run.raise_if_stopped()

    def _interrupt(self) -> None:
        """By thread and not by task, since Ctrl-C may come before `submit` has noted its task."""
        for _ in range(_INTERRUPTIONS):
            with self._lock:
                self._is_interrupted = True
                for thread in self._interruptible:
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(
                        ctypes.c_ulong(thread), ctypes.py_object(_Interrupted)
                    )
            running = [task for task in self._tasks if not task.done()]
            if not running:
                return
            wait(running, _SECONDS_TO_UNWIND)
