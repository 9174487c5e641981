"""The exaggeration, learning rate, momentum and growth of every step."""

from typing import Literal, NamedTuple

import numpy as np

from .._options.maps import Options
from .._options.sizes import schedule_name

StartKind = Literal[
    "informed", "untangled", "threads", "arbitrary", "placed", "finished"
]  # the last two keep their size

EARLY_EXAGGERATION = 12.0
MOMENTUM = 0.8
PLAIN_START_STEPS = 60  # exaggerated ones, from a PCA that was not untangled
ARBITRARY_START_STEPS = 250  # exaggerated ones; fewer leave trajectories in pieces
SCANPY_RATE = 4  # scanpy keeps the factor 4 of the gradient, which the kernels leave out


class Schedule(NamedTuple):
    exaggerated: int
    easing: int
    final: int
    growing: int  # of the final steps
    final_momentum: float
    final_rate: float = 1.0  # times the automatic one
    growth: float = 1.0  # times the usual one


SCHEDULES = {"classic": Schedule(250, 0, 500, 0, MOMENTUM), "fast": Schedule(30, 20, 80, 60, 0.95, 1.5, 1.3)}
SETTLING_STEPS, SETTLING_BELOW = 50, 50_000  # more final ones, which a small map needs for its nearest neighbours
# A trajectory that is only a few neighbourhoods wide snaps where it is sparsest, unless it is stretched less.
GENTLE, GENTLE_BELOW = Schedule(30, 100, 80, 60, 0.9, 1.0, 0.7), 60_000


def plan_steps(options: Options, n: int, start: StartKind) -> np.ndarray:
    """One row a step: exaggeration, learning rate, momentum, and the share by which the whole map grows."""
    schedule, last = SCHEDULES[schedule_name(options, n)], options.exaggeration or 1.0
    if start == "threads" and schedule.growing and n < GENTLE_BELOW:
        schedule = GENTLE
    exaggerated, easing, final = schedule[:3]
    if schedule is SCHEDULES["fast"] and n < SETTLING_BELOW:
        final += SETTLING_STEPS
    if start == "informed":
        exaggerated, easing = max(exaggerated, PLAIN_START_STEPS), easing * 3 // 2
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
        rate = n / np.maximum(exaggeration, 1) * np.repeat([1, schedule.final_rate], counts)
    else:
        rate = np.full(len(exaggeration), min(SCANPY_RATE * options.learning_rate, 1e20))
    growth = np.zeros(len(exaggeration))
    if schedule.growing and counts[0]:
        each = _total_growth(n, options.n_components, last, schedule.growth) ** (1 / schedule.growing) - 1
        growth[counts[0] :][: min(schedule.growing, final * 3 // 4)] = each
    # An exaggerated map has little way to go. With full momentum it overshoots, which tears its thin bridges.
    momentum = MOMENTUM + (schedule.final_momentum - MOMENTUM) / max(last, 1) ** 2
    return np.stack([exaggeration, rate, np.repeat([MOMENTUM, momentum], counts), growth], axis=1)


def _total_growth(n: int, n_axes: int, exaggeration: float, factor: float) -> float:
    """Most late steps of a plain descent only expand the map, slowly, so the fast schedule helps it along.

    Larger maps have farther to go, and exaggerated ones stay small. The last steps settle without this help.
    """
    return (factor * min(max(n / 1000, 1) ** (1 / 3), 8)) ** (2 / n_axes / max(exaggeration, 1) ** 2)
