"""The keywords and events in an FCS file.

flowio misreads FCS 3.2's types, and loses keywords after an empty one.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from scale_tsne._errors import InputError

from .notes import ReadingNotes

# The keywords for spillover, best first.
MATRICES = ("$SPILLOVER", "SPILLOVER", "$SPILL", "SPILL", "$COMP", "COMP")
_BYTE_ORDERS = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">"}
_KINDS = {"I": "u", "F": "f", "D": "f"}
_BITS = {"u": {str(bits) for bits in range(8, 65, 8)}, "f": {"32", "64"}}

# The header gives the first and the last byte of each segment.
_HEADER_BYTES = 58
_TEXT_FIRST, _TEXT_LAST = slice(10, 18), slice(18, 26)
_DATA_FIRST, _DATA_LAST = slice(26, 34), slice(34, 42)


@dataclass
class DataSet:
    offset: int
    header: bytes
    keywords: dict[str, str]
    """In capitals. Bytes that are not UTF-8 are escaped, so that they can be written again."""
    events: np.ndarray = field(init=False)
    """As they are stored."""

    def number(self, key: str) -> int:
        return int(self.keywords.get(key, "").strip() or 0)

    def each(self, key: str) -> list[str]:
        """For each channel n, the value of $Pn and this key."""
        numbers = range(1, self.number("$PAR") + 1)
        values = (self.keywords.get(f"$P{number}{key}", "").strip() for number in numbers)
        return [value.encode(errors="surrogateescape").decode(errors="replace") for value in values]

    def kinds(self) -> list[str | None]:
        """NumPy's letter for each channel's type of number, if it has one."""
        letters = [own or self.keywords["$DATATYPE"] for own in self.each("DATATYPE")]
        return [_KINDS.get(letter.strip().upper()) for letter in letters]

    @cached_property
    def amplifiers(self) -> dict[int, tuple[float, float]]:
        """The decades and the lowest value of each logarithmic channel.

        Only integers can be such. Programs that save them as floats may leave $PnE as it was.
        """
        found = {}
        for at, (text, kind) in enumerate(zip(self.each("E"), self.kinds(), strict=True)):
            if not text or kind != "u":
                continue
            decades, *lowest = map(float, text.split(","))
            if decades:
                found[at] = (decades, lowest[0] or 1)
        return found

    def linear(self) -> np.ndarray:
        """The events without their amplifiers and gains, and with the time in seconds."""
        values = self.events.astype(float)
        ranges = self.each("R")
        for at, (decades, lowest) in self.amplifiers.items():
            values[:, at] = lowest * 10 ** (decades * values[:, at] / float(ranges[at]))
        is_time = np.char.lower(self.each("N")) == "time"
        values[:, is_time] *= float(self.keywords.get("$TIMESTEP", "").strip() or 1)
        gains = [float(gain or 1) or 1 for gain in self.each("G")]  # none or 0 means 1
        has_gain = ~is_time
        has_gain[list(self.amplifiers)] = False  # a gain is of a linear amplifier
        values /= np.where(has_gain, gains, 1)
        return values


def open_fcs(path: Path, number: int | None, report: ReadingNotes) -> tuple[DataSet, list[DataSet]]:
    """One data set with its events, and all sets that hold the same ones."""
    data, same_events = open_keywords(path, number, report)
    data.events = read_events(path, data, report)
    return data, same_events


def open_keywords(
    path: Path, number: int | None, report: ReadingNotes
) -> tuple[DataSet, list[DataSet]]:
    """`open_fcs` without the events."""
    sets = [_data_set(path, 0)]
    while (step := sets[-1].number("$NEXTDATA")) > 0:
        sets.append(_data_set(path, sets[-1].offset + step))
    twice = _holds_events_twice(sets)
    if not number and twice:
        number = _better_copy(coarse=sets[0], full=sets[1])
    elif not number and len(sets) == 1:
        number = 1
    if number is None or not 1 <= number <= len(sets):
        raise InputError(f"It holds {len(sets)} data set(s). Choose one with `data_set`, from 1.")
    if len(sets) > 1:
        report.decisions.append(f"Data set {number} of {len(sets)} is read (see `data_set`)")
    data = sets[number - 1]
    return data, sets if twice else [data]


def _holds_events_twice(sets: list[DataSet]) -> bool:
    """Beckman Coulter stores them coarse and compensated as FCS 2, and then in full as FCS 3."""
    versions = [data.header[:4] for data in sets]
    return versions == [b"FCS2", b"FCS3"] and sets[0].number("$TOT") == sets[1].number("$TOT")


def _better_copy(coarse: DataSet, full: DataSet) -> int:
    """The number of the full one, unless it lacks the matrix to compensate it as the other was."""
    subtracted = (value for key, value in coarse.keywords.items() if key.startswith("$DFC"))
    was_compensated = any(map(float, subtracted))
    lacks_matrix = full.keywords.keys().isdisjoint(MATRICES)
    return 1 if was_compensated and lacks_matrix else 2


def _data_set(path: Path, offset: int) -> DataSet:
    header = np.fromfile(path, np.uint8, _HEADER_BYTES, offset=offset).tobytes()
    if not header.startswith(b"FCS"):
        raise ValueError("it does not begin with FCS")
    keywords = _keywords(path, offset, int(header[_TEXT_FIRST]), int(header[_TEXT_LAST]))
    data = DataSet(offset, header, keywords)
    # Makers keep other things in the supplement too, such as XML and zip archives.
    supplement = _keywords(path, offset, data.number("$BEGINSTEXT"), data.number("$ENDSTEXT"))
    matrices = {key: supplement[key] for key in MATRICES if key in supplement}
    data.keywords = matrices | keywords
    return data


def _keywords(path: Path, offset: int, first: int, last: int) -> dict[str, str]:
    """The segment's first byte parts keywords and values. Inside a value it is doubled."""
    size = max(last + 1 - first, 1)
    text = np.fromfile(path, np.uint8, size, offset=offset + first).tobytes() or b"|"
    delimiter = text[:1]
    key_and_value = b"([^%(d)b]+)%(d)b?((?:[^%(d)b]|%(d)b{2})*)" % {b"d": re.escape(delimiter)}

    def decoded(word: bytes) -> str:
        return word.replace(2 * delimiter, delimiter).decode(errors="surrogateescape")

    pairs = re.findall(key_and_value, text[1:])
    return {decoded(key).strip().upper(): decoded(value) for key, value in pairs if value}


def read_events(
    path: Path, data: DataSet, report: ReadingNotes, at_most: int | None = None
) -> np.ndarray:
    """As they are stored. `at_most` takes so many, spread evenly over the file."""
    n_stated = data.number("$TOT")
    order, widths = _layout(data)
    first, count = _find_events(data, sum(widths))
    start = data.offset + first
    n_bytes = count * sum(widths)
    if start + n_bytes > path.stat().st_size:
        raise ValueError("its end is missing")
    if at_most:
        stored = np.asarray(np.memmap(path, np.uint8, "r"))[start : start + n_bytes]
    else:
        stored = np.fromfile(path, np.uint8, n_bytes, offset=start)
    rows = stored.reshape(count, sum(widths))

    if count != n_stated:
        if not rows[n_stated:].any():  # zeros only pad it
            rows = rows[:n_stated]
        report.decisions.append(
            f"It states {n_stated:,} events; the {len(rows):,} that it holds are read"
        )
    if at_most:
        rows = spread_evenly(rows, at_most).copy()

    records = _records(rows, order, widths, data.kinds())
    record = records.dtype
    names = record.names or ()
    for name, top in zip(names, data.each("R"), strict=True):
        if record[name].kind == "u" and float(top) > 1:  # bits above the range are flags
            bits_of_range = (int(float(top)) - 1).bit_length()
            records[name] &= min(2**bits_of_range - 1, np.iinfo(record[name]).max)
    dtype = np.result_type("f4", *(record[name] for name in names))
    return structured_to_unstructured(records, dtype)


def spread_evenly(rows: np.ndarray, at_most: int) -> np.ndarray:
    return rows[:: len(rows) // at_most + 1]


def _layout(data: DataSet) -> tuple[str, list[int]]:
    """The byte order, and the bytes that each channel takes of an event."""
    bits = data.each("B")
    order = _BYTE_ORDERS.get(data.keywords["$BYTEORD"].replace(" ", ""))
    channels = zip(data.kinds(), bits, strict=True)
    are_numbers = all(kind and size in _BITS[kind] for kind, size in channels)
    is_list = data.keywords.get("$MODE", "L").strip().upper() == "L"
    if not is_list or order is None or not are_numbers:
        raise ValueError("its events are no list of numbers of whole bytes in a usual byte order")
    return order, [int(size) // 8 for size in bits]


def _records(
    rows: np.ndarray, order: str, widths: list[int], kinds: list[str | None]
) -> np.ndarray:
    """The events' bytes, with a field for each channel.

    NumPy has no integers of 3, 5, 6 or 7 bytes, so those get leading zeros.
    """
    full_widths = [1 << (width - 1).bit_length() for width in widths]
    places_of_zeros = []
    for end, width, full in zip(accumulate(widths), widths, full_widths, strict=True):
        most_significant_side = end if order == "<" else end - width
        places_of_zeros += [most_significant_side] * (full - width)
    if places_of_zeros:
        rows = np.insert(rows, places_of_zeros, 0, axis=1)
    fields = [("", f"{order}{kind}{full}") for kind, full in zip(kinds, full_widths, strict=True)]
    return rows.reshape(-1).view(np.dtype(fields))


def _find_events(data: DataSet, event_bytes: int) -> tuple[int, int]:
    """Their first byte and their number. Both the header and the keywords say where they lie."""
    by_header = [int(data.header[place].strip() or 0) for place in (_DATA_FIRST, _DATA_LAST)]
    by_keywords = [data.number("$BEGINDATA"), data.number("$ENDDATA")]
    whole = set()
    for first, last in (by_header, by_keywords):
        if first:
            count, spare_bytes = divmod(last + 1 - first, event_bytes)
            if spare_bytes < 2:  # the end is often one byte too far
                whole.add((first, count))
    as_stated = {(first, count) for first, count in whole if count == data.number("$TOT")}
    fitting = as_stated or whole
    if len(fitting) != 1:
        raise ValueError("its header and its keywords disagree on where the events lie")
    return fitting.pop()
