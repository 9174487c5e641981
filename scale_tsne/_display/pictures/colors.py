"""A colouring of all cells, by categories or by amounts. Only `note_colors` changes the object."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self
from zlib import crc32

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.colors import Colormap
from natsort import natsorted

from scale_tsne._errors import InputError, suggest
from scale_tsne._study.anndata.private import viewed

from .blocks import blocks
from .color_names import Column, GeneSource, find_column, for_all_cells, read_obs_column
from .expression import read_genes
from .palettes import MISSING, Palette, category_palette, ramp, to_hex, to_rgb

LEGEND_LIMIT = 300
RARE_SHARE = 0.001
COUNTS_UNIT = "log(1 + normalised counts)"
_FEW_NUMBERS, _MOST_CLUSTERS = 50, 1000
_LONG_TAIL = 0.25  # of the range of the other cells


@dataclass(frozen=True)
class Shading:
    """The user's choices. The names are those of scanpy's arguments."""

    palette: Palette | None = None
    cmap: str | Colormap | None = None
    vmin: float | str | None = None
    vmax: float | str | None = None


@dataclass(frozen=True, eq=False)
class Categories:
    """The last label and the last colour are those of missing values, so that the code -1 finds them."""

    title: str
    codes: np.ndarray
    labels: list[str]
    palette: np.ndarray

    @cached_property
    def counts(self) -> np.ndarray:
        return self.count()

    @cached_property
    def rare(self) -> np.ndarray:
        """Which categories are so small that they would be lost among the others."""
        return np.append(self.counts[:-1] <= RARE_SHARE * self.counts[:-1].sum(), False)

    def count(self, among: np.ndarray | None = None) -> np.ndarray:
        counts = np.zeros(len(self.labels), np.int64)
        for rows in blocks(len(self.codes)):
            np.add.at(counts, self.codes[rows] if among is None else self.codes[rows][among[rows]], 1)
        return counts

    def legend(self) -> tuple[list[tuple[int, str, str]], int]:
        """The code, label and "#rrggbb" of each category that occurs, and how many small ones did not fit."""
        present = np.flatnonzero(self.counts[:-1])
        largest = np.sort(present[np.argsort(-self.counts[present], kind="stable")[:LEGEND_LIMIT]])
        codes = [*largest.tolist(), *([-1] if self.counts[-1] else [])]
        return [(code, self.labels[code], to_hex(self.palette[code])) for code in codes], len(present) - len(largest)

    def rgb(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.palette[self.codes[rows]]

    def only(self, groups: Sequence[str]) -> Self:
        """With all other categories in grey."""
        kept = np.append(np.isin(self.labels[:-1], groups), False)
        new_codes = np.where(kept, np.arange(len(kept)), -1).astype(self.codes.dtype)
        codes = np.concatenate([new_codes[self.codes[rows]] for rows in blocks(len(self.codes))])
        narrowed = replace(self, codes=codes, labels=[*self.labels[:-1], "other"])
        vars(narrowed)["rare"] = self.rare  # still judged against all cells
        return narrowed


@dataclass(frozen=True, eq=False)
class Amounts:
    title: str
    values: np.ndarray
    limits: tuple[float, float]
    """The values at the two ends of the ramp."""
    ramp: np.ndarray
    clipped: tuple[bool, bool] = (False, False)
    """Whether some values lie below and above the limits."""
    has_missing: bool = False
    unit: str = ""

    def shares(self, values: np.ndarray) -> np.ndarray:
        """Where values lie on the ramp, from 0 to 1. NaN stands for what is missing."""
        low, high = self.limits
        return np.where(np.isfinite(values), np.clip((values.astype(float) - low) / (high - low or 1.0), 0, 1), np.nan)

    def rgb(self, rows: np.ndarray | slice) -> np.ndarray:
        return on_ramp(self.ramp, self.shares(self.values[rows]))


Colors = Categories | Amounts


def on_ramp(shades: np.ndarray, shares: np.ndarray) -> np.ndarray:
    steps = np.nan_to_num(np.minimum(shares * len(shades), len(shades) - 1), nan=-1).astype(np.intp)
    return np.vstack([shades, to_rgb([MISSING])]).take(steps, axis=0)


def read_colors(
    adata: AnnData, names: Sequence[str], source: GeneSource | None = None, shading: Shading | None = None
) -> list[Colors]:
    """A colouring for each name. All names are checked first, and the genes of one matrix are read together."""
    source, shading = source or GeneSource(), shading or Shading()
    columns = {name: find_column(adata, name, source) for name in names}
    found: dict[str, Colors] = {}
    in_panels: dict[str, str] = {}
    for name in sorted(columns, key=lambda name: f"{name}_colors" not in adata.uns):  # stored colours lead
        if columns[name].slot == "obs":
            known = (_known_colors(adata, name) if shading.palette is None else {}) | in_panels
            found[name] = colors = _from_obs(adata, name, columns[name], shading, known)
            in_panels = colors_by_name(colors) | in_panels
    genes = {name: column for name, column in columns.items() if column.slot != "obs"}
    for name, values, were_counts in gene_values(adata, genes, source.layer):
        found[name] = _by_counts(name, values, shading) if were_counts else _by_amount(name, values, shading)
    return [found[name] for name in names]


def gene_values(adata: AnnData, genes: dict[str, Column], layer: str | None) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Each gene's name, its value in every cell, and whether it was raw counts. It takes one pass over each matrix."""
    for matrix in dict.fromkeys((column.modality, column.slot) for column in genes.values()):
        names = [name for name, column in genes.items() if (column.modality, column.slot) == matrix]
        table, were_counts = read_genes([genes[name] for name in names], layer)
        for name, values in zip(names, table, strict=True):
            yield name, for_all_cells(adata, genes[name], pd.Series(values, copy=False)).to_numpy(), were_counts


def note_colors(adata: AnnData, colorings: Sequence[Colors], shading: Shading) -> None:
    """Note the categories' colours in uns, which subsets inherit. anndata fits scanpy's list only to categoricals."""
    for each in colorings if shading.palette is None and not adata.is_view else ():
        key, colors = f"{each.title}_colors", colors_by_name(each)
        if "/" in key or len(colors) <= len(adata.uns.get(key, ())):  # a key with a slash could not be saved
            continue
        if key not in adata.uns and isinstance(adata, AnnData) and adata.obs[each.title].dtype == "category":
            adata.uns[key] = list(colors.values())
        else:  # by checksum, so that names do not outlive their column in a file that is shared
            adata.uns[f"{key}_by_name"] = np.array([(_checksum(label), shade) for label, shade in colors.items()])


def _known_colors(adata: AnnData, name: str) -> dict[str, str]:
    """A view has the whole object's colours. A name, unlike a cluster's number, has those stored for other columns."""
    if isinstance(adata, AnnData) and adata.is_view:
        return colors_by_name(read_colors(viewed(adata)[0], [name])[0])
    others = [each for each in adata.obs.columns if each != name and f"{each}_colors" in adata.uns]
    stored = (colors_by_name(_from_obs(adata, each, Column(adata, each), Shading(), {})) for each in others)
    return {label: shade for colors in stored for label, shade in colors.items() if not label.isdecimal()}


def colors_by_name(colors: Colors) -> dict[str, str]:
    """Each category's "#rrggbb", unless there are so many that colours tell nothing."""
    if isinstance(colors, Amounts) or len(colors.labels) > _MOST_CLUSTERS:
        return {}
    return dict(zip(colors.labels[:-1], map(to_hex, colors.palette), strict=False))


def _checksum(label: str) -> str:
    return f"{crc32(label.encode()):08x}"


def read_categories(adata: AnnData, name: str, option: str) -> Categories:
    """A column that must hold categories, for the option of that name."""
    if name not in adata.obs.columns:
        raise InputError(f"`{option}={name!r}` is no column of obs. {suggest(name, adata.obs.columns)}")
    (colors,) = read_colors(adata, [name])
    if not isinstance(colors, Categories):
        raise InputError(f"`{option}={name!r}` holds amounts. Name a column of categories.")
    return colors


def _from_obs(adata: AnnData, title: str, column: Column, shading: Shading, known: dict[str, str]) -> Colors:
    series = for_all_cells(adata, column, read_obs_column(column))
    palette = adata.uns.get(f"{title}_colors", column.owner.uns.get(f"{column.name}_colors", ()))
    stored = np.array(palette, dtype=object, ndmin=1).tolist()  # read_lazy makes a Dask array even of this
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, labels = series.array.codes, list(map(str, series.cat.categories))
    else:
        if pd.api.types.is_any_real_numeric_dtype(series):
            plain = isinstance(series.dtype, np.dtype)
            values = series.to_numpy() if plain else series.to_numpy(dtype=float, na_value=np.nan)
            wants_ramp = any(choice is not None for choice in (shading.cmap, shading.vmin, shading.vmax))
            if wants_ramp or (numbered := _as_cluster_numbers(values)) is None:
                return _by_amount(title, values, _without_long_tails(values, shading))
            codes, labels = numbered
        else:
            as_text = pd.Categorical(series.astype(object).map(str, na_action="ignore"))
            labels = ["False", "True"] if series.dtype.kind == "b" else natsorted(as_text.categories)
            codes = as_text.set_categories(labels).codes
        if len(stored) != len(labels):  # then nothing says which colour is whose
            stored = []
    if shading.palette is None and (noted := dict(np.array(adata.uns.get(f"{title}_colors_by_name", ())).tolist())):
        known = {label: noted[_checksum(label)] for label in labels if _checksum(label) in noted} | known
    shades = np.vstack([category_palette(labels, known, stored, shading.palette), to_rgb([MISSING])])
    return Categories(title, codes, [*labels, "missing" if "NA" in labels else "NA"], shades)


def _as_cluster_numbers(values: np.ndarray) -> tuple[np.ndarray, list[str]] | None:
    """Codes and labels, if the values are a few whole numbers, or count up without a gap as clusters do."""
    numbers = np.empty(0, values.dtype)
    for rows in blocks(len(values)):
        numbers = np.union1d(numbers, values[rows][np.isfinite(values[rows])])
        if len(numbers) > _MOST_CLUSTERS or (numbers % 1).any():
            return None
    if not len(numbers):
        return None
    counts_up = numbers[0] in (-1, 0, 1) and (np.diff(numbers) == 1).all() and len(numbers) < len(values)
    if len(numbers) > _FEW_NUMBERS and not counts_up:
        return None
    codes = np.empty(len(values), np.int16)
    for rows in blocks(len(values)):
        codes[rows] = np.where(np.isfinite(values[rows]), np.searchsorted(numbers, values[rows]), -1)
    return codes, [str(int(number)) for number in numbers]


def _without_long_tails(values: np.ndarray, shading: Shading) -> Shading:
    """A long tail, as the cells' totals have, would leave all other cells one colour. The user's own limits lead."""
    if shading.vmin is not None or shading.vmax is not None:
        return shading
    finite = values[np.isfinite(values)]
    if not finite.size or (least := float(finite.min())) == (most := float(finite.max())):
        return shading
    # Each end is judged without the cells at the other, so that a column of mostly zeros keeps its range.
    low = float(np.quantile(finite[finite < most], 0.01, method="lower", overwrite_input=True))
    high = float(np.quantile(finite[finite > least], 0.99, method="higher", overwrite_input=True))
    if low >= high:
        return shading
    longest_tail = _LONG_TAIL * (high - low)
    vmin = low if low - least > longest_tail else None
    vmax = high if most - high > longest_tail else None
    return replace(shading, vmin=vmin, vmax=vmax)


def _by_counts(title: str, values: np.ndarray, shading: Shading) -> Amounts:
    """The quantile is of the cells that express the gene, so that a rare type's marker keeps its range."""
    if shading.vmax is not None or not (expressed := values[values > 0]).size:
        return replace(_by_amount(title, values, shading), unit=COUNTS_UNIT)
    top = float(np.quantile(expressed, 0.99, overwrite_input=True))
    colors = _by_amount(title, values, replace(shading, vmax=top))
    return replace(colors, unit=COUNTS_UNIT + ", clipped at the 99th percentile above 0" * colors.clipped[1])


def _by_amount(title: str, values: np.ndarray, shading: Shading) -> Amounts:
    least, most, n_finite = np.inf, -np.inf, 0
    for rows in blocks(len(values)):
        if (finite := values[rows][np.isfinite(values[rows])]).size:
            least, most = min(least, float(finite.min())), max(most, float(finite.max()))
            n_finite += finite.size
    if not n_finite:
        return Amounts(title, values, (0.0, 1.0), ramp(shading.cmap), has_missing=True)
    low, high = _limit("vmin", shading.vmin, values, least), _limit("vmax", shading.vmax, values, most)
    if low > high:
        raise InputError(f"The colours of {title!r} would run from {low:g} down to {high:g}. Change `vmin` or `vmax`.")
    limits = (low, high if high > low else low + 1)
    return Amounts(title, values, limits, ramp(shading.cmap), (least < low, most > high), n_finite < len(values))


def _limit(option: str, choice: float | str | None, values: np.ndarray, default: float) -> float:
    try:
        if isinstance(choice, str) and choice.startswith("p"):
            return float(np.percentile(values[np.isfinite(values)], float(choice[1:]), overwrite_input=True))
        return default if choice is None else float(choice)
    except (TypeError, ValueError):
        raise InputError(f"`{option}={choice!r}` should be one number, or a percentile such as 'p99'.") from None
