"""Tables that come with their types: Parquet and NumPy."""

from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._errors import InputError
from ..._options.reading import ReadOptions
from .columns import assemble, choose_features, measured_columns
from .report import Report


def read_parquet(path: Path, options: ReadOptions, report: Report) -> AnnData:
    return _from_frame(parquet_frame(path), options, report)


def parquet_frame(path: Path) -> pd.DataFrame:
    frame = pd.read_parquet(path)
    return frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index(allow_duplicates=True)


def open_npy(path: Path) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")  # this never unpickles


def read_npy(path: Path, options: ReadOptions, report: Report) -> AnnData:
    array = open_npy(path)
    if array.dtype.names and array.ndim == 1:
        return _from_frame(pd.DataFrame(array), options, report)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise InputError(
            f"This is a {array.dtype} array of shape {array.shape}. Save real numbers, with one row for each cell."
        )
    names = [str(at) for at in range(array.shape[1])]
    features = choose_features(names, range(len(names)), options)
    others = sorted(set(range(len(names))) - set(features))
    rest = pd.DataFrame(array[:, others].astype(float), columns=[names[at] for at in others])
    values = as_float32(array[:, features] if others else array)
    return assemble(values, [names[at] for at in features], rest, options, report)


def as_float32(values: np.ndarray) -> np.ndarray:
    """What is too large becomes the largest float32 and not infinity, so that it is reported as the mark that it is."""
    if values.dtype.kind == "f" and values.itemsize > 4:
        largest = np.finfo(np.float32).max
        if max(values.max(initial=0), -values.min(initial=0)) > largest:
            values = np.where(np.isfinite(values), values.clip(-largest, largest), values)
    return np.ascontiguousarray(values, np.float32)


def plain_text(column: pd.Series) -> pd.Series:
    """Bytes, lists and other objects as text."""
    if column.dtype != object:
        return column
    return column.map(lambda x: x.decode(errors="replace") if isinstance(x, bytes) else str(x), na_action="ignore")


def _from_frame(frame: pd.DataFrame, options: ReadOptions, report: Report) -> AnnData:
    names = [str(name) for name in frame.columns]
    frame = frame.set_axis(range(len(names)), axis=1)
    kinds = [dtype.kind for dtype in frame.dtypes]
    numeric = [at for at, kind in enumerate(kinds) if kind in "iuf"]
    first_rows = frame.head(100)[numeric].to_numpy(float, na_value=np.nan)
    features = choose_features(names, measured_columns(names, numeric, first_rows, options, report), options)
    for at in features:
        if kinds[at] not in "biuf":
            raise InputError(f"Column {names[at]!r} holds {frame[at].dtype}, not numbers. Leave it out of `columns`.")
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(frame[features].to_numpy(np.float32, na_value=np.nan))
    if np.isinf(values).any():
        values = as_float32(frame[features].to_numpy(float, na_value=np.nan))
    others = sorted(set(range(len(names))) - set(features))
    rest = pd.DataFrame({at: plain_text(frame[at]) for at in others}, index=frame.index)
    rest = rest.set_axis([names[at] for at in others], axis=1)
    return assemble(values, [names[at] for at in features], rest, options, report)
