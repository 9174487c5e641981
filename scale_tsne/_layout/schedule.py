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
PLAIN_START_STEPS = 30  # exaggerated ones, from a PCA that was not untangled
ARBITRARY_START_STEPS = 250  # exaggerated ones; fewer leave trajectories in pieces
SCANPY_RATE = 4  # scanpy keeps the factor 4 of the gradient, which the kernels leave out


class Schedule(NamedTuple):
    exaggerated: int
    easing: int
    final: int
    growing: int = 0  # of the final steps
    growth: float = 1.0  # times the usual one
    momenta: tuple[float, float] = (MOMENTUM, MOMENTUM)  # of the easing steps, and of the final ones
    rates: tuple[float, float] = (1.0, 1.0)  # the same, times the automatic one
    cooling: int = 0  # the last steps, in which a low momentum brings the points to rest


# Easing off slowly lets each cluster unfold as a whole. One that unfolds at once has cracks and spurs.
SCHEDULES = {"classic": Schedule(250, 0, 500), "fast": Schedule(0, 70, 40, 30, 1.65, (0.9, 0.9), (2.0, 2.5), 10)}
EASING_A_DECADE, LONGER_ABOVE = 30, 1_000_000  # more easing steps for each tenfold of so many cells
SETTLING_STEPS, SETTLING_BELOW = 50, 50_000  # more final ones, which a small map needs for its nearest neighbours
# A trajectory that is only a few neighbourhoods wide snaps where it is sparsest, unless it is stretched less.
GENTLE, GENTLE_BELOW = Schedule(30, 100, 80, 60, 0.7, (MOMENTUM, 0.9)), 60_000
_COOL_MOMENTUM = 0.7


def plan_steps(options: Options, n: int, start: StartKind) -> np.ndarray:
    """One row a step: exaggeration, learning rate, momentum, and the share by which the whole map grows."""
    schedule, last = _schedule(options, n, start), options.exaggeration or 1.0
    exaggerated, easing, final = counts = schedule[:3]
    first = options.early_exaggeration or EARLY_EXAGGERATION
    exaggeration = np.concatenate(
        [np.full(exaggerated, first), np.geomspace(first, last, easing), np.full(final, last)]
    )
    # An exaggerated map has little way to go. At full speed it overshoots, which tears its thin bridges.
    speed = 1 / max(last, 1) ** 2
    momentum = MOMENTUM + (np.repeat([MOMENTUM, *schedule.momenta], counts) - MOMENTUM) * speed
    momentum[len(momentum) - min(schedule.cooling, final // 4) :] = _COOL_MOMENTUM
    if options.learning_rate == "auto":
        rate = n / np.maximum(exaggeration, 1) * (1 + (np.repeat([1, *schedule.rates], counts) - 1) * speed)
    else:
        rate = np.full(len(exaggeration), min(SCANPY_RATE * options.learning_rate, 1e20))
    growth = np.zeros(len(exaggeration))
    if schedule.growing and exaggerated + easing:
        each = _total_growth(n, options.n_components, last, schedule.growth) ** (1 / schedule.growing) - 1
        growth[exaggerated + easing :][: min(schedule.growing, final * 3 // 4)] = each
    return np.stack([exaggeration, rate, momentum, growth], axis=1)


def _schedule(options: Options, n: int, start: StartKind) -> Schedule:
    """With the numbers of steps that suit the cells, the start and `max_iter`."""
    name = schedule_name(options, n)
    gentle = name == "fast" and start == "threads" and n < GENTLE_BELOW
    schedule = GENTLE if gentle else SCHEDULES[name]
    exaggerated, easing, final = schedule[:3]
    if name == "fast" and not gentle:
        easing += int(EASING_A_DECADE * np.log10(max(n / LONGER_ABOVE, 1)))
        final += SETTLING_STEPS if n < SETTLING_BELOW else 0
    exaggerated = max(exaggerated, {"informed": PLAIN_START_STEPS, "arbitrary": ARBITRARY_START_STEPS}.get(start, 0))
    if start == "finished" and options.early_exaggeration is None:
        exaggerated, easing, final = 0, 0, final + easing // 2
    if options.max_iter is not None:  # naming the usual number of steps must change nothing
        room = min(1.0, max(options.max_iter / 2, options.max_iter - final) / max(exaggerated + easing, 1))
        exaggerated, easing = int(exaggerated * room), int(easing * room)
        final = options.max_iter - exaggerated - easing
    return schedule._replace(exaggerated=exaggerated, easing=easing, final=final)


def _total_growth(n: int, n_axes: int, exaggeration: float, factor: float) -> float:
    """Most late steps of a plain descent only expand the map, slowly, so the fast schedule helps it along.

    Larger maps have farther to go, and exaggerated ones stay small. The last steps settle without this help.
    """
    return (factor * min(max(n / 1000, 1) ** (1 / 3), 8)) ** (2 / n_axes / max(exaggeration, 1) ** 2)
