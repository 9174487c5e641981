"""The keywords and events in an FCS file. flowio misreads FCS 3.2's types, and loses keywords after an empty one."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from scale_tsne._errors import InputError

from .notes import Report

MATRICES = ("$SPILLOVER", "SPILLOVER", "$SPILL", "SPILL", "$COMP", "COMP")  # the keywords for spillover, best first
_BYTE_ORDERS = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">"}
_KINDS = {"I": "u", "F": "f", "D": "f"}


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
        values = (self.keywords.get(f"$P{at + 1}{key}", "").strip() for at in range(self.number("$PAR")))
        return [value.encode(errors="surrogateescape").decode(errors="replace") for value in values]

    @cached_property
    def amplifiers(self) -> dict[int, tuple[float, float]]:
        """The decades and the lowest value of each logarithmic channel."""
        pairs = {at: [*map(float, text.split(","))] for at, text in enumerate(self.each("E")) if text}
        return {at: (pair[0], pair[1] or 1) for at, pair in pairs.items() if pair[0]}

    def linear(self) -> np.ndarray:
        """The events without their amplifiers and gains, and with the time in seconds."""
        values, ranges = self.events.astype(float), self.each("R")
        for at, (decades, lowest) in self.amplifiers.items():
            values[:, at] = lowest * 10 ** (decades * values[:, at] / float(ranges[at]))
        times = np.char.lower(self.each("N")) == "time"
        values[:, times] *= float(self.keywords.get("$TIMESTEP", "").strip() or 1)
        return np.divide(values, np.where(times, 1, [float(gain or 1) or 1 for gain in self.each("G")]), out=values)


def open_fcs(path: Path, number: int | None, report: Report) -> tuple[DataSet, list[DataSet]]:
    """One data set with its events, and all sets that hold the same ones."""
    sets = [_data_set(path, 0)]
    while (step := sets[-1].number("$NEXTDATA")) > 0:
        sets.append(_data_set(path, sets[-1].offset + step))
    # Beckman Coulter stores the same events twice: coarse and compensated as FCS 2, and then in full as FCS 3.
    twice = [data.header[:4] for data in sets] == [b"FCS2", b"FCS3"] and len({s.number("$TOT") for s in sets}) == 1
    if twice and not number:
        subtracted = any(float(value) for key, value in sets[0].keywords.items() if key.startswith("$DFC"))
        number = 1 if subtracted and sets[1].keywords.keys().isdisjoint(MATRICES) else 2
    if not 0 < (number := number or int(len(sets) == 1)) <= len(sets):
        raise InputError(f"It holds {len(sets)} data set(s). Choose one with `data_set`, from 1.")
    if len(sets) > 1:
        report.decisions.append(f"Data set {number} of {len(sets)} is read (see `data_set`)")
    data = sets[number - 1]
    data.events = _events(path, data, report)
    return data, sets if twice else [data]


def _data_set(path: Path, offset: int) -> DataSet:
    if not (header := np.fromfile(path, np.uint8, 58, offset=offset).tobytes()).startswith(b"FCS"):
        raise ValueError("it does not begin with FCS")
    data = DataSet(offset, header, _keywords(path, offset, int(header[10:18]), int(header[18:26])))
    # Makers keep other things in the supplement too, such as XML and zip archives.
    supplement = _keywords(path, offset, data.number("$BEGINSTEXT"), data.number("$ENDSTEXT"))
    data.keywords = {key: supplement[key] for key in MATRICES if key in supplement} | data.keywords
    return data


def _keywords(path: Path, offset: int, first: int, last: int) -> dict[str, str]:
    """The segment's first byte parts keywords and values. Inside a value it is doubled."""
    text = np.fromfile(path, np.uint8, max(last + 1 - first, 1), offset=offset + first).tobytes() or b"|"
    mark = text[:1]
    pairs = re.findall(b"([^%(m)b]+)%(m)b?((?:[^%(m)b]|%(m)b{2})*)" % {b"m": re.escape(mark)}, text[1:])
    words = [[word.replace(2 * mark, mark).decode(errors="surrogateescape") for word in pair] for pair in pairs]
    return {key.strip().upper(): value for key, value in words if value}


def _events(path: Path, data: DataSet, report: Report) -> np.ndarray:
    text, bits, stated = data.keywords, data.each("B"), data.number("$TOT")
    order = _BYTE_ORDERS.get(text["$BYTEORD"].replace(" ", ""))
    kinds = [_KINDS.get((kind or text["$DATATYPE"]).strip().upper()) for kind in data.each("DATATYPE")]
    if text.get("$MODE", "L").strip().upper() != "L" or None in (order, *kinds) or {*bits} - {"8", "16", "32", "64"}:
        raise ValueError("its events are no list of numbers with 8, 16, 32 or 64 bits in a usual byte order")
    record = np.dtype([("", f"{order}{kind}{int(size) // 8}") for kind, size in zip(kinds, bits, strict=True)])
    first, count = _find_events(data, record.itemsize)
    if data.offset + first + count * record.itemsize > path.stat().st_size:
        raise ValueError("its end is missing")
    records = np.fromfile(path, record, count, offset=data.offset + first)
    for name, kind, top in zip(record.names or (), kinds, data.each("R"), strict=True):
        if kind == "u" and float(top) > 1:  # bits above the range are flags
            records[name] &= min(2 ** (int(float(top)) - 1).bit_length() - 1, np.iinfo(record[name]).max)
    events = structured_to_unstructured(records, np.result_type("f4", *(record[at] for at in range(len(bits)))))
    if count != stated:
        events = events if events[stated:].any() else events[:stated]  # zeros only pad it
        report.decisions.append(f"It states {stated:,} events; the {len(events):,} that it holds are read")
    return events


def _find_events(data: DataSet, width: int) -> tuple[int, int]:
    """Their first byte and their number. A file says twice where they lie, and the end is often one byte too far."""
    spans = [[int(data.header[at : at + 8].strip() or 0) for at in (26, 34)]]
    spans.append([data.number("$BEGINDATA"), data.number("$ENDDATA")])
    whole = {(first, (last + 1 - first) // width) for first, last in spans if first and (last + 1 - first) % width < 2}
    fitting = {span for span in whole if span[1] == data.number("$TOT")} or whole
    if len(fitting) != 1:
        raise ValueError("its header and its keywords disagree on where the events lie")
    return fitting.pop()
