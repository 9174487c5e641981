"""The colours of cells, from a column of obs and its palette in uns."""

import colorsys
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData

from .._errors import InputError, suggest

MISSING = "#d3d3d3"
# Written out because importing matplotlib takes longer than all the pictures of a run: Tableau's twenty, and viridis.
_DISTINCT = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf"),
    *("#aec7e8", "#ffbb78", "#98df8a", "#ff9896", "#c5b0d5", "#c49c94", "#f7b6d2", "#393b79", "#dbdb8d", "#9edae5"),
)
RAMP = (
    *("#440154", "#48186a", "#472d7b", "#424086", "#3b528b", "#33638d", "#2c728e", "#26828e", "#21918c"),
    *("#1fa088", "#28ae80", "#3fbc73", "#5ec962", "#84d44b", "#addc30", "#d8e219", "#fde725"),
)


@dataclass(frozen=True)
class Colors:
    title: str
    rgb: np.ndarray
    """One uint8 row for each cell that was asked for."""
    legend: tuple[tuple[str, str], ...] = ()
    """For categories: the label and "#rrggbb" of each that occurs among those cells."""
    limits: tuple[float, float] | None = None
    """For numbers: the values at the two ends of RAMP, which is viridis."""


def check_color(adata: AnnData, color: str) -> None:
    """Refuse a name that is no column of obs. It reads no values."""
    _find(adata, color)


def cell_colors(adata: AnnData, color: str, rows: np.ndarray | slice = slice(None)) -> Colors:
    """The colours of the cells in `rows`, as scanpy would give them. The object is not changed."""
    import pandas as pd

    owner, name, row_in_owner = _find(adata, color)
    table = owner.obs if isinstance(owner.obs, pd.DataFrame) else owner.obs[[name]].to_memory()
    column = table[name].array
    values = pd.Series(column[rows] if row_in_owner is None else column.take(row_in_owner[rows], allow_fill=True))
    if pd.api.types.is_any_real_numeric_dtype(values):
        return _by_number(color, values.to_numpy(dtype=float, na_value=np.nan))
    palette = adata.uns.get(f"{color}_colors", owner.uns.get(f"{name}_colors", ()))
    stored = np.array(palette, dtype=object, ndmin=1).tolist()  # read_lazy makes a Dask array even of this
    if not isinstance(values.dtype, pd.CategoricalDtype):
        labels = values.astype(object).map(str, na_action="ignore")
        values = pd.Series(pd.Categorical(labels, categories=sorted(labels.dropna().unique(), key=_natural_order)))
        if len(stored) != len(values.cat.categories):  # then nothing says which colour is whose
            stored = []
    return _by_category(color, values.cat.codes.to_numpy(), values.cat.categories, stored)


def ramp(shares: np.ndarray) -> np.ndarray:
    """The uint8 colours of values between 0 and 1."""
    stops, steps = np.linspace(0, 127, len(RAMP)), np.arange(128)
    table = np.column_stack([np.interp(steps, stops, channel) for channel in _to_rgb(list(RAMP)).T])
    return table.round().astype(np.uint8).take((shares * 127).round().astype(np.intp), axis=0)


def _find(adata: AnnData, color: str) -> tuple[Any, str, np.ndarray | None]:
    """The object that has the column, its name there, and for a modality each cell's row in it, or -1."""
    if adata is None or not isinstance(color, str):
        raise InputError(f"color should be the name of one column of obs, not this {type(color).__name__}.")
    known = list(adata.obs.columns)
    for modality, part in getattr(adata, "mod", {}).items():
        for name in part.obs.columns:
            if color == f"{modality}:{name}":
                return part, name, np.ravel(adata.obsmap[modality]).astype(np.int64) - 1
            known.append(f"{modality}:{name}")
    if color in adata.obs.columns:
        return adata, color, None
    raise InputError(f"color={color!r} is not a column of obs. {suggest(color, dict.fromkeys(known))}")


def _by_number(title: str, values: np.ndarray) -> Colors:
    finite = np.isfinite(values)
    low, high = (values[finite].min(), values[finite].max()) if finite.any() else (0.0, 0.0)
    rgb = ramp((np.where(finite, values, low) - low) / (high - low or 1.0))
    rgb[~finite] = _to_rgb([MISSING])
    return Colors(title, rgb, limits=(float(low), float(high)))


def _by_category(title: str, codes: np.ndarray, categories: Any, stored: list[Any]) -> Colors:
    present, place = np.unique(codes, return_inverse=True)
    named = present[present >= 0].tolist()
    palette = _as_hex([stored[code] for code in named]) if len(stored) >= len(categories) else None
    legend = list(zip(map(str, categories[named]), palette or map(_default_color, named), strict=True))
    missing = [("NA", MISSING)] * (len(present) - len(named))
    rgb = _to_rgb([shade for _, shade in missing + legend]).take(place, axis=0)
    return Colors(title, rgb, legend=(*legend, *missing))


def _default_color(code: int) -> str:
    if code < len(_DISTINCT):
        return _DISTINCT[code]
    golden_hue = code * 0.618034 % 1  # each new hue falls in the widest gap
    shade = colorsys.hls_to_rgb(golden_hue, 0.35 + 0.15 * (code % 3), 0.7)
    return "#" + bytes(round(255 * part) for part in shade).hex()


def _as_hex(palette: list[Any]) -> list[str] | None:
    """None for a palette that matplotlib cannot read, which scanpy also replaces with its default."""
    if all(re.fullmatch("#[0-9a-fA-F]{6}([0-9a-fA-F]{2})?", str(shade)) for shade in palette):
        return [str(shade)[:7].lower() for shade in palette]
    from matplotlib.colors import is_color_like, to_hex

    return [to_hex(shade) for shade in palette] if all(map(is_color_like, palette)) else None


def _to_rgb(shades: list[str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(shade[1:] for shade in shades)), np.uint8).reshape(-1, 3)


def _natural_order(label: str) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", label))]
