"""Which of a cytometer's channels measure a marker."""

import re
from collections.abc import Sequence

from scale_tsne._study.features.channels import is_mass_cytometry, technical_channels

from .roles import words

_SCATTER = re.compile(r"(?<![a-z])(uv|yg|[vbyr])?[fsb]sc[ahw]?(?![a-z])|^[fs]s(?![a-z\d])|scatter|light ?loss", re.I)
_INSTRUMENT = re.compile(
    r"(.* )?time( ?stamp| .*)?|hdr .*|t[lm]sw|(event|cell) ?(length|count|info)|center|offset|width|residual"
    r"|amplitude|bc separation dist|mahalanobis dist"
)
_PULSE = re.compile(r"(.+?)[-_. ](a|h|w|t|area|height|width|int|peak|tof)([ _]?(?:lin|log))?", re.I)
_PART = {"a": "area", "int": "area", "h": "height", "peak": "height", "w": "width", "tof": "width", "t": "time"}
_MASS = re.compile(r"\d{2}\W?D[id]")
COMPENSATED = re.compile(r"^(FJ)?Comp[-_.]|^<(?=.*>$)", re.I)  # as FlowJo marks a channel


def split_pulse(channel: str) -> tuple[str, str | None]:
    """The detector, and what the channel records of its pulse: area, height, width or time."""
    found = _PULSE.fullmatch(channel.strip())
    return (found[1], _PART.get(found[2].lower(), found[2].lower())) if found else (channel, None)


def from_a_cytometer(names: Sequence[str]) -> bool:
    """Whether a table's columns are channels. Among genes, HLA-H is not the height of HLA-A."""
    scatter = re.compile(r"(fsc|fs)( [ahw]| (area|int|lin).*)|fsc")
    return is_mass_cytometry(names) or any(scatter.fullmatch(words(name)) for name in names)


def detector_of(channel: str) -> str:
    """One spelling for a channel, compensated or not."""
    return re.sub(r"[\W_]", "", COMPENSATED.sub("", channel)).casefold()


def second_readings(channels: Sequence[str]) -> list[bool]:
    """Widths, and channels whose detector is also there as an area, or compensated."""
    pulses = [split_pulse(channel) for channel in channels]
    with_area = {detector for detector, part in pulses if part == "area"}
    compensated = {COMPENSATED.sub("", channel).rstrip(">") for channel in channels if COMPENSATED.match(channel)}
    return [
        part == "width" or (part in ("height", "time") and detector in with_area) or channel in compensated
        for channel, (detector, part) in zip(channels, pulses, strict=True)
    ]


def marker_channels(channels: Sequence[str], labels: Sequence[str]) -> list[bool]:
    """`labels` are the names that the user gave the channels, or else the channels' own."""
    pairs = list(zip(channels, labels, strict=True))
    possible = [
        not (again or technical or any(_SCATTER.search(name) or _INSTRUMENT.fullmatch(words(name)) for name in pair))
        for pair, again, technical in zip(
            pairs, second_readings(channels), technical_channels(channels, labels), strict=True
        )
    ]
    detectors = [bool(split_pulse(channel)[1] or _MASS.search(channel)) for channel in channels]
    if 2 * sum(detectors) <= len(channels) or sum(map(min, detectors, possible)) < 2:
        return possible
    # Where detectors are named as such, an unlabelled other channel was computed: sort flags, image features, scores.
    return [
        may and (detector or channel != label)
        for may, detector, (channel, label) in zip(possible, detectors, pairs, strict=True)
    ]
