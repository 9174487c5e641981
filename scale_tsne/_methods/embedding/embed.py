"""From a source to maps: all the work for Dask first, so that workers can go, and then each descent."""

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
from scale_tsne._errors import warn
from scale_tsne._methods.affinities.matrices import Conditional, Joint
from scale_tsne._methods.affinities.perplexity import neighbors_needed
from scale_tsne._methods.affinities.symmetrise import symmetrise
from scale_tsne._methods.layout.compile_ahead import compiling_ahead
from scale_tsne._methods.layout.descent import descend
from scale_tsne._methods.layout.schedule import SCANPY_RATE, plan_steps
from scale_tsne._methods.layout.spectral import spectral_start
from scale_tsne._methods.layout.start import prepare_start
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.sizes import haste_of

from .cells import Cells, Source, check_size, read_cells
from .conditionals import conditionals, index_of, row_rule, search_name
from .gather import RowRule
from .problem import Problem, Request, needs_search
from .sharing import SharedSearch, take_search
from .starts import ATLAS_EXAGGERATION, Start, choose_start


class Result(NamedTuple):
    coordinates: np.ndarray
    record: dict[str, Any]


def embed(groups: Sequence[tuple[Source, Sequence[Request]]], run: Run, offered: Sequence[SharedSearch] = ()) -> list[Result]:
    """The maps, in the order of the requests. Those of one group share a neighbour search.

    `offered` are the searches that graphs have left. One that fits replaces a search.
    """
    for source, requests in groups:
        check_size(len(source))
        for request in requests:
            _check_rate(request.options, len(source))
        width = 0 if source.rows is None else source.rows.shape[1]
        stored = 0 if source.graph is None else source.graph.nnz
        estimate_for = partial(estimate_maps, len(source), width, [each.options for each in requests], stored=stored)
        check_memory(len(source), estimate_for, run)
    try:
        with compiling_ahead(groups[0][1][0].options, run.threads):
            problems = [problem for source, requests in groups for problem in _prepare(source, requests, run, offered)]
    finally:
        run.end_spilling()
    if run.release_workers is not None:
        run.release_workers()
    requests = [request for _, group in groups for request in group]
    return [_lay_out(problems.pop(0), request, run, named=len(requests) > 1) for request in requests]


def _prepare(source: Source, requests: Sequence[Request], run: Run, offered: Sequence[SharedSearch]) -> list[Problem]:
    """Each request's problem: from the checkpoint where it is there, and else from one shared search."""
    cells, points = read_cells(source, requests[0].options, run)
    rules = [row_rule(source, request.options, cells.count) for request in requests]
    k = max(neighbors_needed(rule.perplexities, cells.count - 1) if rule.perplexities else 0 for rule in rules)
    problems = [
        Problem.load(run.checkpoint, request, _origin(request, cells, k), cells.cell_rows) for request in requests
    ]
    missing = [at for at, problem in enumerate(problems) if problem is None]
    if missing:
        shared, needed = requests[0].options, list(dict.fromkeys(rules[at] for at in missing))
        starts = {at: choose_start(requests[at], cells, points, run) for at in missing}
        searched = take_search(offered, (cells.fingerprint, shared.metric, cells.method, k), needed)
        index = None if searched else index_of(source, points, cells.method, shared, run)
        del points  # large, as is the index: each goes as soon as it can
        searched = searched or conditionals(source, cells, index, needed, k, shared, run)
        del index
        joints, facts = _symmetrise_each(searched.rows, run), searched.facts
    for at in missing:
        request, used = requests[at], facts | {"perplexity": list(rules[at].perplexities)}
        problems[at] = problem = _pose(request, joints[rules[at]], starts.pop(at), used, cells, k)
        problem.save(run.checkpoint, request)
    if not needs_search(run.checkpoint, [request.options for request in requests]):
        run.checkpoint.discard(search_name(cells, requests[0].options))
    run.raise_if_stopped()
    return [problem for problem in problems if problem is not None]


def _symmetrise_each(rows: dict[RowRule, Conditional], run: Run) -> dict[RowRule, Joint]:
    """It takes the rows out of their mapping one by one, so that each is freed before the next P is made."""
    joints, rules = {}, list(rows)
    run.report("affinities", 0, len(rules))
    with Threads(run.threads) as threads:
        for done, rule in enumerate(rules, 1):
            release_freed_memory(run)
            joints[rule] = symmetrise(rows.pop(rule), threads, thinned=rule.thinning.most is not None)
            run.report("affinities", done, len(rules))
    return joints


def _pose(request: Request, p: Joint, start: Start, facts: dict[str, Any], cells: Cells, k: int) -> Problem:
    options, (places, kind, thinness, anchors) = request.options, start
    options = options.replacing(exaggeration=options.exaggeration or (ATLAS_EXAGGERATION if options.recipe else 1.0))
    used = (
        options.model_dump(exclude_none=True)
        | facts
        | {"schedule": "fast" if haste_of(options, cells.count) else "classic"}
    )
    if places is None:
        places, thinness = spectral_start(p.to_matrix(), options.n_components, options.random_state)
        used["init"], kind = "spectral", "untangled"
        places = prepare_start(places, kind, options.random_state)
    used |= {"untangled": True} if kind == "untangled" else {}
    steps = plan_steps(options, cells.count, kind, thinness)
    return Problem(p, places, steps, used, _origin(request, cells, k), cells.cell_rows, anchors)


def _origin(request: Request, cells: Cells, k: int) -> dict[str, Any]:
    """All that a map depends on. Defaults are left out, since later releases add options."""
    origin = request.options.model_dump(exclude_defaults=True) | {"data": cells.fingerprint, "neighbour count": k}
    return origin if request.start is None else origin | {"start": digest(request.start)}


def _check_rate(options: MapOptions, n: int) -> None:
    usual = n / SCANPY_RATE
    if options.learning_rate != "auto" and not usual / 100 < options.learning_rate < 10 * max(usual, 100):
        danger = "points will jump about" if options.learning_rate > usual else "the map will hardly unfold"
        warn(
            f"`learning_rate={options.learning_rate:g}` is far from the automatic {usual:.3g}, so {danger}."
            " Leave it out."
        )


def _lay_out(problem: Problem, request: Request, run: Run, named: bool) -> Result:
    earlier, options = dict(run.seconds), request.options
    run = replace(run, seconds=earlier)  # each map records the shared stages, and its own descent
    run.restart_clock()
    outcome = descend(
        problem.p,
        problem.start,
        problem.steps,
        options,
        run,
        cell_rows=problem.cell_rows,
        anchors=problem.anchors,
        name=request.checkpoint_name("descent"),
        origin=problem.origin,
        note=options.uns_key if named else "",
    )
    params = dict(problem.facts)
    recall, perplexities = params.pop("search_recall", None), params.pop("perplexity")
    untangled = params.pop("untangled", False)
    if perplexities:
        params["perplexity"] = perplexities[0] if len(perplexities) == 1 else perplexities
    params |= {"early_exaggeration": float(problem.steps[0, 0]), "max_iter": len(problem.steps), "n_jobs": run.threads}
    record = {
        "params": params,
        "kl_divergence": outcome.kl,
        "n_iter": outcome.n_iter,
        "stopped_early": outcome.n_iter < len(problem.steps),
        "untangled": untangled,
        "n_distinct": len(problem.start),
        "seconds": {stage: round(seconds, 3) for stage, seconds in run.seconds.items()},
    }
    if recall is not None:
        record["search_recall"] = recall
    if run.checkpoint.inherited:
        record["continued_from_step"] = outcome.first_step
    return Result(outcome.coordinates, record)
