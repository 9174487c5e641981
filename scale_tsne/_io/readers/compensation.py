"""Whether tubes still hold the spillover that their matrix describes.

An instrument stores its events uncompensated. Programs such as flowCore may compensate them and
keep the matrix, with nothing in the keywords to say so.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .fcs_segments import DataSet
from .marker_channels import detector_of
from .notes import listed
from .spillover import Spillover

State = Literal["raw", "compensated", "transformed"]
# "either": the spill may be there, under the detector's own marker.
_Sign = Literal[State, "either", "too dim"]

EVENTS_LOOKED_AT = 20_000
_LARGEST_TRANSFORMED = 20  # raw intensities reach far higher
_TAIL = 0.05  # the share of the events that count as a channel's brightest or dimmest
_FEWEST_IN_TAIL = 20
_DIGITS = 4  # of a matrix, which programs round differently

_OF_AN_INSTRUMENT = ("$CYT", "$CYTSN", "$BTIM", "CREATOR")
_OF_FLOWCORE = ("FCSVERSION", "TRANSFORMATION", "FLOWCORE_")
_CHOOSE = (
    "Pass `compensate=True` if the values are as the instrument stored them, "
    "or `compensate=False` if they were compensated."
)


@dataclass(frozen=True)
class Evidence:
    """What one tube tells."""

    path: Path
    batch: Hashable
    """Equal for tubes with one matrix that came the same way, and so were treated alike."""
    shown: _Sign
    """By its values."""
    presumed_raw: bool
    """Whether it may be taken as the standard has it, if no values of its batch tell."""


def was_rewritten(keywords: dict[str, str]) -> bool:
    """Whether a program that may have changed the events has left its mark."""
    is_modified = keywords.get("$ORIGINALITY", "").strip().lower() == "datamodified"
    return is_modified or any(key.startswith(_OF_FLOWCORE) for key in keywords)


def gather_evidence(
    path: Path, data: DataSet, events: np.ndarray, spillover: Spillover, options: ReadOptions
) -> Evidence:
    """`events` are a sample of the tube's, on the linear scale."""
    values = events[:, spillover.channels]
    values = values[np.isfinite(values).all(axis=1)]
    shown: _Sign
    if not options.cofactor and np.abs(values).max(initial=0) < _LARGEST_TRANSFORMED:
        shown = "transformed"
    else:
        shown = _shown_by(values, spillover)
    rewritten = was_rewritten(data.keywords)
    names_instrument = any(key in data.keywords for key in _OF_AN_INSTRUMENT)
    presumed_raw = not rewritten and (names_instrument or shown == "either")
    return Evidence(path, (_matrix_key(data, spillover), rewritten), shown, presumed_raw)


def _matrix_key(data: DataSet, spillover: Spillover) -> Hashable:
    """The same for any order of the channels."""
    names = data.each("N")
    detectors = np.array([detector_of(names[at]) for at in spillover.channels])
    order = np.argsort(detectors)
    numbers = spillover.matrix[np.ix_(order, order)].round(_DIGITS)
    return tuple(detectors[order]), tuple(numbers.ravel())


def _shown_by(values: np.ndarray, spillover: Spillover) -> _Sign:
    spills = values - spillover.taken_out_of(values)
    votes = Counter(map(_shown_in_detector, values.T, spills.T))
    # A marker on the same cells can pass for spillover, whereas only a wrong matrix can hide it.
    against_raw = 3 * votes["compensated"]
    if against_raw > votes["raw"] + votes["either"]:
        return "compensated"
    if votes["raw"] > against_raw:
        return "raw"
    return "either" if votes["raw"] + votes["either"] else "too dim"


def _shown_in_detector(values: np.ndarray, spills: np.ndarray) -> _Sign:
    """A raw event holds at least its spill, which is what compensation would take out of it."""
    on_scale = values > values.min(initial=np.inf)
    values = values[on_scale]
    spills = spills[on_scale]
    n_tail = max(math.ceil(_TAIL * len(values)), min(_FEWEST_IN_TAIL, len(values) // 3))
    if not n_tail:
        return "too dim"
    order = np.argsort(spills, kind="stable")
    noise = max(-np.median(spills[order[:n_tail]]), 0)  # nothing else makes a spill negative
    most = order[-n_tail:]
    seen = values[most]
    expected = spills[most] - noise
    background = np.quantile(values, _TAIL)
    if np.median(expected) <= max(noise, background):
        return "too dim"

    # Where the spill is bright, a part of the events proves its absence. Else it takes most.
    surely_without = (expected > 2 * abs(background)) & (seen < expected / 4)
    share_without = np.mean(seen < expected / 2)
    chance = 1.5 / math.sqrt(n_tail)  # three standard errors of a share
    if surely_without.mean() > 1 / 3 or share_without > max(2 / 3, 1 / 2 + chance):
        return "compensated"
    if share_without > 1 / 3:
        return "too dim"
    holds_little_else = np.median(seen / spills[most]) < 3 / 2
    return "raw" if holds_little_else and background < np.median(expected) / 2 else "either"


def decide(tubes: Sequence[Evidence]) -> list[State]:
    """The state of each tube, which is that of its batch."""
    batches = defaultdict(list)
    for tube in tubes:
        if tube.shown != "transformed":
            batches[tube.batch].append(tube)
    states = {batch: _state_of_batch(members) for batch, members in batches.items()}
    return ["transformed" if tube.shown == "transformed" else states[tube.batch] for tube in tubes]


def why_left_alone(state: State) -> str:
    return f"The values are already {state}, so no spillover is taken out (see `compensate`)"


def _state_of_batch(tubes: Sequence[Evidence]) -> State:
    raw = [tube for tube in tubes if tube.shown == "raw"]
    compensated = [tube for tube in tubes if tube.shown == "compensated"]
    if raw and compensated:
        raise InputError(
            f"Of tubes with one spillover matrix, some seem compensated ({_paths(compensated)}) "
            f"and some do not ({_paths(raw)}). {_CHOOSE} For a true mix, export them alike."
        )
    if compensated:
        return "compensated"
    if raw or any(tube.presumed_raw for tube in tubes):
        return "raw"
    raise InputError(
        f"The values in {_paths(tubes)} do not show whether the spillover matrix was applied, "
        f"and the keywords are not as an instrument leaves them. {_CHOOSE}"
    )


def _paths(tubes: Sequence[Evidence]) -> str:
    return listed(sorted(str(tube.path) for tube in tubes), 3)
