"""Tables that come with their types: Parquet and NumPy."""

from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .columns import choose_features, from_table, one_spelling, table_features
from .notes import Report


def read_frame(path: Path) -> pd.DataFrame:
    """A Parquet table or a structured array. Bytes, lists and other objects become text."""
    is_npy = path.suffix.lower() == ".npy"
    frame = pd.DataFrame(np.lib.format.open_memmap(path, mode="r")) if is_npy else pd.read_parquet(path)
    frame = frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index(allow_duplicates=True)
    for at in np.flatnonzero([dtype.kind in "OS" for dtype in frame.dtypes]):
        frame.isetitem(at, frame.iloc[:, at].astype(object).map(one_spelling, na_action="ignore"))
    return frame


def read_npy(path: Path, options: ReadOptions, report: Report) -> AnnData:
    array = np.lib.format.open_memmap(path, mode="r")  # this never unpickles
    if array.dtype.names and array.ndim == 1:
        return read_typed_table(path, options, report)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise InputError(
            f"This is a {array.dtype} array of shape {array.shape}. Save real numbers, with one row for each cell."
        )
    names = [str(at) for at in range(array.shape[1])]
    features = choose_features(names, range(len(names)), options)
    others = sorted(set(range(len(names))) - set(features))
    rest = pd.DataFrame(array[:, others].astype(float), columns=[names[at] for at in others])
    values = as_float32(array[:, features] if others else array)
    return from_table(values, [names[at] for at in features], rest, options, report)


def as_float32(values: np.ndarray) -> np.ndarray:
    """What is too large becomes the largest float32 and not infinity, so that it is reported as the mark that it is."""
    if values.dtype.kind == "f" and values.itemsize > 4:
        largest = np.finfo(np.float32).max
        if max(values.max(initial=0), -values.min(initial=0)) > largest:
            values = np.where(np.isfinite(values), values.clip(-largest, largest), values)
    return np.ascontiguousarray(values, np.float32)


def read_typed_table(path: Path, options: ReadOptions, report: Report) -> AnnData:
    frame = read_frame(path).rename(columns=str)
    names, kinds = list(frame.columns), [dtype.kind for dtype in frame.dtypes]
    numeric = [at for at, kind in enumerate(kinds) if kind in "iuf"]
    first_rows = frame.iloc[:100, numeric].to_numpy(float, na_value=np.nan)
    features = table_features(names, numeric, first_rows, options, report)
    if text := [names[at] for at in features if kinds[at] not in "biuf"]:
        raise InputError(f"Column {text[0]!r} does not hold numbers. Leave it out of `columns`.")
    values = np.ascontiguousarray(frame.iloc[:, features].to_numpy(np.float32, na_value=np.nan))
    if np.isinf(values).any():
        values = as_float32(frame.iloc[:, features].to_numpy(float, na_value=np.nan))
    rest = frame.iloc[:, sorted(set(range(len(names))) - set(features))]
    return from_table(values, [names[at] for at in features], rest, options, report)
