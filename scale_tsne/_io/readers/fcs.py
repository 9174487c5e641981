"""The markers of an FCS file as features, and its other channels in obs."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .binary import values_as_float32
from .columns import (
    add_columns,
    choose_features,
    left_out_markers,
    other_columns,
    table_as_anndata,
)
from .compensation import EVENTS_LOOKED_AT, Evidence, decide, gather_evidence, why_left_alone
from .doubts import check_marks
from .event_checksums import event_columns
from .fcs_segments import MATRICES, DataSet, open_fcs, open_keywords, read_events, spread_evenly
from .marker_channels import Panel, split_pulse
from .notes import ReadingNotes
from .roles import FIRST_ROWS, descriptions, is_bookkeeping
from .spillover import Spillover, find_spillover

# The keywords under which our own FCS output lists what it added, and what it made linear.
ADDED_CHANNELS = "SCALE_TSNE_CHANNELS"
LINEARIZED_CHANNELS = "SCALE_TSNE_LINEARIZED"
# Among FCS 3.2's types of channel, which Cytek uses too.
_NO_MARKER = re.compile(r"scatter|time|volume|classification|index", re.I)
_RAW = re.compile(r"raw.fluorescence", re.I)
_UNMIXED = re.compile(r"unmixed.fluorescence", re.I)


@dataclass(frozen=True)
class _Roles:
    """What the channels of a file serve for. The lists of numbers hold their positions."""

    names: list[str]
    stains: list[int]
    markers: list[int]
    """The stains that are features unless the user names others."""
    features: list[int]


def read_fcs(path: Path, options: ReadOptions, report: ReadingNotes) -> AnnData:
    data, same_events = open_fcs(path, options.data_set, report)
    events = data.linear()
    channels = data.each("N")
    roles = _roles(data, same_events, events, options)
    names, features = roles.names, roles.features
    feature_names = [names[at] for at in features]

    # This comes first, since compensation would spread a mark over the channels.
    check_marks(values_as_float32(events[:, features]), feature_names, range(len(events)), options)
    spillover = find_spillover(data, roles.stains, features, options, report)
    if spillover and not options.compensate and len(events):
        sample = spread_evenly(events, EVENTS_LOOKED_AT)
        [state] = decide([gather_evidence(path, data, sample, spillover, options)])
        if state != "raw":
            report.decisions.append(why_left_alone(state))
            spillover = None
    if spillover:
        _compensate(events, spillover, roles, options, report)

    others = other_columns(names, features)
    rest = pd.DataFrame(events[:, others], columns=[names[at] for at in others])
    report.left_out = left_out_markers(names, channels, roles.markers, features)
    values = values_as_float32(events[:, features])
    adata = table_as_anndata(values, feature_names, rest, options, report)
    adata.var["channel"] = [channels[at] for at in features]
    add_columns(adata.obs, event_columns(data.events), report)
    if spillover:
        adata.uns["compensation"] = {"applied": True}
    report.intensities = True
    return adata


def evidence_of_compensation(path: Path, options: ReadOptions) -> Evidence | None:
    """From a sample of the events. None for a tube that leaves nothing to decide."""
    unread = ReadingNotes()  # it is all told when the tube is read
    data, same_events = open_keywords(path, options.data_set, unread)
    if data.keywords.keys().isdisjoint(MATRICES):
        return None
    data.events = read_events(path, data, unread, EVENTS_LOOKED_AT)
    sample = data.linear()
    roles = _roles(data, same_events, sample, options)
    spillover = find_spillover(data, roles.stains, roles.features, options, unread)
    if not spillover or not len(sample):
        return None
    return gather_evidence(path, data, sample, spillover, options)


def _compensate(
    events: np.ndarray,
    spillover: Spillover,
    roles: _Roles,
    options: ReadOptions,
    report: ReadingNotes,
) -> None:
    """Changes `events` in place."""
    values = events[:, spillover.channels]
    if not set(spillover.channels) <= set(roles.features):
        names = [roles.names[at] for at in spillover.channels]
        try:
            check_marks(values_as_float32(values), names, range(len(values)), options)
        except InputError as error:
            raise InputError(
                f"{error} Compensation would still spread it, unless you pass `compensate=False`."
            ) from None
    events[:, spillover.channels] = spillover.taken_out_of(values)
    report.decisions.append(
        f"Compensated {len(spillover.channels)} channels with the file's spillover matrix "
        "(see `compensate`)"
    )


def _roles(
    data: DataSet, same_events: list[DataSet], events: np.ndarray, options: ReadOptions
) -> _Roles:
    if options.cofactor is None:
        raise InputError(
            "FCS values need `cofactor`: "
            "5 for mass cytometry, 150 for flow, 0 if already transformed."
        )
    panel = Panel(data.each("N"), _labels(data), _logarithmic(data))
    names = _names(panel, same_events)
    stains = [at for at in _measured(data, events) if panel.is_stain[at]]
    markers = [at for at in stains if panel.is_marker[at]]
    features = choose_features(names, markers, options, aliases=[panel.channels, panel.labels])
    return _Roles(names, stains, markers, features)


def _logarithmic(data: DataSet) -> set[int]:
    linearized = data.keywords.get(LINEARIZED_CHANNELS, "").split(",")
    before_our_output = {at for at, name in enumerate(data.each("N")) if name in linearized}
    return before_our_output | set(data.amplifiers)


def _measured(data: DataSet, events: np.ndarray) -> list[int]:
    """The channels that neither their type nor their values rule out as stains."""
    channels = data.each("N")
    kinds = data.each("TYPE")
    has_unmixed = any(map(_UNMIXED.search, kinds))
    describes_cells = descriptions(channels)
    added = data.keywords.get(ADDED_CHANNELS, "").split(",")
    found = []
    for at, (channel, kind) in enumerate(zip(channels, kinds, strict=True)):
        of_another_type = _NO_MARKER.search(kind) or (has_unmixed and _RAW.search(kind))
        ruled_out = describes_cells[at] or of_another_type or channel in added
        if not ruled_out and not is_bookkeeping(channel, events[:FIRST_ROWS, at]):
            found.append(at)
    return found


def _labels(data: DataSet) -> list[str]:
    """Each channel's marker, or else its own name."""
    names = zip(data.each("S"), data.each("ANALYTE"), data.each("N"), strict=True)
    return [marker or analyte or channel for marker, analyte, channel in names]


def _names(panel: Panel, same_events: list[DataSet]) -> list[str]:
    """A detector's marker names its main channel, on whichever channel or data set it stands."""
    marker_of_detector = {}
    for data in same_events:
        for channel, label in zip(data.each("N"), _labels(data), strict=True):
            if label != channel:
                detector, _ = split_pulse(channel)
                marker_of_detector[detector] = label
    names = []
    for channel, label, is_second in zip(
        panel.channels, panel.labels, panel.is_second, strict=True
    ):
        if is_second:
            names.append(channel)
        elif label != channel:
            names.append(label)
        else:
            detector, _ = split_pulse(channel)
            names.append(marker_of_detector.get(detector, channel))
    return names
