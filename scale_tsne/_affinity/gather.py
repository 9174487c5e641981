"""Calibrate each part of a search where it was computed, and gather the rows on the driver."""

from collections.abc import Sequence

import numpy as np
from dask.delayed import Delayed

from .._runtime.executor import Executor, task
from .graph import SPARE, Conditional
from .perplexity import conditional_weights, neighbors_needed

Perplexities = tuple[float, ...]


def gather(
    parts: Sequence[Delayed],
    bounds: np.ndarray,
    order: np.ndarray,
    k: int,
    settings: Sequence[Perplexities],
    executor: Executor,
) -> list[Conditional]:
    """One conditional P for each setting. They share their columns."""
    n = len(order)
    columns = np.zeros(n * k + SPARE, np.uint32)
    weights = [np.zeros(len(columns), np.float32) for _ in settings]

    def receive(index: int, arrays: list[np.ndarray]) -> None:
        for target, rows in zip([columns, *weights], arrays, strict=True):
            target[int(bounds[index]) * k : int(bounds[index + 1]) * k] = rows.ravel()

    executor.stream(
        [task("calibrate", _calibrate, part, settings=settings) for part in parts], receive, (20, 100), "searching"
    )
    starts = np.arange(n + 1, dtype=np.int64) * k
    return [Conditional(order, starts, columns, its_weights) for its_weights in weights]


def _calibrate(part: tuple[np.ndarray, np.ndarray], settings: Sequence[Perplexities]) -> list[np.ndarray]:
    ids, squared = part
    return [ids, *(conditional_weights(squared, s, neighbors_needed(s, ids.shape[1])) for s in settings)]
