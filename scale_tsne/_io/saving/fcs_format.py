"""The bytes of an FCS file. flowio's writer takes only float32, all at once, and drops keywords."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

_HEADER_SIZE = 58
_LARGEST_IN_HEADER = 99_999_999
_DELIMITERS = "|/\\\f!~^"
_ABSENT_SEGMENTS = ("$BEGINANALYSIS", "$ENDANALYSIS", "$BEGINSTEXT", "$ENDSTEXT", "$NEXTDATA")
_NO_CHECKSUM = b"00000000"


def write_fcs(
    path: Path,
    keywords: Mapping[str, str],
    shape: tuple[int, int],
    dtype: np.dtype,
    blocks: Iterable[np.ndarray],
) -> None:
    """`keywords` describe the channels and the sample. Those of the file's layout are set here."""
    n_events, n_channels = shape
    kept = {key: value for key, value in keywords.items() if value and not key.endswith("DATATYPE")}
    keywords = kept | _layout_keywords(n_events, n_channels, dtype)
    data_first = _HEADER_SIZE + len(_text_segment(keywords, 0, 0))
    data_last = data_first + n_events * n_channels * dtype.itemsize - 1
    little_endian = dtype.newbyteorder("<")
    with path.open("wb") as file:
        file.write(_header(data_first, data_last))
        file.write(_text_segment(keywords, data_first, data_last))
        for block in blocks:
            file.write(np.ascontiguousarray(block, little_endian).data)
        file.write(_NO_CHECKSUM)


def _layout_keywords(n_events: int, n_channels: int, dtype: np.dtype) -> dict[str, str]:
    channels = range(1, n_channels + 1)
    bits = str(8 * dtype.itemsize)
    return {
        **dict.fromkeys(_ABSENT_SEGMENTS, "0"),
        **{f"$P{number}B": bits for number in channels},
        **{f"$P{number}E": "0,0" for number in channels},  # linear
        "$BYTEORD": "1,2,3,4",
        "$DATATYPE": "F" if dtype.itemsize == 4 else "D",
        "$MODE": "L",
        "$PAR": str(n_channels),
        "$TOT": str(n_events),
    }


def _header(data_first: int, data_last: int) -> bytes:
    """The first and last byte of each segment. Offsets that do not fit are in the text alone."""
    text = (_HEADER_SIZE, data_first - 1)
    data = (data_first, data_last) if data_last <= _LARGEST_IN_HEADER else (0, 0)
    analysis = (0, 0)
    offsets = "".join(f"{offset:8}" for offset in (*text, *data, *analysis))
    return f"FCS3.1    {offsets}".encode()


def _text_segment(keywords: Mapping[str, str], data_first: int, data_last: int) -> bytes:
    # The offsets have a fixed width, since they depend on this segment's length.
    keywords = {**keywords, "$BEGINDATA": f"{data_first:020}", "$ENDDATA": f"{data_last:020}"}
    words = [word for pair in keywords.items() for word in pair]
    # Readers disagree on doubled delimiters, so one is chosen that needs none.
    delimiter = min(_DELIMITERS, key="".join(words).count)
    escaped = [word.replace(delimiter, 2 * delimiter) for word in words]
    text = delimiter + delimiter.join(escaped) + delimiter
    return text.encode(errors="surrogateescape")
