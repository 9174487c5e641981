"""The markers of an FCS file as features, and its other channels in obs."""

import re
from pathlib import Path

import pandas as pd
from anndata import AnnData

from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .binary import as_float32
from .columns import add_columns, assemble, choose_features
from .doubts import check_marks
from .event_checksums import event_columns
from .fcs_segments import DataSet, open_fcs
from .marker_channels import marker_channels, second_readings, split_pulse
from .notes import Report
from .roles import descriptions, is_bookkeeping
from .spillover import compensate

ADDED_CHANNELS = "SCALE_TSNE_CHANNELS"  # the keyword under which our own FCS output lists what it added
_NO_MARKER = re.compile(r"scatter|time|volume|classification|index", re.I)  # among FCS 3.2's types of channel


def read_fcs(path: Path, options: ReadOptions, report: Report) -> AnnData:
    data, same_events = open_fcs(path, options.data_set, report)
    if options.cofactor is None:
        raise InputError("FCS values need `cofactor`: 5 for mass cytometry, 150 for flow, 0 if already transformed.")
    events, channels, labels = data.linear(), data.each("N"), _labels(data)
    names, added = _names(channels, labels, same_events), data.keywords.get(ADDED_CHANNELS, "").split(",")
    roles = zip(channels, marker_channels(channels, labels), descriptions(channels), data.each("TYPE"), strict=True)
    by_default = [
        at
        for at, (channel, marker, describes, kind) in enumerate(roles)
        if marker and not (describes or _NO_MARKER.search(kind) or channel in added)
        if not is_bookkeeping(channel, events[:100, at])
    ]
    features = choose_features(names, by_default, options, aliases=[channels, labels])
    markers, others = [names[at] for at in features], sorted(set(range(len(names))) - set(features))
    check_marks(as_float32(events[:, features]), markers, range(len(events)), options)  # compensation would spread one
    compensated = options.compensate is not False and compensate(events, data, features, options, report)
    rest = pd.DataFrame(events[:, others], columns=[names[at] for at in others])
    adata = assemble(as_float32(events[:, features]), markers, rest, options, report)
    adata.var["channel"] = [channels[at] for at in features]
    add_columns(adata.obs, event_columns(data.events), report)
    adata.uns.update({"compensation": {"applied": True}} if compensated else {})
    report.intensities = True
    return adata


def _labels(data: DataSet) -> list[str]:
    """Each channel's marker, or else its own name."""
    names = zip(data.each("S"), data.each("ANALYTE"), data.each("N"), strict=True)
    return [marker or analyte or channel for marker, analyte, channel in names]


def _names(channels: list[str], labels: list[str], same_events: list[DataSet]) -> list[str]:
    """A detector's marker names its main channel, on whichever of its channels or data sets it was written."""
    markers = {
        split_pulse(channel)[0]: label
        for data in same_events
        for channel, label in zip(data.each("N"), _labels(data), strict=True)
        if label != channel
    }
    return [
        channel if again else label if label != channel else markers.get(split_pulse(channel)[0], channel)
        for channel, label, again in zip(channels, labels, second_readings(channels), strict=True)
    ]
