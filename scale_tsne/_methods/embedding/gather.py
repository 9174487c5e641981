"""Calibrate and thin each part of a search where it was computed, and gather the rows on the driver."""

import threading
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.runtime.memory import release_freed_memory
from scale_tsne._methods.affinities.matrices import SPARE, Conditional
from scale_tsne._methods.affinities.perplexity import conditional_weights, neighbors_needed
from scale_tsne._methods.affinities.thinning import (
    PAIR,
    Thinning,
    ThinRows,
    sampled_share,
    thin_rows,
)
from scale_tsne._methods.neighbors.found import Found

_LEG_CELLS, _MOST_LEGS = 50_000, 64  # a leg is the run of parts that one checkpoint holds


class RowRule(NamedTuple):
    """How distances become the rows of p(j|i) that are kept."""

    perplexities: tuple[float, ...]
    thinning: Thinning


class Nearest(NamedTuple):
    """A rule that keeps the nearest, in their order, with squared distances for weights."""

    most: int


class _Rows:
    """One rule's rows, as they arrive."""

    def __init__(self, n: int, width: int) -> None:
        self.width, self.samples = width, dict[int, np.ndarray]()
        self.columns, self.weights = np.zeros(n * width + SPARE, np.uint32), np.zeros(n * width + SPARE, np.float32)

    def put(self, first: int, rows: ThinRows) -> None:
        places = slice(first * self.width, first * self.width + len(rows.columns))
        self.columns[places], self.weights[places], self.samples[first] = rows

    def take(self, first: int, last: int) -> ThinRows:
        samples = [sample for at, sample in sorted(self.samples.copy().items()) if first <= at < last]
        places = slice(first * self.width, last * self.width)
        return ThinRows(self.columns[places], self.weights[places], np.concatenate([np.empty(0, PAIR), *samples]))


def gather(
    found: Found,
    k: int,
    rules: Sequence[RowRule | Nearest],
    executor: Executor,
    origin: Mapping[str, object] | None = None,
    name: str = "search",
) -> list[Conditional]:
    """One conditional P for each rule. With an `origin`, each leg is checkpointed when its last part has arrived."""
    parts, bounds, order = found.parts, found.bounds, found.order
    n, checkpoint, firsts = len(order), executor.run.checkpoint, bounds.tolist()
    release_freed_memory(executor.run)
    gathered = [_Rows(n, min((rule if isinstance(rule, Nearest) else rule.thinning).most or k, k)) for rule in rules]
    cuts = np.unique(np.searchsorted(bounds, np.linspace(0, n, min(-(-n // _LEG_CELLS), _MOST_LEGS) + 1)))
    waiting: dict[tuple[int, int], int] = {}
    todo: list[tuple[int, tuple[int, int]]] = []
    for a, b in pairwise(cuts.tolist()):
        leg = firsts[a], firsts[b]
        if origin is not None and (saved := checkpoint.load(_leg_name(name, origin, leg), origin)):
            for number, rows in enumerate(gathered):
                rows.put(leg[0], ThinRows(*(saved[f"{field}{number}"] for field in ThinRows._fields)))
        else:
            waiting[leg] = b - a
            todo.extend((part, leg) for part in range(a, b))
    counting = threading.Lock()

    def receive(offset: int, index: int, results: list[ThinRows]) -> None:
        part, leg = todo[offset + index]
        for rows, result in zip(gathered, results, strict=True):
            rows.put(firsts[part], result)
        with counting:
            waiting[leg] -= 1
            whole = not waiting[leg]
        if whole and origin is not None and len(cuts) > 2:
            pieces = (rows.take(*leg)._asdict() for rows in gathered)
            checkpoint.save(
                _leg_name(name, origin, leg),
                origin,
                {f"{key}{at}": piece[key] for at, piece in enumerate(pieces) for key in piece},
            )

    common = {"rules": rules, "share": sampled_share(n * k)}
    tasks = [task("calibrate", _calibrate, parts[part], first_row=firsts[part], **common) for part, _ in todo]
    # Dask's threads take tasks in any order, which would leave every leg unfinished until the end.
    in_turn = origin is not None and executor.run.client is None
    for a, b in pairwise(accumulate(list(waiting.values()) if in_turn else [len(todo)], initial=0)):
        span = (100 - 80 * (len(todo) - a) // len(parts), 100 - 80 * (len(todo) - b) // len(parts))
        executor.stream(tasks[a:b], partial(receive, a), span, "searching")
    executor.run.report(executor.stage, 100, 100)
    return [
        Conditional(
            order, np.arange(0, (n + 1) * rows.width, rows.width), rows.columns, rows.weights, rows.take(0, n).sample
        )
        for rows in gathered
    ]


def _leg_name(name: str, origin: Mapping[str, object], leg: tuple[int, int]) -> str:
    """A leg that was searched for other maps has another name, and is passed over."""
    return f"{name}-{zlib.crc32(repr((origin, leg)).encode()):08x}"


def _calibrate(
    part: tuple[np.ndarray, np.ndarray], first_row: int, rules: Sequence[RowRule | Nearest], share: float
) -> list[ThinRows]:
    ids, squared = part
    k = ids.shape[1]
    weights = {
        each: conditional_weights(squared, each, neighbors_needed(each, k))
        for each in {rule.perplexities for rule in rules if isinstance(rule, RowRule)}
    }
    starts = np.arange(0, ids.size + 1, k)
    return [
        thin_rows(starts, ids.ravel(), weights[rule.perplexities].ravel(), first_row, rule.thinning, share)
        if isinstance(rule, RowRule)
        else _nearest(ids, squared, rule.most)
        for rule in rules
    ]


def _nearest(ids: np.ndarray, squared: np.ndarray, count: int) -> ThinRows:
    keys = np.stack([ids, squared.view(np.uint32)], axis=2).view("<u8")[:, :, 0]  # these sort by distance, then by id
    keys.sort(axis=1)
    halves = keys[:, :count].ravel().view(np.uint32)
    return ThinRows(halves[::2], halves[1::2].view(np.float32), np.empty(0, PAIR))
