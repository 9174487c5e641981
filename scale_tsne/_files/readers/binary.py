"""Tables that come with their types: Parquet, NumPy and FCS."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._errors import InputError
from ..._options.reading import ReadOptions
from .columns import assemble, choose_features, is_bookkeeping

# What cytometers record beside the markers: time, scatter, and the shape of the pulse.
_NO_MARKER = re.compile(r"time|[fs]sc([-_ ].*)?|(event|cell)_?length|center|offset|width|residual|file ?number", re.I)


def read_parquet(path: Path, options: ReadOptions, notes: list[str]) -> AnnData:
    frame = pd.read_parquet(path)
    if not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index(allow_duplicates=True)
    return _from_frame(frame, options, notes)


def read_npy(path: Path, options: ReadOptions, notes: list[str]) -> AnnData:
    array = np.lib.format.open_memmap(path, mode="r")  # this never unpickles
    if array.dtype.names and array.ndim == 1:
        return _from_frame(pd.DataFrame(array), options, notes)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise InputError(
            f"This is a {array.dtype} array of shape {array.shape}. Save real numbers, with one row for each cell."
        )
    names = [str(at) for at in range(array.shape[1])]
    features = choose_features(names, range(len(names)), options)
    others = sorted(set(range(len(names))) - set(features))
    rest = pd.DataFrame(array[:, others].astype(float), columns=[names[at] for at in others])
    values = np.asarray(array[:, features] if others else array, dtype=np.float32)
    return assemble(values, [names[at] for at in features], rest, options, notes)


def read_fcs(path: Path, options: ReadOptions, notes: list[str]) -> AnnData:
    import flowio

    try:
        data = flowio.FlowData(str(path))
    except flowio.exceptions.FlowIOException as error:
        raise ValueError(error) from error
    if options.cofactor is None:
        raise InputError("FCS values need --cofactor: 5 for mass cytometry, 150 for flow, 0 if already transformed.")
    events, channels = data.as_array(), data.pnn_labels
    markers = [marker.strip() or channel for channel, marker in zip(channels, data.pns_labels, strict=True)]
    by_default = [
        at
        for at, channel in enumerate(channels)
        if not _NO_MARKER.fullmatch(channel) and not is_bookkeeping(channel, events[:100, at])
    ]
    marker_of = dict(zip(channels, markers, strict=True))  # a channel may be named by its detector as well
    fields = ("columns", "exclude_columns")
    named = {field: tuple(marker_of.get(name, name) for name in getattr(options, field)) for field in fields}
    features = choose_features(markers, by_default, options.model_copy(update=named))
    rest = pd.DataFrame(events, columns=markers).iloc[:, sorted(set(range(len(markers))) - set(features))]
    adata = assemble(events[:, features].astype(np.float32), [markers[at] for at in features], rest, options, notes)
    adata.var["channel"] = [channels[at] for at in features]
    if data.text.keys() & {"spill", "spillover"}:
        notes.append("The file's spillover matrix is not applied. Export compensated values if you need them.")
    return adata


def _from_frame(frame: pd.DataFrame, options: ReadOptions, notes: list[str]) -> AnnData:
    names = [str(name) for name in frame.columns]
    frame = frame.set_axis(names, axis=1)
    kinds, head = [dtype.kind for dtype in frame.dtypes], frame.head(100)
    numeric = [at for at, kind in enumerate(kinds) if kind in "iuf"]
    first_values = head.iloc[:, numeric].to_numpy(float, na_value=np.nan).T
    measured = [at for at, first in zip(numeric, first_values, strict=True) if not is_bookkeeping(names[at], first)]
    features = choose_features(names, measured, options)
    for at in features:
        if kinds[at] not in "biuf":
            raise InputError(f"Column {names[at]!r} holds {frame.dtypes.iloc[at]}, not numbers. Leave it out.")
    values = np.ascontiguousarray(frame.iloc[:, features].to_numpy(np.float32, na_value=np.nan))
    rest = frame.iloc[:, sorted(set(range(len(names))) - set(features))]
    return assemble(values, [names[at] for at in features], rest, options, notes)
