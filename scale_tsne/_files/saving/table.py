"""Maps as a CSV that Seurat and Loupe Browser can import."""

import csv
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path

import numpy as np

from ..._errors import warn
from ..._storage.replacing import replacing

_FORMULA = re.compile(r"(?!-\d+$)[=+\-@\t\r]")
_ROWS_AT_ONCE = 100_000


def axis_names(key: str, places: np.ndarray) -> list[str]:
    """What the axes of the map under this obsm key are called outside AnnData."""
    return [f"{'tSNE' if key == 'X_tsne' else key}_{axis + 1}" for axis in range(places.shape[1])]


def save_csv(target: Path, cell_names: Iterable[str], maps: Mapping[str, np.ndarray]) -> None:
    """One row for each cell: its name, then the axes of each map, which is given under its obsm key."""
    header = [name for key, places in maps.items() for name in axis_names(key, places)]
    remaining, done, formulas = iter(cell_names), 0, 0
    with replacing(target) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, ["Barcode", *header]))
        while names := [str(name) for name in islice(remaining, _ROWS_AT_ONCE)]:
            table = np.hstack([places[done : done + len(names)] for places in maps.values()])
            writer.writerows(zip(map(_as_text, names), *table.T.astype(str).tolist(), strict=True))
            done, formulas = done + len(names), formulas + sum(1 for name in names if _FORMULA.match(name))
        if any(len(places) != done for places in maps.values()):
            raise ValueError(f"there are {done:,} cell names, and the map has another number of cells")
    if formulas:
        warn(f"A spreadsheet would run {formulas:,} of the cell names as formulas, so the CSV has a ' before each.")


def _as_text(name: str) -> str:
    return f"'{name}" if _FORMULA.match(name) else name
