"""A map's record. Its `params` are options that make the same map again, to the bit.

What was found out or measured, and is no option, stands beside them.
"""

from collections.abc import Sequence
from typing import Any

from scale_tsne._engine.runtime.run import Run
from scale_tsne._methods.layout.descent import Outcome
from scale_tsne._methods.layout.schedule import EXAGGERATION, has_only_final_phase
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.sizes import entries_kept, haste_of

from .problem import Problem, Request

_NO_OPTIONS = ("search_recall", "thinned", "untangled")  # among a problem's facts


def record_of(request: Request, problem: Problem, outcome: Outcome, run: Run) -> dict[str, Any]:
    params = _params(request, problem) | {"n_jobs": run.threads}
    record = {
        "params": params,
        "kl_divergence": outcome.kl,
        "n_iter": outcome.n_iter,
        "stopped_early": outcome.n_iter < len(problem.steps),
        "n_distinct": len(problem.start),
        "seconds": {stage: round(seconds, 3) for stage, seconds in run.seconds.items()},
    }
    record |= {name: problem.facts[name] for name in _NO_OPTIONS if name in problem.facts}
    calibrated = problem.facts["perplexity"]
    if calibrated and params["perplexity"] != one_or_list(calibrated):
        record["perplexity_used"] = one_or_list(calibrated)
    if run.checkpoint.inherited:
        record["continued_from_step"] = outcome.first_step
    return record


def one_or_list(perplexities: Sequence[float]) -> float | list[float]:
    return perplexities[0] if len(perplexities) == 1 else list(perplexities)


def _params(request: Request, problem: Problem) -> dict[str, Any]:
    """An option that was left to us is spelled out wherever that changes nothing."""
    options, facts = request.options, problem.facts
    n = len(problem.start)
    params = {name: value for name, value in facts.items() if name not in _NO_OPTIONS}
    params["schedule"] = _schedule(options, n, facts["thinned"])
    if not has_only_final_phase(options, request.kind):  # any number would add the early phases
        params["early_exaggeration"] = float(problem.steps[0, EXAGGERATION])
    params["max_iter"] = len(problem.steps)
    perplexities = _perplexities(options, n, facts["perplexity"])
    if perplexities:
        params["perplexity"] = one_or_list(perplexities)
    else:
        del params["perplexity"]
    return params


def _schedule(options: MapOptions, n: int, thinned: bool) -> str:
    """A blend of the two schedules has no name but "auto"."""
    if not thinned:
        return "classic"
    return "fast" if haste_of(options, n) == 1 else "auto"


def _perplexities(options: MapOptions, n: int, calibrated: Sequence[float]) -> Sequence[float]:
    """Those that P was calibrated to, unless they would thin it otherwise than those asked for.

    They differ where the cells were too few, and for stored affinities, which are calibrated to
    none here.
    """
    again = options.replacing(perplexity=tuple(calibrated) or MapOptions().perplexity)
    if entries_kept(again, n) == entries_kept(options, n):
        return calibrated
    return options.perplexities
