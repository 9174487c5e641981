"""The bytes of an FCS file. flowio's own writer takes only float32 values, all at once, and drops keywords."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

_HEADER_SIZE = 58
_LARGEST_IN_HEADER = 99_999_999
_DELIMITERS = "|/\\\f!~^"


def write_fcs(
    path: Path, keywords: Mapping[str, str], shape: tuple[int, int], dtype: np.dtype, blocks: Iterable[np.ndarray]
) -> None:
    """`keywords` describe the channels and the sample. Those that describe the file's layout are set here."""
    n_events, n_channels = shape
    keywords = {
        **{key: value for key, value in keywords.items() if value and not key.endswith("DATATYPE")},
        **dict.fromkeys(("$BEGINANALYSIS", "$ENDANALYSIS", "$BEGINSTEXT", "$ENDSTEXT", "$NEXTDATA"), "0"),
        **{f"$P{number}B": str(8 * dtype.itemsize) for number in range(1, n_channels + 1)},
        **{f"$P{number}E": "0,0" for number in range(1, n_channels + 1)},
        "$BYTEORD": "1,2,3,4",
        "$DATATYPE": "F" if dtype.itemsize == 4 else "D",
        "$MODE": "L",
        "$PAR": str(n_channels),
        "$TOT": str(n_events),
    }

    def text(first: int, last: int) -> bytes:  # the offsets have a fixed width, since they depend on its length
        return _text_segment(keywords | {"$BEGINDATA": f"{first:020}", "$ENDDATA": f"{last:020}"})

    first = _HEADER_SIZE + len(text(0, 0))
    last = first + n_events * n_channels * dtype.itemsize - 1
    offsets = (_HEADER_SIZE, first - 1, *((first, last) if last <= _LARGEST_IN_HEADER else (0, 0)), 0, 0)
    with path.open("wb") as file:
        file.write(f"FCS3.1    {''.join(f'{at:8}' for at in offsets)}".encode())
        file.write(text(first, last))
        for block in blocks:
            file.write(np.ascontiguousarray(block, dtype.newbyteorder("<")).data)
        file.write(b"00000000")  # no checksum


def _text_segment(keywords: Mapping[str, str]) -> bytes:
    words = [word for pair in keywords.items() for word in pair]
    # Readers disagree on doubled delimiters, so one is chosen that needs none.
    delimiter = min(_DELIMITERS, key="".join(words).count)
    text = delimiter.join(["", *(word.replace(delimiter, 2 * delimiter) for word in words), ""])
    return text.encode(errors="surrogateescape")
