"""From a source to maps: all the work for Dask first, so that workers can go, then each descent."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scale_tsne._engine.runtime.estimate import estimate_maps
from scale_tsne._engine.runtime.memory import check_memory, release_freed_memory
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._engine.storage.checkpoint import digest
from scale_tsne._errors import InputError, warn
from scale_tsne._methods.affinities.matrices import Conditional, Joint
from scale_tsne._methods.affinities.perplexity import neighbors_needed
from scale_tsne._methods.affinities.symmetrise import symmetrise
from scale_tsne._methods.layout.compile_ahead import compiling_ahead
from scale_tsne._methods.layout.descent import descend
from scale_tsne._methods.layout.schedule import SCANPY_RATE, plan_steps
from scale_tsne._methods.layout.spectral import spectral_start
from scale_tsne._methods.layout.start import prepare_start
from scale_tsne._options.maps import MapOptions

from .cells import DistinctCells, Source, check_size, read_cells
from .conditionals import conditionals, index_of, row_rule, search_name
from .gather import RowRule
from .problem import Problem, Request, needs_search
from .record import record_of
from .sharing import SearchKey, SharedSearch, take_search
from .starts import ATLAS_EXAGGERATION, Start, choose_start

_HOPELESS = 10  # times beyond the advisable rates, where a map loses most of its neighbours


class Result(NamedTuple):
    coordinates: np.ndarray
    record: dict[str, Any]


def embed(
    groups: Sequence[tuple[Source, Sequence[Request]]],
    run: Run,
    offered: Sequence[SharedSearch] = (),
) -> list[Result]:
    """The maps, in the order of the requests. Those of one group share a neighbour search.

    `offered` are the searches that graphs have left. One that fits replaces a search.
    """
    for source, group in groups:
        _check(source, group, run)
    requests = [request for _, group in groups for request in group]
    problems: list[Problem] = []
    try:
        with compiling_ahead(requests[0].options, run.threads):
            for source, group in groups:
                problems += _prepare(source, group, run, offered)
    finally:
        run.end_spilling()
    if run.release_workers is not None:
        run.release_workers()
    named = len(requests) > 1
    # Each problem leaves the list, so that its P is freed with the end of its descent.
    return [_lay_out(problems.pop(0), request, run, named) for request in requests]


def _check(source: Source, requests: Sequence[Request], run: Run) -> None:
    n = len(source)
    maps = [request.options for request in requests]
    check_size(n)
    for options in maps:
        _check_rate(options, n)
    width = 0 if source.rows is None else source.rows.shape[1]
    stored = 0 if source.graph is None else source.graph.nnz
    check_memory(n, partial(estimate_maps, n, width, maps, stored=stored), run)


def _check_rate(options: MapOptions, n: int) -> None:
    rate = options.learning_rate
    if rate == "auto":
        return
    usual = n / SCANPY_RATE
    too_low = usual / 100
    too_high = 10 * max(usual, 100)
    if too_low < rate < too_high:
        return
    danger = "points will jump about" if rate > usual else "the map will hardly unfold"
    message = (
        f"`learning_rate={rate:g}` is far from the automatic {usual:.3g}, so {danger}. "
        "Leave it out."
    )
    if not too_low / _HOPELESS < rate < too_high * _HOPELESS:
        raise InputError(message)
    warn(message)


def _prepare(
    source: Source, requests: Sequence[Request], run: Run, offered: Sequence[SharedSearch] = ()
) -> list[Problem]:
    """Each request's problem: from the checkpoint if it is there, else from one shared search."""
    maps = [request.options for request in requests]
    search_options = maps[0]
    cells, points = read_cells(source, search_options, run)
    rules = [row_rule(source, options, cells.count) for options in maps]
    k = _neighbor_count(rules, cells.count)
    origins = [_origin(request, cells, k) for request in requests]
    problems = [
        Problem.load(run.checkpoint, request, origin, cells.cell_rows)
        for request, origin in zip(requests, origins, strict=True)
    ]

    missing = [at for at, problem in enumerate(problems) if problem is None]
    if missing:
        starts = {at: choose_start(requests[at], cells, points, run) for at in missing}
        needed = list(dict.fromkeys(rules[at] for at in missing))
        key = SearchKey(cells.fingerprint, search_options.metric, cells.method, k)
        searched = take_search(offered, key, needed)
        # The points and the index are large, so each goes as soon as it can.
        if searched is None:
            index = index_of(source, points, cells.method, search_options, run)
            del points
            searched = conditionals(source, cells, index, needed, k, search_options, run)
            del index
        else:
            del points
        joints = _symmetrise_each(searched.rows, run)
        for at in missing:
            rule = rules[at]
            facts = searched.facts | rule.facts
            problem = _pose(maps[at], joints[rule], starts.pop(at), facts, cells, origins[at])
            problem.save(run.checkpoint, requests[at])
            problems[at] = problem

    if not needs_search(run.checkpoint, maps):
        run.checkpoint.discard(search_name(cells, search_options))
    run.raise_if_stopped()
    return [problem for problem in problems if problem is not None]


def _neighbor_count(rules: Sequence[RowRule], n: int) -> int:
    """Enough for all the rules; 0 for stored affinities."""
    perplexities = [perplexity for rule in rules for perplexity in rule.perplexities]
    return neighbors_needed(perplexities, n - 1) if perplexities else 0


def _origin(request: Request, cells: DistinctCells, k: int) -> dict[str, Any]:
    """All that a map depends on. Defaults are left out, since later releases add options."""
    origin = request.options.model_dump(exclude_defaults=True)
    origin |= {"data": cells.fingerprint, "neighbour count": k}
    if request.start is not None:
        origin["start"] = digest(request.start)
    return origin


def _symmetrise_each(rows: dict[RowRule, Conditional], run: Run) -> dict[RowRule, Joint]:
    """It empties `rows` one by one, so that each is freed before the next P is made."""
    rules = list(rows)
    joints = {}
    run.report("affinities", 0, len(rules))
    with Threads(run.threads) as threads:
        for done, rule in enumerate(rules, 1):
            release_freed_memory(run)
            joints[rule] = symmetrise(rows.pop(rule), threads, thinned=rule.thins)
            run.report("affinities", done, len(rules))
    return joints


def _pose(
    options: MapOptions,
    p: Joint,
    start: Start,
    facts: dict[str, Any],
    cells: DistinctCells,
    origin: dict[str, Any],
) -> Problem:
    """Settle what the options leave open, now that there is a P."""
    if options.exaggeration is None:
        options = options.replacing(exaggeration=ATLAS_EXAGGERATION if options.recipe else 1.0)
    places, kind, thinness, anchors = start
    seed = options.random_state
    if places is None:
        options = options.replacing(init="spectral")
        kind = "untangled"
        places, thinness = spectral_start(p.to_matrix(), options.n_components, seed)
        places = prepare_start(places, kind, seed)
    facts = options.model_dump(exclude_none=True) | facts | {"untangled": kind == "untangled"}
    steps = plan_steps(options, cells.count, kind, thinness)
    return Problem(p, places, steps, facts, origin, cells.cell_rows, anchors)


def _lay_out(problem: Problem, request: Request, run: Run, named: bool) -> Result:
    # Each map records the seconds of the shared stages, and of its own descent.
    run = replace(run, seconds=dict(run.seconds))
    run.restart_clock()
    outcome = descend(
        problem.p,
        problem.start,
        problem.steps,
        request.options,
        run,
        cell_rows=problem.cell_rows,
        anchors=problem.anchors,
        name=request.checkpoint_name("descent"),
        origin=problem.origin,
        note=request.options.uns_key if named else "",
    )
    return Result(outcome.coordinates, record_of(request, problem, outcome, run))
