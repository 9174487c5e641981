"""The exaggeration, learning rate, momentum and growth of every step, in three phases.

- Exaggerated: attraction is multiplied by a constant, while the clusters form.
- Easing: that factor falls slowly, which lets each cluster unfold as a whole.
- Final: the map expands and settles.

The classic schedule has no easing, and the fast one hardly needs an exaggerated phase. Between the
two, every quantity changes evenly with the haste, which is 0 for the one and 1 for the other.
"""

from typing import Literal, NamedTuple

import numpy as np

from scale_tsne._options.maps import MapOptions
from scale_tsne._options.sizes import along, haste_of

# The last two keep their size; the others are shrunk.
StartKind = Literal["informed", "untangled", "arbitrary", "placed", "finished"]

EXAGGERATION, RATE, MOMENTUM, GROWTH = range(4)  # the columns of the planned steps


class PhaseLengths(NamedTuple):
    exaggerated: int
    easing: int
    final: int


# The numbers of steps. Tables are by the number of cells; see `along`.
CLASSIC_STEPS = PhaseLengths(exaggerated=250, easing=0, final=500)
FAST_EASING_STEPS = {1_000_000: 70, 100_000_000: 130}
FAST_FINAL_STEPS = {10_000: 120, 120_000: 40}  # a small map needs more for its nearest neighbours
PLAIN_START_STEPS = 30  # exaggerated ones, from a PCA that was not untangled
_GROWING_STEPS = 30  # the first of the final phase
_COOLING_STEPS = 10  # its last, whose low momentum brings the points to rest

EARLY_EXAGGERATION = 12.0
# From an untangled start a large map needs less. More would drive its rare types into the gaps.
UNTANGLED_EXAGGERATION = {200_000: EARLY_EXAGGERATION, 1_000_000: 4}

SCANPY_RATE = 4  # scanpy keeps the factor 4 of the gradient, which the kernels leave out
_HIGHEST_RATE = 1e20
_CLASSIC_MOMENTUM = 0.8
# What the fast schedule adds: to the momentum, and to the rate in multiples of the classic one.
_EXTRA_MOMENTUM = 0.1
_EXTRA_EASING_RATE = 1.0
_EXTRA_FINAL_RATE = 1.5

_GROWTH_OF_1000_CELLS = 1.65  # the factor by which the growing steps expand a flat map
_MOST_FURTHER_GROWTH = 8  # larger maps go farther, by up to this factor
_GENTLENESS = {30_000: 0.7, 160_000: 0}  # the share of its growth that a thin trajectory gives up


def plan_steps(options: MapOptions, n: int, start: StartKind, thinness: float = 0.0) -> np.ndarray:
    """One row a step: exaggeration, learning rate, momentum, and the share by which the map grows.

    `thinness` is 1 for a trajectory that is only a few neighbourhoods wide. It snaps unless it is
    stretched gently: with less growth, and in more steps.
    """
    haste = haste_of(options, n)
    gentleness = thinness * along(n, _GENTLENESS)
    lengths = _phase_lengths(options, n, start, haste, gentleness)
    late = options.exaggeration or 1.0
    early = options.early_exaggeration or _usual_early_exaggeration(n, start, late)
    # An exaggerated map has little way to go. At full speed it overshoots, and tears thin bridges.
    speed = haste / max(late, 1) ** 2

    exaggerated = _phase(n, np.full(lengths.exaggerated, early))
    easing = _phase(
        n,
        np.geomspace(early, late, lengths.easing),
        extra_rate=speed * _EXTRA_EASING_RATE,
        extra_momentum=speed * _EXTRA_MOMENTUM,
    )
    final = _phase(
        n,
        np.full(lengths.final, late),
        extra_rate=speed * _EXTRA_FINAL_RATE,
        extra_momentum=speed * _EXTRA_MOMENTUM,
    )
    if lengths.exaggerated or lengths.easing:  # which leave the map small
        growing = final[: min(_GROWING_STEPS, lengths.final * 3 // 4)]
        growing[:, GROWTH] = _growth_of_a_step(n, options.n_components, speed, gentleness)
    cooling = final[lengths.final - min(_COOLING_STEPS, lengths.final // 4) :]
    cooling[:, MOMENTUM] = _CLASSIC_MOMENTUM - haste * _EXTRA_MOMENTUM

    steps = np.concatenate([exaggerated, easing, final])
    if options.learning_rate != "auto":
        steps[:, RATE] = min(SCANPY_RATE * options.learning_rate, _HIGHEST_RATE)
    return steps


def has_only_final_phase(options: MapOptions, start: StartKind) -> bool:
    """A finished map is not exaggerated again, unless that is asked for."""
    return start == "finished" and options.early_exaggeration is None


def _phase(
    n: int, exaggeration: np.ndarray, extra_rate: float = 0.0, extra_momentum: float = 0.0
) -> np.ndarray:
    """One step for each exaggeration, at the classic rate and momentum plus the extras."""
    steps = np.zeros((len(exaggeration), 4))
    steps[:, EXAGGERATION] = exaggeration
    steps[:, RATE] = n / np.maximum(exaggeration, 1) * (1 + extra_rate)
    steps[:, MOMENTUM] = _CLASSIC_MOMENTUM + extra_momentum
    return steps


def _usual_early_exaggeration(n: int, start: StartKind, late: float) -> float:
    if start == "untangled" and late == 1:
        return along(n, UNTANGLED_EXAGGERATION)
    return EARLY_EXAGGERATION


def _growth_of_a_step(n: int, n_axes: int, speed: float, gentleness: float) -> float:
    """Most late steps of a plain descent only expand the map, slowly, so they are helped along."""
    thousands = max(n / 1000, 1)
    full_growth = _GROWTH_OF_1000_CELLS * min(thousands ** (1 / 3), _MOST_FURTHER_GROWTH)
    share = 2 / n_axes * speed * (1 - gentleness)
    growth = full_growth**share
    return growth ** (1 / _GROWING_STEPS) - 1


def _phase_lengths(
    options: MapOptions, n: int, start: StartKind, haste: float, gentleness: float
) -> PhaseLengths:
    """The numbers of steps that suit the cells, the start and `max_iter`."""
    classic = CLASSIC_STEPS
    stretch = 1 + 2 * gentleness
    fast_easing = along(n, FAST_EASING_STEPS) * stretch
    fast_final = along(n, FAST_FINAL_STEPS) * stretch

    def blend(classic_steps: int, fast_steps: float) -> int:
        return round((1 - haste) * classic_steps + haste * fast_steps)

    exaggerated = blend(classic.exaggerated, 0)
    easing = blend(classic.easing, fast_easing)
    final = blend(classic.final, fast_final)

    # Fewer exaggerated steps from a poor start leave trajectories in pieces.
    if start == "arbitrary":
        exaggerated = max(exaggerated, classic.exaggerated)
    elif start == "informed":
        exaggerated = max(exaggerated, PLAIN_START_STEPS)

    if has_only_final_phase(options, start):
        usual = PhaseLengths(exaggerated=0, easing=0, final=final + easing // 2)
    else:
        usual = PhaseLengths(exaggerated, easing, final)
    return usual if options.max_iter is None else _fitted_to(options.max_iter, usual)


def _fitted_to(max_iter: int, usual: PhaseLengths) -> PhaseLengths:
    """The early phases never grow, and shrink only to leave the final one its steps, or half.

    Naming the usual number of steps changes nothing, which a map's record relies on.
    """
    room_for_early = max(max_iter / 2, max_iter - usual.final)
    usual_early = max(usual.exaggerated + usual.easing, 1)
    share = min(1.0, room_for_early / usual_early)
    exaggerated = int(usual.exaggerated * share)
    easing = int(usual.easing * share)
    return PhaseLengths(exaggerated, easing, max_iter - exaggerated - easing)
