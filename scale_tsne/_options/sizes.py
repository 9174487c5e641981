"""What the options leave to the number of cells. Nothing here depends on the machine or the budget."""

import math
from collections.abc import Mapping

import numpy as np

from .maps import MapOptions

HASTE = {3000: 0, 10_000: 1}  # by the cells; a small map's classic steps cost a second, and can be better
NEIGHBORS_PER_PERPLEXITY = 3
_FEWEST_KEPT = 10
KEPT_OF_90 = {1_500_000: 25, 4_000_000: 16, 100_000_000: 10}  # of the entries of p(j|i), by the cells


def along(n: int, values: Mapping[int, float]) -> float:
    """From the values at some numbers of cells: evenly in the logarithm between them, and level beyond."""
    return float(np.interp(math.log(n), [math.log(cells) for cells in values], list(values.values())))


def haste_of(options: MapOptions, n: int) -> float:
    """0 for the classic schedule, and 1 for the fast one."""
    if options.schedule == "classic" or options.learning_rate != "auto":
        return 0.0
    return 1.0 if options.schedule == "fast" else along(n, HASTE)


def entries_kept(options: MapOptions, n: int) -> int | None:
    """How many entries each row of p(j|i) keeps; None for all."""
    if not (haste := haste_of(options, n)):
        return None
    share = 1 - haste + haste * along(n, KEPT_OF_90) / 90
    return max(round(share * NEIGHBORS_PER_PERPLEXITY * max(options.perplexities)), _FEWEST_KEPT)
