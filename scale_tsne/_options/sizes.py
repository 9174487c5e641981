"""What the options leave to the number of cells. Nothing here depends on the machine or budget."""

import math
from collections.abc import Mapping

import numpy as np

from .maps import MapOptions

NEIGHBORS_PER_PERPLEXITY = 3

# Each table gives a value at some numbers of cells; see `along`.
HASTE = {3000: 0, 10_000: 1}  # a small map's classic steps cost a second, and can be better
KEPT_OF_90 = {1_500_000: 25, 4_000_000: 16, 100_000_000: 10}  # of the entries of p(j|i)
_FEWEST_KEPT = 10


def along(n: int, values: Mapping[int, float]) -> float:
    """A table's value at n cells: evenly in the logarithm between its sizes, and level beyond."""
    log_sizes = [math.log(cells) for cells in values]
    return float(np.interp(math.log(n), log_sizes, list(values.values())))


def haste_of(options: MapOptions, n: int) -> float:
    """0 for the classic schedule, 1 for the fast one, and in between for a blend of the two."""
    if options.schedule == "classic" or options.learning_rate != "auto":
        return 0.0
    if options.schedule == "fast":
        return 1.0
    return along(n, HASTE)


def entries_kept(options: MapOptions, n: int) -> int | None:
    """How many entries each row of p(j|i) keeps; None for all."""
    haste = haste_of(options, n)
    if haste == 0:
        return None
    share = 1 - haste + haste * along(n, KEPT_OF_90) / 90
    kept = round(share * NEIGHBORS_PER_PERPLEXITY * max(options.perplexities))
    return max(kept, _FEWEST_KEPT)
