"""Maps as a CSV that Seurat and Loupe Browser can import."""

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from ..._errors import warn
from ..._runtime.replacing import replacing

_FORMULA = re.compile(r"(?!-\d+$)[=+\-@\t\r]")
_ROWS_AT_ONCE = 100_000


def save_csv(target: Path, cell_names: Iterable[str], maps: Mapping[str, np.ndarray]) -> None:
    """One row for each cell: its name, then the axes of each map, which is given under its obsm key."""
    names = [str(name) for name in cell_names]
    if count := sum(1 for name in names if _FORMULA.match(name)):
        warn(f"A spreadsheet would run {count:,} of the cell names as formulas, so the CSV has a ' before each.")
    header = [
        f"{'tSNE' if key == 'X_tsne' else key}_{axis + 1}"
        for key, places in maps.items()
        for axis in range(places.shape[1])
    ]
    table = np.hstack(list(maps.values()))
    with replacing(target) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, ["Barcode", *header]))
        for first in range(0, len(names), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            writer.writerows(zip(map(_as_text, names[rows]), *table[rows].T.astype(str).tolist(), strict=True))


def _as_text(name: str) -> str:
    return f"'{name}" if _FORMULA.match(name) else name
