"""What ties a cell to its event in an FCS file, whatever has since happened to either."""

import numpy as np
import pandas as pd

EVENT, CHECKSUM = "event", "event_checksum"  # columns of obs
_EVENTS_PER_BLOCK = 2**14
_MULTIPLIER = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio


def checksums(events: np.ndarray) -> np.ndarray:
    """A positive int32, which R can hold too, of each event's stored values.

    Saved studies rely on this formula.
    """
    sums = np.zeros(len(events), np.uint64)
    for first in range(0, len(events), _EVENTS_PER_BLOCK):
        rows = slice(first, first + _EVENTS_PER_BLOCK)
        block = sums[rows]
        channels = np.ascontiguousarray(events[rows].T, np.float64)
        for bits in channels.view(np.uint64):
            block ^= bits
            block ^= block >> 32
            block *= _MULTIPLIER
    return np.maximum(sums >> 33, 1).astype(np.int32)


def event_columns(events: np.ndarray) -> dict[str, pd.Series]:
    return {
        EVENT: pd.Series(np.arange(len(events), dtype=np.int32)),
        CHECKSUM: pd.Series(checksums(events)),
    }
