"""Tables that come with their types: Parquet and NumPy."""

from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .columns import choose_features, from_table, one_spelling, other_columns, table_features
from .notes import ReadingNotes
from .roles import FIRST_ROWS


def read_frame(path: Path) -> pd.DataFrame:
    """A Parquet table or a structured array. Bytes, lists and other objects become text."""
    if path.suffix.lower() == ".npy":
        frame = pd.DataFrame(np.lib.format.open_memmap(path, mode="r"))
    else:
        frame = pd.read_parquet(path)
    if not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index(allow_duplicates=True)
    holds_objects = [dtype.kind in "OS" for dtype in frame.dtypes]
    for at in np.flatnonzero(holds_objects):
        text = frame.iloc[:, at].astype(object).map(one_spelling, na_action="ignore")
        frame.isetitem(at, text)
    return frame


def read_npy(path: Path, options: ReadOptions, report: ReadingNotes) -> AnnData:
    array = np.lib.format.open_memmap(path, mode="r")  # this never unpickles
    if array.dtype.names and array.ndim == 1:
        return read_typed_table(path, options, report)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise InputError(
            f"This is a {array.dtype} array of shape {array.shape}. "
            "Save real numbers, with one row for each cell."
        )
    names = [str(at) for at in range(array.shape[1])]
    features = choose_features(names, range(len(names)), options)
    others = other_columns(names, features)
    rest = pd.DataFrame(array[:, others].astype(float), columns=[names[at] for at in others])
    values = values_as_float32(array[:, features] if others else array)
    return from_table(values, [names[at] for at in features], rest, options, report)


def values_as_float32(values: np.ndarray) -> np.ndarray:
    """What is too large becomes the largest float32, and not infinity.

    It is then reported as what it is: a mark for a missing value.
    """
    if values.dtype.kind == "f" and values.itemsize > 4:
        limit = np.finfo(np.float32).max
        largest = max(values.max(initial=0), -values.min(initial=0))
        if largest > limit:
            values = np.where(np.isfinite(values), values.clip(-limit, limit), values)
    return np.ascontiguousarray(values, np.float32)


def read_typed_table(path: Path, options: ReadOptions, report: ReadingNotes) -> AnnData:
    frame = read_frame(path).rename(columns=str)
    names = list(frame.columns)
    kinds = [dtype.kind for dtype in frame.dtypes]
    numeric = [at for at, kind in enumerate(kinds) if kind in "iuf"]
    first_rows = frame.iloc[:FIRST_ROWS, numeric].to_numpy(float, na_value=np.nan)
    features = table_features(names, numeric, first_rows, options, report)
    for at in features:
        if kinds[at] not in "biuf":
            raise InputError(
                f"Column {names[at]!r} does not hold numbers. Leave it out of `columns`."
            )
    values = np.ascontiguousarray(frame.iloc[:, features].to_numpy(np.float32, na_value=np.nan))
    if np.isinf(values).any():  # they may only be too large for float32
        values = values_as_float32(frame.iloc[:, features].to_numpy(float, na_value=np.nan))
    rest = frame.iloc[:, other_columns(names, features)]
    return from_table(values, [names[at] for at in features], rest, options, report)
