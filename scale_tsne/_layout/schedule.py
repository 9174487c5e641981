"""The exaggeration, learning rate and momentum of every step."""

from typing import Literal, NamedTuple

import numpy as np

from .._options import Options

StartKind = Literal["informed", "arbitrary", "finished"]

FAST_FROM = 10_000  # cells; below this the classic schedule costs a second, and the fast one can be worse
EARLY_EXAGGERATION = 12.0
ARBITRARY_START_STEPS = 250  # exaggerated ones; fewer leave trajectories in pieces
SCANPY_RATE = 4  # scanpy keeps the factor 4 of the gradient, which the kernels leave out


class Schedule(NamedTuple):
    exaggerated: int
    easing: int
    final: int
    final_rate: float  # in units of cells / exaggeration
    final_momentum: float
    kept_share: float  # of the entries of P


SCHEDULES = {"classic": Schedule(250, 0, 500, 1.0, 0.8, 1.0), "fast": Schedule(60, 40, 250, 1.5, 0.95, 0.5)}


def schedule_name(options: Options, n: int) -> Literal["fast", "classic"]:
    if options.schedule != "auto":
        return options.schedule
    return "fast" if n >= FAST_FROM and options.learning_rate == "auto" else "classic"


def plan_steps(options: Options, n: int, start: StartKind) -> np.ndarray:
    """One row a step: exaggeration, learning rate, momentum."""
    schedule, last = SCHEDULES[schedule_name(options, n)], options.exaggeration or 1.0
    exaggerated, easing, final = schedule[:3]
    if start == "arbitrary":
        exaggerated = ARBITRARY_START_STEPS
    if start == "finished" and options.early_exaggeration is None:
        exaggerated = easing = 0
    if options.max_iter is not None:
        room = min(1.0, options.max_iter / 2 / max(exaggerated + easing, 1))
        exaggerated, easing = int(exaggerated * room), int(easing * room)
        final = options.max_iter - exaggerated - easing

    first = options.early_exaggeration or EARLY_EXAGGERATION
    counts = [exaggerated + easing, final]
    exaggeration = np.concatenate(
        [np.full(exaggerated, first), np.geomspace(first, last, easing), np.full(final, last)]
    )
    if options.learning_rate == "auto":
        rate = np.repeat([1.0, schedule.final_rate], counts) * n / np.maximum(exaggeration, 1)
    else:
        rate = np.full(len(exaggeration), min(SCANPY_RATE * options.learning_rate, 1e20))
    return np.stack([exaggeration, rate, np.repeat([0.8, schedule.final_momentum], counts)], axis=1)
