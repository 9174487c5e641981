"""What ties a cell to its event in an FCS file, whatever has since happened to the object or to the file."""

import numpy as np
import pandas as pd

EVENT, CHECKSUM = "event", "event_checksum"  # columns of obs


def checksums(events: np.ndarray) -> np.ndarray:
    """A positive int32, which R can hold too, of each event's stored values. Saved studies rely on this formula."""
    sums = np.zeros(len(events), np.uint64)
    for first in range(0, len(events), 2**14):
        block = sums[first : first + 2**14]
        for bits in np.ascontiguousarray(events[first : first + 2**14].T, np.float64).view(np.uint64):
            block ^= bits
            block ^= block >> 32
            block *= 0x9E3779B97F4A7C15
    return np.maximum(sums >> 33, 1).astype(np.int32)


def event_columns(events: np.ndarray) -> dict[str, pd.Series]:
    return {EVENT: pd.Series(np.arange(len(events), dtype=np.int32)), CHECKSUM: pd.Series(checksums(events))}
