"""From a source to maps: all the work for Dask first, so that workers can go, and then each descent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._affinity.perplexity import neighbors_needed
from .._affinity.symmetrise import symmetrise
from .._errors import warn
from .._layout.descent import descend
from .._layout.schedule import SCANPY_RATE, SCHEDULES, StartKind, plan_steps, schedule_name
from .._layout.start import prepare_start, spectral_start
from .._options.maps import Options
from .._runtime.checkpoint import digest
from .._runtime.memory import check_memory
from .._runtime.run import Run
from .._runtime.threads import Threads
from .._version import __version__
from .affinities import conditionals
from .cells import Cells, Source, check_size, read_cells, usable_perplexities
from .problem import Problem, Request
from .starts import ATLAS_EXAGGERATION, atlas_start, pca_start


class Result(NamedTuple):
    coordinates: np.ndarray
    record: dict[str, Any]


def embed(groups: Sequence[tuple[Source, Sequence[Request]]], run: Run) -> list[Result]:
    """The maps, in the order of the requests. Those of one group share a neighbour search."""
    for source, requests in groups:
        check_size(len(source))
        width = 0 if source.rows is None else source.rows.shape[1]
        check_memory(len(source), width, [request.options for request in requests], run)
    problems = [problem for source, requests in groups for problem in _prepare(source, requests, run)]
    run.checkpoint.save("gathered", {}, {})
    if run.release_workers is not None:
        run.release_workers()
    requests = [request for _, group in groups for request in group]
    return [_lay_out(problems.pop(0), request, run, named=len(requests) > 1) for request in requests]


def _prepare(source: Source, requests: Sequence[Request], run: Run) -> list[Problem]:
    cells = read_cells(source, requests[0].options, run)
    stored = source.affinities is not None
    settings = [() if stored else usable_perplexities(request.options, cells.count) for request in requests]
    k = 0 if stored else max(neighbors_needed(setting, cells.count - 1) for setting in settings)
    problems, origins = {}, []
    for index, request in enumerate(requests):
        _check_rate(request.options, cells.count)
        origins.append(
            request.options.model_dump(exclude_defaults=True) | {"data": cells.fingerprint, "neighbour count": k}
        )
        if request.start is not None:
            origins[index]["start"] = digest(request.start)
        if saved := Problem.load(run.checkpoint, request.checkpoint_name("p"), origins[index], cells.cell_rows):
            problems[index] = saved

    if missing := [index for index in range(len(requests)) if index not in problems]:
        starts = {index: _start_from_cells(cells, requests[index], run) for index in missing}
        needed = list(dict.fromkeys(settings[index] for index in missing))
        found, facts = conditionals(source, cells, needed, k, requests[0].options, run)
    for turn, index in enumerate(missing):
        run.report("affinities", turn, len(missing))
        options, conditional = _settled(requests[index].options, cells.count), found.pop(settings[index])
        if settings[index] in (settings[later] for later in missing[turn + 1 :]):
            found[settings[index]] = conditional._replace(weights=conditional.weights.copy())
        with Threads(run.threads) as threads:
            p = symmetrise(conditional, SCHEDULES[options.schedule].kept_share, options.random_state, threads)
        del conditional
        start, kind = starts.pop(index)
        used = options.model_dump(exclude_none=True) | facts | {"perplexity": list(settings[index])}
        if start is None:
            start, used["init"] = spectral_start(p.to_matrix(), options.n_components, options.random_state), "spectral"
        start, steps = prepare_start(start, kind, options.random_state), plan_steps(options, cells.count, kind)
        problems[index] = Problem(p, start, steps, used, origins[index], cells.cell_rows)
        problems[index].save(run.checkpoint, requests[index].checkpoint_name("p"))
        run.report("affinities", turn + 1, len(missing))
        run.raise_if_stopped()
    return [problems[index] for index in range(len(requests))]


def _settled(options: Options, n: int) -> Options:
    exaggeration = options.exaggeration or (ATLAS_EXAGGERATION if options.recipe else 1.0)
    return options.model_copy(update={"schedule": schedule_name(options, n), "exaggeration": exaggeration})


def _start_from_cells(cells: Cells, request: Request, run: Run) -> tuple[np.ndarray | None, StartKind]:
    """The start, or None where it comes from P."""
    options = request.options
    if request.start is not None:
        return request.start if cells.kept is None else request.start[cells.kept], request.kind
    if options.init == "random":
        shape = cells.count, options.n_components
        return np.random.default_rng([options.random_state, 1]).standard_normal(shape, np.float32), "arbitrary"
    if options.init == "spectral" or cells.points is None:
        return None, "informed"
    if options.recipe == "atlas":
        return atlas_start(cells, options, run), "placed"
    return pca_start(cells.points, options.n_components, run), "informed"


def _check_rate(options: Options, n: int) -> None:
    usual = n / SCANPY_RATE
    if options.learning_rate != "auto" and not usual / 100 < options.learning_rate < 10 * max(usual, 100):
        danger = "points will jump about" if options.learning_rate > usual else "the map will hardly unfold"
        warn(f"learning_rate={options.learning_rate:g} is far from the automatic {usual:.3g}, so {danger}. Try 'auto'.")


def _lay_out(problem: Problem, request: Request, run: Run, named: bool) -> Result:
    earlier, options = dict(run.seconds), request.options
    run = replace(run, seconds=earlier)  # each map records the shared stages, and its own descent
    run.restart_clock()
    layout = descend(
        problem.p,
        problem.start,
        problem.steps,
        options.dof,
        run,
        cell_rows=problem.cell_rows,
        name=request.checkpoint_name("descent"),
        origin=problem.origin,
        note=options.uns_key if named else "",
    )
    params = dict(problem.facts)
    recall, perplexities = params.pop("neighbor_recall", None), params.pop("perplexity")
    if perplexities:
        params["perplexity"] = perplexities[0] if len(perplexities) == 1 else perplexities
    params |= {"early_exaggeration": float(problem.steps[0, 0]), "max_iter": len(problem.steps), "n_jobs": run.threads}
    record = {
        "package_version": __version__,
        "params": params,
        "kl_divergence": layout.kl,
        "n_iter": layout.n_iter,
        "stopped_early": layout.n_iter < len(problem.steps),
        "n_distinct": len(problem.start),
        "seconds": {stage: round(seconds, 3) for stage, seconds in run.seconds.items()},
    }
    return Result(layout.coordinates, record if recall is None else record | {"neighbor_recall": recall})
