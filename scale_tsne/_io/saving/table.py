"""CSV files: of cells, which Seurat and Loupe Browser can import, and the tables of steps."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from scale_tsne._engine.storage.paths import loupe_files
from scale_tsne._engine.storage.replacing import replacing
from scale_tsne._errors import InputError, warn

from .targets import check_writable

_FORMULA = re.compile(r"(?!-\d+$)[=+\-@\t\r]")
_ROWS_AT_ONCE = 100_000

Column: TypeAlias = np.ndarray | pd.Categorical
"""Numbers or labels, one for each cell."""


def named_axes(maps: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each axis under the name that it has outside AnnData. `maps` go by their keys in obsm."""
    axes = {}
    for key, places in maps.items():
        name = "tSNE" if key == "X_tsne" else key
        for number, axis in enumerate(places.T, 1):
            axes[f"{name}_{number}"] = axis
    return axes


def beside_axes(axes: Mapping[str, np.ndarray], columns: Mapping[str, Column]) -> dict[str, Column]:
    """A column of obs such as tSNE_1 may be of an earlier map, and must not pass for this one."""
    taken = {"Barcode", *axes}
    own = {f"obs_{name}" if name in taken else name: column for name, column in columns.items()}
    return {**axes, **own}


def save_csv(
    target: Path,
    names: Callable[[], Iterable[str]],
    maps: Mapping[str, np.ndarray],
    labels: Mapping[str, pd.Categorical],
    scores: Mapping[str, np.ndarray] = {},
) -> list[Path]:
    """One row for each cell: its name, the axes of each map, its labels and its scores."""
    axes = named_axes(maps)
    files: dict[Path, Mapping] = {target: beside_axes(axes, {**labels, **scores})}
    if labels:
        of_map, of_groups = loupe_files(target)
        files[of_map] = dict(islice(axes.items(), 2))
        files[of_groups] = labels
    with ExitStack() as stack:  # all take their places, or none
        for path, columns in files.items():
            n_formulas = _write(stack.enter_context(replacing(path)), names(), columns)
    if n_formulas:
        warn(
            f"A spreadsheet would run {n_formulas:,} of the cell names as formulas, "
            "so the CSV has a ' before each."
        )
    return list(files)


def _write(path: Path, cell_names: Iterable[str], columns: Mapping[str, Column]) -> int:
    """Gives the number of names that looked like formulas."""
    remaining = iter(cell_names)
    done = n_formulas = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, ["Barcode", *columns]))
        while names := [str(name) for name in islice(remaining, _ROWS_AT_ONCE)]:
            texts = [_texts(column[done : done + len(names)]) for column in columns.values()]
            writer.writerows(zip(map(_as_text, names), *texts, strict=True))
            done += len(names)
            n_formulas += sum(1 for name in names if _FORMULA.match(name))
    if any(len(column) != done for column in columns.values()):
        raise ValueError(f"there are {done:,} cell names, and the map has another number of cells")
    return n_formulas


def _texts(column: Column) -> list[str]:
    if isinstance(column, np.ndarray):
        return column.astype(str).tolist()
    labels = [_as_text(str(label)) for label in column.categories]
    return np.array([*labels, ""], object)[column.codes].tolist()  # the code of no label is -1


def check_table(target: Path) -> None:
    if target.suffix.lower() != ".csv":
        raise InputError(f"Cannot write a table to {target}. End its name with .csv.")
    check_writable(target)


def save_table(target: Path, table: pd.DataFrame) -> None:
    table = table.map(lambda value: _as_text(value) if isinstance(value, str) else value)
    with replacing(target) as staged:
        table.to_csv(staged, index=False, float_format="%.4g")


def _as_text(name: str) -> str:
    return f"'{name}" if _FORMULA.match(name) else name
