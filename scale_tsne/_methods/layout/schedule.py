"""The exaggeration, learning rate, momentum and growth of every step.

A small map takes the classic steps. A large one eases its exaggeration off slowly, which lets each cluster unfold as a
whole, and then hurries. Between the two, every quantity changes evenly with the haste.
"""

from typing import Literal

import numpy as np

from scale_tsne._options.maps import MapOptions
from scale_tsne._options.sizes import along, haste_of

StartKind = Literal["informed", "untangled", "arbitrary", "placed", "finished"]  # the last two keep their size

# From an untangled start a large map needs less, and more would drive its rare types out into the gaps.
EARLY_EXAGGERATION = {200_000: 12, 1_000_000: 4}
SCANPY_RATE = 4  # scanpy keeps the factor 4 of the gradient, which the kernels leave out
CLASSIC_STEPS = 250, 0, 500  # exaggerated, easing and final ones
EASING = {1_000_000: 70, 100_000_000: 130}  # of a fast schedule, by the cells
FINAL = {10_000: 120, 120_000: 40}  # a small map needs more for its nearest neighbours
GENTLE = {30_000: 0.7, 160_000: 0}  # the share of its growth that a thin trajectory gives up for more steps
MOMENTUM, FAST_MOMENTUM, FAST_RATES, GROWTH = 0.8, 0.1, (1.0, 1.5), 1.65
PLAIN_START_STEPS = 30  # exaggerated ones, from a PCA that was not untangled
_GROWING, _COOLING = 30, 10  # the first of the final steps; and the last, whose low momentum brings the points to rest


def plan_steps(options: MapOptions, n: int, start: StartKind, thinness: float = 0.0) -> np.ndarray:
    """One row a step: exaggeration, learning rate, momentum, and the share by which the whole map grows.

    `thinness` is 1 for a trajectory that is only a few neighbourhoods wide. It snaps unless it is stretched gently.
    """
    haste, gentle, last = haste_of(options, n), thinness * along(n, GENTLE), options.exaggeration or 1.0
    fast = np.array([0, along(n, EASING), along(n, FINAL)]) * (1 + 2 * gentle)
    exaggerated, easing, final = counts = _counts(options, (1 - haste) * np.array(CLASSIC_STEPS) + haste * fast, start)
    first = options.early_exaggeration or along(n if start == "untangled" and last == 1 else 1, EARLY_EXAGGERATION)
    exaggeration = np.concatenate(
        [np.full(exaggerated, first), np.geomspace(first, last, easing), np.full(final, last)]
    )
    # An exaggerated map has little way to go. At full speed it overshoots, which tears its thin bridges.
    speed = haste / max(last, 1) ** 2
    momentum = MOMENTUM + speed * np.repeat([0, FAST_MOMENTUM, FAST_MOMENTUM], counts)
    momentum[len(momentum) - min(_COOLING, final // 4) :] = MOMENTUM - haste * FAST_MOMENTUM
    rate = n / np.maximum(exaggeration, 1) * (1 + speed * np.repeat([0, *FAST_RATES], counts))
    if options.learning_rate != "auto":
        rate[:] = min(SCANPY_RATE * options.learning_rate, 1e20)
    # Most late steps of a plain descent only expand the map, slowly, so they are helped along. Larger maps go farther.
    growth = np.zeros(len(rate))
    if exaggerated + easing:
        total = (GROWTH * min(max(n / 1000, 1) ** (1 / 3), 8)) ** (2 / options.n_components * speed * (1 - gentle))
        growth[exaggerated + easing :][: min(_GROWING, final * 3 // 4)] = total ** (1 / _GROWING) - 1
    return np.stack([exaggeration, rate, momentum, growth], axis=1)


def _counts(options: MapOptions, usual: np.ndarray, start: StartKind) -> tuple[int, int, int]:
    """The numbers of steps that suit the cells, the start and `max_iter`."""
    exaggerated, easing, final = np.rint(usual).astype(int).tolist()
    # Fewer exaggerated steps from a poor start leave trajectories in pieces.
    exaggerated = max(exaggerated, {"informed": PLAIN_START_STEPS, "arbitrary": CLASSIC_STEPS[0]}.get(start, 0))
    if start == "finished" and options.early_exaggeration is None:
        exaggerated, easing, final = 0, 0, final + easing // 2
    if options.max_iter is not None:  # naming the usual number of steps must change nothing
        room = min(1.0, max(options.max_iter / 2, options.max_iter - final) / max(exaggerated + easing, 1))
        exaggerated, easing = int(exaggerated * room), int(easing * room)
        final = options.max_iter - exaggerated - easing
    return exaggerated, easing, final
