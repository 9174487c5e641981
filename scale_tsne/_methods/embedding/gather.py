"""Calibrate and thin each part of a search where it was computed, and gather the rows."""

import math
import threading
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from scale_tsne._engine.jit.sort_keys import sort_pairs
from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.runtime.memory import release_freed_memory
from scale_tsne._methods.affinities.matrices import SHORT_ROW, SPARE, Conditional
from scale_tsne._methods.affinities.perplexity import conditional_weights, neighbors_needed
from scale_tsne._methods.affinities.thinning import (
    PAIR,
    Thinning,
    ThinRows,
    sampled_share,
    thin_rows,
)
from scale_tsne._methods.neighbors.found import Found

_LEG_CELLS = 50_000
_MOST_LEGS = 64
_SEARCH_PERCENT = 80  # the end of the stage's bar; making the index has filled the rest


class RowRule(NamedTuple):
    """How distances become the rows of p(j|i) that are kept."""

    perplexities: tuple[float, ...]
    thinning: Thinning

    @property
    def most(self) -> int | None:
        """The entries that a row keeps; None for all."""
        return self.thinning.most

    @property
    def thins(self) -> bool:
        return self.most is not None

    @property
    def facts(self) -> dict[str, Any]:
        """What a record says of the rule."""
        return {"perplexity": list(self.perplexities), "thinned": self.thins}


class Nearest(NamedTuple):
    """A rule that keeps the nearest, in their order, with squared distances for weights."""

    most: int


class _Leg(NamedTuple):
    """The run of a search's parts that one checkpoint holds."""

    parts: range
    first_row: int
    last_row: int

    def name(self, search: str, origin: Mapping[str, object]) -> str:
        """A leg that was searched for other maps has another name, and is passed over."""
        identity = repr((origin, (self.first_row, self.last_row)))
        return f"{search}-{zlib.crc32(identity.encode()):08x}"


class _GatheredRows:
    """One rule's rows, as they arrive on any thread."""

    def __init__(self, n: int, width: int) -> None:
        self.width = width
        self.columns = np.zeros(n * width + SPARE, np.uint32)
        self.weights = np.zeros(n * width + SPARE, np.float32)
        self.samples: dict[int, np.ndarray] = {}  # by the first row of their part

    def put(self, first: int, rows: ThinRows) -> None:
        places = slice(first * self.width, first * self.width + len(rows.columns))
        self.columns[places] = rows.columns
        self.weights[places] = rows.weights
        self.samples[first] = rows.sample

    def take(self, first: int, last: int) -> ThinRows:
        arrived = self.samples.copy()  # other threads may add to it
        samples = [arrived[row] for row in sorted(arrived) if first <= row < last]
        sample = np.concatenate([np.empty(0, PAIR), *samples])
        places = slice(first * self.width, last * self.width)
        return ThinRows(self.columns[places], self.weights[places], sample)

    def conditional(self, order: np.ndarray) -> Conditional:
        n = len(order)
        starts = np.arange(0, (n + 1) * self.width, self.width)
        return Conditional(order, starts, self.columns, self.weights, self.take(0, n).sample)


def gather(
    found: Found,
    k: int,
    rules: Sequence[RowRule | Nearest],
    executor: Executor,
    origin: Mapping[str, object] | None = None,
    name: str = "search",
) -> list[Conditional]:
    """One conditional P for each rule. With an `origin`, each leg is saved once it is whole."""
    run = executor.run
    n = len(found.order)
    first_rows = found.bounds.tolist()
    release_freed_memory(run)
    gathered = [_GatheredRows(n, min(rule.most or k, k)) for rule in rules]

    legs = _cut_into_legs(found.bounds, n)
    parts_left: dict[_Leg, int] = {}
    for leg in legs:
        saved = None if origin is None else run.checkpoint.load(leg.name(name, origin), origin)
        if saved:
            _put_saved(gathered, leg, saved)
        else:
            parts_left[leg] = len(leg.parts)
    leg_of = {part: leg for leg in parts_left for part in leg.parts}
    counting = threading.Lock()

    def receive(parts: Sequence[int], index: int, results: list[ThinRows]) -> None:
        part = parts[index]
        for rows, result in zip(gathered, results, strict=True):
            rows.put(first_rows[part], result)
        leg = leg_of[part]
        with counting:
            parts_left[leg] -= 1
            is_whole = parts_left[leg] == 0
        if is_whole and origin is not None and len(legs) > 1:
            run.checkpoint.save(leg.name(name, origin), origin, _arrays_to_save(gathered, leg))

    def percent_done(n_parts_left: int) -> int:
        return 100 - _SEARCH_PERCENT * n_parts_left // len(found.parts)

    # Dask's threads take tasks in any order, which would leave every leg unfinished until the end.
    leg_by_leg = origin is not None and run.client is None
    batches = [list(leg.parts) for leg in parts_left] if leg_by_leg else [list(leg_of)]
    common = {"rules": rules, "share": sampled_share(n * k)}
    n_left = len(leg_of)
    for parts in batches:
        tasks = [
            task("calibrate", _calibrate, found.parts[part], first_row=first_rows[part], **common)
            for part in parts
        ]
        span = percent_done(n_left), percent_done(n_left - len(parts))
        executor.stream(tasks, partial(receive, parts), span, "searching")
        n_left -= len(parts)
    run.report(executor.stage, 100, 100)
    return [rows.conditional(found.order) for rows in gathered]


def _cut_into_legs(bounds: np.ndarray, n: int) -> list[_Leg]:
    """About equal runs of whole parts. `bounds` are the rows at which the parts begin."""
    count = min(math.ceil(n / _LEG_CELLS), _MOST_LEGS)
    cuts = np.unique(np.searchsorted(bounds, np.linspace(0, n, count + 1))).tolist()
    return [
        _Leg(range(first, last), int(bounds[first]), int(bounds[last]))
        for first, last in pairwise(cuts)
    ]


def _arrays_to_save(gathered: Sequence[_GatheredRows], leg: _Leg) -> dict[str, np.ndarray]:
    arrays = {}
    for number, rows in enumerate(gathered):
        for field, array in rows.take(leg.first_row, leg.last_row)._asdict().items():
            arrays[f"{field}{number}"] = array
    return arrays


def _put_saved(
    gathered: Sequence[_GatheredRows], leg: _Leg, saved: Mapping[str, np.ndarray]
) -> None:
    for number, rows in enumerate(gathered):
        arrays = [saved[f"{field}{number}"] for field in ThinRows._fields]
        rows.put(leg.first_row, ThinRows(*arrays))


def _calibrate(
    part: tuple[np.ndarray, np.ndarray],
    first_row: int,
    rules: Sequence[RowRule | Nearest],
    share: float,
) -> list[ThinRows]:
    """One part's rows under each rule."""
    ids, squared = part
    k = ids.shape[1]
    starts = np.arange(0, ids.size + 1, k)
    calibrated: dict[tuple[float, ...], np.ndarray] = {}  # rules may differ only in their thinning
    results = []
    for rule in rules:
        if isinstance(rule, Nearest):
            results.append(_nearest(ids, squared, rule.most))
            continue
        if rule.perplexities not in calibrated:
            count = neighbors_needed(rule.perplexities, k)
            calibrated[rule.perplexities] = conditional_weights(squared, rule.perplexities, count)
        weights = calibrated[rule.perplexities].ravel()
        rows = thin_rows(starts, ids.ravel(), weights, first_row, rule.thinning, share)
        results.append(_findable(rows, len(ids)))
    return results


def _findable(rows: ThinRows, n_rows: int) -> ThinRows:
    """With the columns in the order that a `Conditional` needs."""
    if len(rows.columns) <= SHORT_ROW * n_rows:
        return rows
    columns, weights = sort_pairs(
        rows.columns.reshape(n_rows, -1), rows.weights.reshape(n_rows, -1)
    )
    return ThinRows(columns.ravel(), weights.ravel(), rows.sample)


def _nearest(ids: np.ndarray, squared: np.ndarray, count: int) -> ThinRows:
    squared, ids = sort_pairs(squared, ids)
    return ThinRows(ids[:, :count].ravel(), squared[:, :count].ravel(), np.empty(0, PAIR))
