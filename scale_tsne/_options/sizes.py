"""What the options leave to the number of cells. Nothing here depends on the machine or the budget."""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np

from .maps import Options

FAST_FROM = 10_000  # cells; below this the classic schedule costs a second, and the fast one can be worse
NEIGHBORS_PER_PERPLEXITY = 3
_FEWEST_KEPT = 10
# From so many cells on, the fast schedule keeps so many of each 90 entries of p(j|i).
KEPT_OF_90 = {0: 25, 3_000_000: 16, 20_000_000: 12, 50_000_000: 10}


def along(n: int, values: Mapping[int, float]) -> float:
    """From the values at some numbers of cells: evenly in the logarithm between them, and level beyond."""
    return float(np.interp(math.log(n), [math.log(cells) for cells in values], list(values.values())))


def schedule_name(options: Options, n: int) -> Literal["fast", "classic"]:
    if options.schedule != "auto":
        return options.schedule
    return "fast" if n >= FAST_FROM and options.learning_rate == "auto" else "classic"


def entries_kept(options: Options, n: int) -> int | None:
    """How many entries each row of p(j|i) keeps; None for all."""
    if schedule_name(options, n) == "classic":
        return None
    share = min(kept for cells, kept in KEPT_OF_90.items() if n >= cells) / 90
    return max(math.ceil(share * NEIGHBORS_PER_PERPLEXITY * max(options.perplexities) - 1e-9), _FEWEST_KEPT)
