"""FCS files: which data set is read, its markers, and compensation."""

import warnings
from pathlib import Path

import flowio
import numpy as np
import pandas as pd
from anndata import AnnData

from ..._errors import InputError
from ..._options.reading import ReadOptions
from .binary import as_float32
from .channels import marker_channels, second_readings, split_pulse
from .columns import add_columns, assemble, choose_features
from .events import event_columns
from .report import Report, listed
from .roles import descriptions, is_bookkeeping

ADDED_CHANNELS = "scale_tsne_channels"  # the keyword under which our own FCS output lists what it added


def read_fcs(path: Path, options: ReadOptions, report: Report) -> AnnData:
    sets = _data_sets(path)
    if options.cofactor is None:
        raise InputError("FCS values need `cofactor`: 5 for mass cytometry, 150 for flow, 0 if already transformed.")
    data = _read_data_set(path, sets, options, report)
    events, channels = data.as_array(), [channel.strip() for channel in data.pnn_labels]
    labels = [label.strip() or channel for channel, label in zip(channels, data.pns_labels, strict=True)]
    names = _names(channels, labels, [other for other in sets.values() if other.event_count == data.event_count])
    added = data.text.get(ADDED_CHANNELS, "").split(",")
    roles = zip(channels, marker_channels(channels, labels), descriptions(channels), strict=True)
    by_default = [
        at
        for at, (channel, marker, describes) in enumerate(roles)
        if marker and not (describes or channel in added or is_bookkeeping(channel, events[:100, at]))
    ]
    features = choose_features(names, by_default, options, aliases=[channels, labels])
    if options.compensate:
        _compensate(events, data, report)
    elif options.compensate is None and _spills_into(features, data):
        report.warnings.append(
            "The file's spillover matrix is not applied, and it would change the values. "
            "Pass `compensate=True`, or `compensate=False` to embed them as they are."
        )
    others = sorted(set(range(len(names))) - set(features))
    rest = pd.DataFrame(events[:, others], columns=[names[at] for at in others])
    adata = assemble(as_float32(events[:, features]), [names[at] for at in features], rest, options, report)
    adata.var["channel"] = [channels[at] for at in features]
    add_columns(adata.obs, event_columns(np.asarray(data.events).reshape(events.shape)), report)
    if options.compensate:
        adata.uns["compensation"] = {"applied": True}
    return adata


def open_fcs(path: Path, options: ReadOptions) -> flowio.FlowData:
    """The data set that `read_fcs` reads."""
    return _read_data_set(path, _data_sets(path), options, Report())


def _data_sets(path: Path) -> dict[int, flowio.FlowData]:
    """The keywords of each data set, by its offset in the file."""
    with path.open("rb") as file:
        if file.read(3) != b"FCS":
            raise ValueError("it does not begin with FCS")
    sets, offset = {}, 0
    while True:
        sets[offset] = _parse(path, offset, only_text=True, ignore_offset_discrepancy=True)
        step = int(sets[offset].text.get("nextdata", 0))
        if step <= 0:
            return sets
        offset += step


def _parse(path: Path, offset: int, **how: bool) -> flowio.FlowData:
    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.filterwarnings("ignore", ".*incorrect data offset")  # the count of events is checked instead
        warnings.filterwarnings("error", "unsupported byte order|Non-standard bit width")
        return flowio.FlowData(file, nextdata_offset=offset, ignore_offset_error=True, **how)


def _read_data_set(
    path: Path, sets: dict[int, flowio.FlowData], options: ReadOptions, report: Report
) -> flowio.FlowData:
    offsets, heads = list(sets), list(sets.values())
    # Beckman Coulter stores the same events twice: coarsely as FCS 2, and then in full as FCS 3.
    twice = len(heads) == 2 and heads[0].event_count == heads[1].event_count and heads[0].version < heads[1].version
    number = options.data_set or (2 if twice else 1)
    if number > len(heads):
        raise InputError(f"It holds {len(heads)} data set(s), so `data_set={number}` is too high.")
    if len(heads) > 1:
        line = (
            f"Data set {number} of {len(heads)} (FCS {heads[number - 1].version}) is read. `data_set` chooses another."
        )
        (report.notes if twice or options.data_set else report.warnings).append(line)
    data = _read_events(path, offsets[number - 1])
    if len(data.events) != data.event_count * data.channel_count:
        report.warnings.append(
            f"It holds {len(data.events) // data.channel_count:,} events but states {data.event_count:,}. "
            "Check that the export finished."
        )
    return data


def _read_events(path: Path, offset: int) -> flowio.FlowData:
    """A file says twice where its events lie. If the two disagree, the one that fits their number is right."""
    try:
        return _parse(path, offset)
    except flowio.exceptions.DataOffsetDiscrepancyError:
        fitting = []
    for from_header in (False, True):
        try:
            data = _parse(path, offset, ignore_offset_discrepancy=True, use_header_offsets=from_header)
        except (flowio.exceptions.FlowIOException, EOFError, ValueError):
            continue
        if len(data.events) == data.event_count * data.channel_count:
            fitting.append(data)
    if not fitting or bytes(fitting[0].events) != bytes(fitting[-1].events):
        raise ValueError("its header and its keywords disagree on where the events lie")
    return fitting[0]


def _names(channels: list[str], labels: list[str], same_events: list[flowio.FlowData]) -> list[str]:
    """A detector's marker names its main channel, on whichever of its channels or data sets it was written."""
    markers = {
        split_pulse(channel)[0]: label.strip()
        for data in same_events
        for channel, label in zip(data.pnn_labels, data.pns_labels, strict=True)
        if label.strip() not in ("", channel.strip())
    }
    return [
        channel if again else label if label != channel else markers.get(split_pulse(channel)[0], channel)
        for channel, label, again in zip(channels, labels, second_readings(channels), strict=True)
    ]


def _spillover(data: flowio.FlowData) -> tuple[list[int], np.ndarray]:
    """The channels of the spillover matrix, and its inverse."""
    text = next((data.text[key] for key in ("spillover", "spill") if data.text.get(key, "").strip()), "0")
    size, *fields = (field.strip() for field in text.strip().rstrip(",").split(","))
    if size == "0":
        raise InputError("It holds no spillover matrix. Leave `compensate` out, or export compensated values.")
    known = {str(at + 1): at for at in range(data.channel_count)}  # some makers number the channels
    known |= {name.strip(): at for names in (data.pns_labels, data.pnn_labels) for at, name in enumerate(names)}
    try:
        names, matrix = fields[: int(size)], np.array(fields[int(size) :], float).reshape(int(size), int(size))
        inverse = np.linalg.inv(np.asarray_chkfinite(matrix))
    except ValueError:
        raise InputError("Its spillover matrix is incomplete or singular. Export compensated values.") from None
    if missing := [name for name in names if name not in known]:
        raise InputError(
            f"Its spillover matrix needs channels that it lacks ({listed(missing, 4)}). "
            "If the values are already compensated, leave `compensate` out."
        )
    return [known[name] for name in names], inverse


def _compensate(events: np.ndarray, data: flowio.FlowData, report: Report) -> None:
    channels, inverse = _spillover(data)
    events[:, channels] = events[:, channels] @ inverse
    report.decisions.append(f"Compensated {len(channels)} channels with the file's spillover matrix")


def _spills_into(features: list[int], data: flowio.FlowData) -> bool:
    try:
        channels, inverse = _spillover(data)
    except InputError:  # there is none that could be applied
        return False
    return not np.allclose((inverse - np.eye(len(inverse)))[:, np.isin(channels, features)], 0)
