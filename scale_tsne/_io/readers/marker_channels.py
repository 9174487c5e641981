"""Which of a cytometer's channels measure a marker."""

import re
from collections.abc import Sequence
from itertools import compress

from scale_tsne._study.features.channels import is_mass_cytometry, technical_channels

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
    return any(_FORWARD_SCATTER.fullmatch(words(name)) for name in names)


def detector_of(channel: str) -> str:
    """One spelling for a channel, compensated or not."""
    return re.sub(r"[\W_]", "", COMPENSATED.sub("", channel)).casefold()


def second_readings(channels: Sequence[str]) -> list[bool]:
    """Widths, and channels whose detector is also there as an area, or compensated."""
    pulses = [split_pulse(channel) for channel in channels]
    with_area = {detector for detector, part in pulses if part == "area"}
    marked = filter(COMPENSATED.match, channels)
    also_compensated = {COMPENSATED.sub("", channel).rstrip(">") for channel in marked}
    is_second = []
    for channel, (detector, part) in zip(channels, pulses, strict=True):
        beside_its_area = part in ("height", "time") and detector in with_area
        is_second.append(part == "width" or beside_its_area or channel in also_compensated)
    return is_second


def marker_channels(channels: Sequence[str], labels: Sequence[str]) -> list[bool]:
    """`labels` are the names that the user gave the channels, or else the channels' own."""
    is_second = second_readings(channels)
    is_technical = technical_channels(channels, labels)
    possible = []
    for at, names in enumerate(zip(channels, labels, strict=True)):
        ruled_out = is_second[at] or is_technical[at] or any(map(_is_of_the_instrument, names))
        possible.append(not ruled_out)

    is_detector = [_names_a_detector(channel) for channel in channels]
    n_possible_detectors = sum(compress(is_detector, possible))
    if 2 * sum(is_detector) <= len(channels) or n_possible_detectors < 2:
        return possible
    # Where detectors are named as such, another channel without a label was computed: sort flags,
    # image features, scores.
    return [
        possible[at] and (is_detector[at] or channel != labels[at])
        for at, channel in enumerate(channels)
    ]


def _is_of_the_instrument(name: str) -> bool:
    return bool(_SCATTER.search(name) or _INSTRUMENT.fullmatch(words(name)))


def _names_a_detector(channel: str) -> bool:
    _, part = split_pulse(channel)
    return bool(part or _MASS.search(channel))
