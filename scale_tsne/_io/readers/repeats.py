"""Work that the files of a study have in common, such as one list of genes, is done once.

Nothing is remembered from one study to the next, since files change.
"""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, TypeVar

_RESULTS_KEPT = 4  # of each function

Result = TypeVar("Result")


class _Results:
    """The latest ones of one function."""

    def __init__(self) -> None:
        self.lock = threading.Lock()  # or each thread would do the work for its first file
        self.slot: Callable[[Hashable], list[Any]] = lru_cache(_RESULTS_KEPT)(lambda _: [])


_results: ContextVar[dict[object, _Results] | None] = ContextVar("results", default=None)


@contextmanager
def sparing_repeats() -> Iterator[None]:
    """In this block `once` remembers, also on the threads of a StoppablePool."""
    token = _results.set({})
    try:
        yield
    finally:
        _results.reset(token)


def once(work: Callable[..., Result], *arguments: object, known_by: Hashable) -> Result:
    """`work(*arguments)`, or its result for an equal `known_by`. So do not change the result."""
    by_function = _results.get()
    if by_function is None:
        return work(*arguments)
    results = by_function.setdefault(work, _Results())
    with results.lock:
        slot = results.slot(known_by)
        if not slot:
            slot.append(work(*arguments))
        return slot[0]
