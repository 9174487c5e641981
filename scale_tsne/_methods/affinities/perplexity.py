"""p(j|i): a Gaussian of the distance, as wide as gives each row the asked perplexity."""

import math
from collections.abc import Sequence

import numpy as np
from numpy import float32, uint32

from scale_tsne._engine.jit.compiling import frozen, kernel
from scale_tsne._engine.jit.lanes import (
    WIDTH,
    clip,
    exp2,
    load,
    splat,
    store,
    total,
    where_negative,
)
from scale_tsne._engine.jit.sort_keys import bits_of, float_of
from scale_tsne._options.sizes import NEIGHBORS_PER_PERPLEXITY

_FEWEST_NEIGHBORS = 2
_TOLERANCE = 2e-4  # on the entropy, in nats
_FAR = float32(1e15)
_INFINITY = 0x7F800000  # its bits


def neighbors_needed(perplexities: Sequence[float], n_others: int) -> int:
    wanted = math.ceil(NEIGHBORS_PER_PERPLEXITY * max(perplexities))
    return min(max(wanted, _FEWEST_NEIGHBORS), n_others)


def conditional_weights(
    squared: np.ndarray, perplexities: Sequence[float], k: int | None = None
) -> np.ndarray:
    """Rows that sum to 1, averaged over the perplexities, on each row's k nearest.

    Infinity marks no neighbour.
    """
    if k is not None and k < squared.shape[1]:
        kth_nearest = np.partition(squared, k - 1, axis=1)[:, [k - 1]]
        squared = np.where(squared <= kth_nearest, squared, np.inf)
    weights = np.zeros(squared.shape, float32)
    padded_width = math.ceil(squared.shape[1] / WIDTH) * WIDTH
    gaps, p = np.empty((2, padded_width), float32)  # room for one row
    share = 1 / len(perplexities)
    for perplexity in perplexities:
        entropy = math.log(max(perplexity, 1))
        _calibrate(frozen(squared), entropy, share, weights, gaps, p)
    return weights


@kernel
def _calibrate(
    squared: np.ndarray,
    entropy: float,
    share: float,
    weights: np.ndarray,
    gaps: np.ndarray,
    p: np.ndarray,
) -> None:
    k = squared.shape[1]
    for i in range(len(squared)):
        # Distances are taken from the nearest, in units of their geometric mean, so that one first
        # guess fits all data. The mean of floats' bits is near enough to that.
        least, bits, count = uint32(_INFINITY), 0, 0
        for a in range(k):
            least = min(least, bits_of(squared[i, a]))
        for a in range(k):
            gaps[a] = squared[i, a] - float_of(least)
            counts = (gaps[a] > 0) & (gaps[a] < np.inf)
            bits, count = bits + counts * np.int64(bits_of(gaps[a])), count + counts
        scale = float32(1) / max(float_of(bits // max(count, 1)), float32(1e-35))
        for a in range(k):
            gaps[a] = min(gaps[a] * scale, _FAR) if gaps[a] < np.inf else np.inf
        for a in range(k, len(gaps)):
            gaps[a] = np.inf

        # Newton's method on log(beta), kept inside a bracket.
        beta, low, high, mass = 3.5, 0.0, np.inf, 1.0
        for attempt in range(80):
            masses = firsts = seconds = splat((0,), 0)
            for a in range(0, len(gaps), WIDTH):
                gap = load(gaps, a)
                x = clip(gap * beta, 40)
                weight = where_negative(gap - 2 * _FAR, exp2(x * -1.4426950408889634), 0)
                store(p, a, weight)
                masses, firsts, seconds = (
                    masses + weight,
                    firsts + weight * x,
                    seconds + weight * x * x,
                )
            mass = float(total(masses))
            first = total(firsts) / mass
            excess = math.log(mass) + first - entropy
            # Ties or few neighbours put the entropy out of reach, and beta then runs off.
            if abs(excess) < _TOLERANCE or not 1e-18 < beta < 1e18:
                break
            low, high = (beta, high) if excess > 0 else (low, beta)
            slope = max(total(seconds) / mass - first * first, 1e-9)
            reach = 1.0 + attempt / 2
            guess = beta * math.exp(min(reach, max(-reach, excess / slope)))
            beta = guess if low < guess < high else math.sqrt(low * high)
        factor = float32(share / mass)
        for a in range(k):
            weights[i, a] += p[a] * factor
