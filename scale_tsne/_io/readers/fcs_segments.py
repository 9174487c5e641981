"""The keywords and events in an FCS file.

flowio misreads FCS 3.2's types, and loses keywords after an empty one.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from scale_tsne._errors import InputError

from .notes import ReadingNotes

# The keywords for spillover, best first.
MATRICES = ("$SPILLOVER", "SPILLOVER", "$SPILL", "SPILL", "$COMP", "COMP")
_BYTE_ORDERS = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">"}
_KINDS = {"I": "u", "F": "f", "D": "f"}
_BITS = {"8", "16", "32", "64"}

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

    @cached_property
    def amplifiers(self) -> dict[int, tuple[float, float]]:
        """The decades and the lowest value of each logarithmic channel."""
        found = {}
        for at, text in enumerate(self.each("E")):
            if not text:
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
        values /= np.where(is_time, 1, gains)
        return values


def open_fcs(path: Path, number: int | None, report: ReadingNotes) -> tuple[DataSet, list[DataSet]]:
    """One data set with its events, and all sets that hold the same ones."""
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
    data.events = _events(path, data, report)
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


def _events(path: Path, data: DataSet, report: ReadingNotes) -> np.ndarray:
    n_stated = data.number("$TOT")
    record = _record_type(data)
    first, count = _find_events(data, record.itemsize)
    start = data.offset + first
    if start + count * record.itemsize > path.stat().st_size:
        raise ValueError("its end is missing")
    records = np.fromfile(path, record, count, offset=start)

    names = record.names or ()
    for name, top in zip(names, data.each("R"), strict=True):
        if record[name].kind == "u" and float(top) > 1:  # bits above the range are flags
            bits_of_range = (int(float(top)) - 1).bit_length()
            records[name] &= min(2**bits_of_range - 1, np.iinfo(record[name]).max)
    dtype = np.result_type("f4", *(record[name] for name in names))
    events = structured_to_unstructured(records, dtype)

    if count != n_stated:
        if not events[n_stated:].any():  # zeros only pad it
            events = events[:n_stated]
        report.decisions.append(
            f"It states {n_stated:,} events; the {len(events):,} that it holds are read"
        )
    return events


def _record_type(data: DataSet) -> np.dtype:
    """Of one event, with a field for each channel."""
    keywords = data.keywords
    bits = data.each("B")
    order = _BYTE_ORDERS.get(keywords["$BYTEORD"].replace(" ", ""))
    letters = [own or keywords["$DATATYPE"] for own in data.each("DATATYPE")]
    kinds = [_KINDS.get(letter.strip().upper()) for letter in letters]
    is_list = keywords.get("$MODE", "L").strip().upper() == "L"
    if not is_list or order is None or None in kinds or not _BITS.issuperset(bits):
        raise ValueError(
            "its events are no list of numbers with 8, 16, 32 or 64 bits in a usual byte order"
        )
    fields = [f"{order}{kind}{int(size) // 8}" for kind, size in zip(kinds, bits, strict=True)]
    return np.dtype([("", each) for each in fields])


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
