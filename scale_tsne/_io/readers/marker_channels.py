"""Which of a cytometer's channels measure a marker."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Self

from scale_tsne._study.features.channels import (
    is_mass_cytometry,
    technical_channels,
    viability_and_barcodes,
)

from .roles import words

_SCATTER = re.compile(
    r"(?<![a-z])(uv|yg|[vbyr])?[fsb]sc[ahw]?(?![a-z])|^[fs]s(?![a-z\d])|scatter|light ?loss", re.I
)
_FORWARD_SCATTER = re.compile(r"(fsc|fs)( [ahw]| (area|int|lin).*)|fsc")
_INSTRUMENT = re.compile(
    r"(.* )?time( ?stamp| .*)?|hdr .*|t[lm]sw|(event|cell) ?(length|count|info)"
    r"|center|offset|width|residual|amplitude|bc separation dist|mahalanobis dist"
)
_PULSE = re.compile(
    r"(?P<detector>.+?)[-_. ](?P<part>a|h|w|t|area|height|width|int|peak|tof)([ _]?(?:lin|log))?",
    re.I,
)
_PART = {
    "a": "area",
    "int": "area",
    "h": "height",
    "peak": "height",
    "w": "width",
    "tof": "width",
    "t": "time",
}
_MASS = re.compile(r"\d{2}\W?D[id]")
COMPENSATED = re.compile(r"^(FJ)?Comp[-_.]|^<(?=.*>$)", re.I)  # as FlowJo marks a channel
_BEFORE_LABEL = re.compile(r" ?::[ ]?|\.{4}")  # in FlowJo's "PE-A :: CD4", or R's "PE.A....CD4"

# How spectral cytometers name their detectors.
_BANKS = (
    re.compile(r"(Img)?(UV|V|B|YG|Y|G|R|IR)\d\d?([ .]*\(?\d{3}(nm)?[).]?)?"),  # V7, UV1 (375)
    re.compile(r"X?\d{3}(nm)?[-_. ]?CH\d\d?", re.I),  # Sony's 405CH12
    re.compile(r"(UV|V|B|YG|R)[3-8]\d\d"),  # the FACSymphony's V710
)
_SMALLEST_BANK = 8  # V450 and V500 are also dyes
# Detectors are named after these dyes, whatever is measured in them.
_USUAL_DETECTOR = re.compile(r"dapi|pi|7.?aad|propidium.iodide", re.I)


def split_pulse(channel: str) -> tuple[str, str | None]:
    """The detector, and what the channel records of its pulse: area, height, width or time."""
    found = _PULSE.fullmatch(channel.strip())
    if not found:
        return channel, None
    part = found["part"].lower()
    return found["detector"], _PART.get(part, part)


def from_a_cytometer(names: Sequence[str]) -> bool:
    """Whether a table's columns are channels. Among genes, HLA-H is not the height of HLA-A."""
    if is_mass_cytometry(names):
        return True
    return any(_FORWARD_SCATTER.fullmatch(words(name)) or _is_of_flowjo(name) for name in names)


def _is_of_flowjo(title: str) -> bool:
    channel, *label = _BEFORE_LABEL.split(title, maxsplit=1)
    return bool(label or COMPENSATED.match(channel)) and names_a_detector(channel)


def detector_of(channel: str) -> str:
    """One spelling for a channel, compensated or not."""
    return re.sub(r"[\W_]", "", COMPENSATED.sub("", channel)).casefold()


def are_raw_detectors(channels: Sequence[str]) -> list[bool]:
    """Which channels are named as the many detectors of a spectral cytometer."""
    detectors = [split_pulse(channel)[0] for channel in channels]
    for naming in _BANKS:
        bank = set(filter(naming.fullmatch, detectors))
        if len(bank) >= _SMALLEST_BANK:
            return [detector in bank for detector in detectors]
    return [False] * len(channels)


@dataclass(frozen=True)
class Panel:
    """The channels of one file. Each property has a flag for each of them."""

    channels: Sequence[str]
    labels: Sequence[str]
    """The names that the user gave the channels, or else the channels' own."""
    logarithmic: Collection[int] = ()
    """The positions of those that were measured with a logarithmic amplifier."""

    @classmethod
    def from_titles(cls, titles: Sequence[str]) -> Self:
        """Of a table's columns."""
        parts = [_BEFORE_LABEL.split(title, maxsplit=1) for title in titles]
        return cls([part[0] for part in parts], [part[-1] or part[0] for part in parts])

    @cached_property
    def is_labelled(self) -> list[bool]:
        """With more than the detector's name again, as FL2-Height is for FL2-H."""
        names = zip(self.channels, self.labels, strict=True)
        return [_bare_name(channel) != _bare_name(label) for channel, label in names]

    @cached_property
    def is_second(self) -> list[bool]:
        """Widths, and channels whose detector is also there in a better reading, or compensated."""
        pulses = [split_pulse(channel) for channel in self.channels]
        marked = filter(COMPENSATED.match, self.channels)
        also_compensated = {COMPENSATED.sub("", channel).rstrip(">") for channel in marked}
        best = self._best_readings(pulses)
        is_second = []
        for channel, (detector, part) in zip(self.channels, pulses, strict=True):
            beside_a_better = part is not None and best.get(detector, part) != part
            is_second.append(part == "width" or beside_a_better or channel in also_compensated)
        return is_second

    def _best_readings(self, pulses: list[tuple[str, str | None]]) -> dict[str, str]:
        """For each detector, "area" or "height".

        An analogue cytometer measures stains as logarithmic heights, and its one linear area serves
        to find doublets.
        """
        ranked = []
        for at, (detector, part) in enumerate(pulses):
            if part in ("area", "height"):
                rank = (self.is_labelled[at], at in self.logarithmic, part == "area")
                ranked.append((rank, detector, part))
        return {detector: part for _, detector, part in sorted(ranked)}

    @cached_property
    def is_stain(self) -> list[bool]:
        """The main reading of each dye or antibody, for whatever it serves."""
        is_technical = technical_channels(self.channels, self.labels)
        possible = []
        for at, names in enumerate(zip(self.channels, self.labels, strict=True)):
            of_the_instrument = any(map(_is_of_the_instrument, names))
            possible.append(not (self.is_second[at] or is_technical[at] or of_the_instrument))
        return self._without_raw_detectors(self._without_computed(possible))

    def _without_computed(self, possible: list[bool]) -> list[bool]:
        """Where detectors are named as such, another channel without a label was computed.

        Such are sort flags, image features and scores.
        """
        is_detector = [names_a_detector(channel) for channel in self.channels]
        n_possible_detectors = sum(compress(is_detector, possible))
        if 2 * sum(is_detector) <= len(self.channels) or n_possible_detectors < 2:
            return possible
        return [
            possible[at] and (is_detector[at] or channel != self.labels[at])
            for at, channel in enumerate(self.channels)
        ]

    def _without_raw_detectors(self, possible: list[bool]) -> list[bool]:
        """Those of a spectral cytometer, if the dyes that were unmixed from them are there too."""
        in_bank = are_raw_detectors(self.channels)
        if all(compress(in_bank, possible)):
            return possible
        is_raw = [found and not self.is_labelled[at] for at, found in enumerate(in_bank)]
        if sum(compress(is_raw, possible)) < _SMALLEST_BANK:  # spare ones of an ordinary cytometer
            return possible
        return [found and not raw for found, raw in zip(possible, is_raw, strict=True)]

    @cached_property
    def is_marker(self) -> list[bool]:
        """The stains other than viability and barcodes, unless there are no others."""
        stains = [at for at, found in enumerate(self.is_stain) if found]
        has_labels = any(compress(self.is_labelled, self.is_stain))
        names = [_stain_name(self.labels[at], has_labels) for at in stains]
        technical = set(compress(stains, viability_and_barcodes(names)))
        if len(technical) == len(stains):
            return self.is_stain
        return [found and at not in technical for at, found in enumerate(self.is_stain)]


def _stain_name(label: str, panel_has_labels: bool) -> str:
    """Empty if nothing tells what the detector measured."""
    name, part = split_pulse(COMPENSATED.sub("", label).rstrip(">"))
    may_be_any_dye = part and not panel_has_labels and _USUAL_DETECTOR.fullmatch(name)
    return "" if may_be_any_dye else name


def _bare_name(channel: str) -> str:
    return detector_of(split_pulse(channel.rstrip(">"))[0])


def _is_of_the_instrument(name: str) -> bool:
    return bool(_SCATTER.search(name) or _INSTRUMENT.fullmatch(words(name)))


def names_a_detector(channel: str) -> bool:
    _, part = split_pulse(channel)
    return bool(part or _MASS.search(channel))
