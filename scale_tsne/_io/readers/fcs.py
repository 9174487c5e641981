"""The markers of an FCS file as features, and its other channels in obs."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .binary import values_as_float32
from .columns import add_columns, choose_features, other_columns, table_as_anndata
from .doubts import check_marks
from .event_checksums import event_columns
from .fcs_segments import DataSet, open_fcs
from .marker_channels import marker_channels, second_readings, split_pulse
from .notes import ReadingNotes
from .roles import FIRST_ROWS, descriptions, is_bookkeeping
from .spillover import compensate

# The keyword under which our own FCS output lists what it added.
ADDED_CHANNELS = "SCALE_TSNE_CHANNELS"
# Among FCS 3.2's types of channel.
_NO_MARKER = re.compile(r"scatter|time|volume|classification|index", re.I)


def read_fcs(path: Path, options: ReadOptions, report: ReadingNotes) -> AnnData:
    data, same_events = open_fcs(path, options.data_set, report)
    if options.cofactor is None:
        raise InputError(
            "FCS values need `cofactor`: "
            "5 for mass cytometry, 150 for flow, 0 if already transformed."
        )
    events = data.linear()
    channels = data.each("N")
    labels = _labels(data)
    names = _names(channels, labels, same_events)
    by_default = _measured_markers(data, labels, events)
    features = choose_features(names, by_default, options, aliases=[channels, labels])
    markers = [names[at] for at in features]

    # This comes first, since compensation would spread a mark over the channels.
    check_marks(values_as_float32(events[:, features]), markers, range(len(events)), options)
    compensated = False
    if options.compensate is not False:
        compensated = compensate(events, data, features, options, report)

    others = other_columns(names, features)
    rest = pd.DataFrame(events[:, others], columns=[names[at] for at in others])
    adata = table_as_anndata(values_as_float32(events[:, features]), markers, rest, options, report)
    adata.var["channel"] = [channels[at] for at in features]
    add_columns(adata.obs, event_columns(data.events), report)
    if compensated:
        adata.uns["compensation"] = {"applied": True}
    report.intensities = True
    return adata


def _measured_markers(data: DataSet, labels: list[str], events: np.ndarray) -> list[int]:
    """The channels that are features unless the user names others."""
    channels = data.each("N")
    kinds = data.each("TYPE")
    is_marker = marker_channels(channels, labels)
    describes_cells = descriptions(channels)
    added = data.keywords.get(ADDED_CHANNELS, "").split(",")
    found = []
    for at, channel in enumerate(channels):
        ruled_out = describes_cells[at] or _NO_MARKER.search(kinds[at]) or channel in added
        if is_marker[at] and not ruled_out and not is_bookkeeping(channel, events[:FIRST_ROWS, at]):
            found.append(at)
    return found


def _labels(data: DataSet) -> list[str]:
    """Each channel's marker, or else its own name."""
    names = zip(data.each("S"), data.each("ANALYTE"), data.each("N"), strict=True)
    return [marker or analyte or channel for marker, analyte, channel in names]


def _names(channels: list[str], labels: list[str], same_events: list[DataSet]) -> list[str]:
    """A detector's marker names its main channel, on whichever channel or data set it stands."""
    marker_of_detector = {}
    for data in same_events:
        for channel, label in zip(data.each("N"), _labels(data), strict=True):
            if label != channel:
                detector, _ = split_pulse(channel)
                marker_of_detector[detector] = label
    names = []
    for channel, label, is_second in zip(channels, labels, second_readings(channels), strict=True):
        if is_second:
            names.append(channel)
        elif label != channel:
            names.append(label)
        else:
            detector, _ = split_pulse(channel)
            names.append(marker_of_detector.get(detector, channel))
    return names
