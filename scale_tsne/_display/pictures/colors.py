"""A colouring of all cells, by categories or by amounts. Only `note_colors` changes the object."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self
from zlib import crc32

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.colors import Colormap
from natsort import natsorted

from scale_tsne._errors import InputError, suggest
from scale_tsne._study.anndata.private import viewed

from .blocks import blocks
from .color_names import Column, GeneSource, find_columns, for_all_cells, read_obs_column
from .expression import read_genes
from .palettes import MISSING, Palette, category_palette, ramp, to_hex, to_rgb

LEGEND_LIMIT = 300
RARE_SHARE = 0.001
MISSING_CODE = -1
COUNTS_UNIT = "log(1 + normalised counts)"
_FEW_NUMBERS = 50
_MOST_CLUSTERS = 1000
_LONG_TAIL = 0.25  # of the range of the other cells


@dataclass(frozen=True)
class Shading:
    """The user's choices. The names are those of scanpy's arguments."""

    palette: Palette | None = None
    cmap: str | Colormap | None = None
    vmin: float | str | None = None
    vmax: float | str | None = None

    @property
    def has_limits(self) -> bool:
        return self.vmin is not None or self.vmax is not None


class LegendEntry(NamedTuple):
    code: int
    label: str
    color: str
    """As "#rrggbb"."""


@dataclass(frozen=True, eq=False)
class Categories:
    """The last label and colour are those of missing values, so that the code -1 finds them."""

    title: str
    codes: np.ndarray
    labels: list[str]
    palette: np.ndarray
    rare_among_all: np.ndarray | None = None
    """What `rare` was before `only` turned other categories grey."""

    @cached_property
    def counts(self) -> np.ndarray:
        return self.count()

    @cached_property
    def rare(self) -> np.ndarray:
        """Which categories are so small that they would be lost among the others."""
        if self.rare_among_all is not None:
            return self.rare_among_all
        counts = self.counts[:-1]
        return np.append(counts <= RARE_SHARE * counts.sum(), False)

    def count(self, among: np.ndarray | None = None) -> np.ndarray:
        counts = np.zeros(len(self.labels), np.int64)
        for rows in blocks(len(self.codes)):
            codes = self.codes[rows]
            if among is not None:
                codes = codes[among[rows]]
            np.add.at(counts, codes, 1)
        return counts

    def legend(self) -> tuple[list[LegendEntry], int]:
        """An entry for each category that occurs, and how many small ones did not fit."""
        present = np.flatnonzero(self.counts[:-1])
        largest_first = present[np.argsort(-self.counts[present], kind="stable")]
        codes = sorted(largest_first[:LEGEND_LIMIT].tolist())
        n_left_out = len(present) - len(codes)
        if self.counts[MISSING_CODE]:
            codes.append(MISSING_CODE)
        entries = [
            LegendEntry(code, self.labels[code], to_hex(self.palette[code])) for code in codes
        ]
        return entries, n_left_out

    def rgb(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.palette[self.codes[rows]]

    def only(self, groups: Sequence[str]) -> Self:
        """With all other categories in grey."""
        kept = np.append(np.isin(self.labels[:-1], groups), False)
        new_codes = np.where(kept, np.arange(len(kept)), MISSING_CODE).astype(self.codes.dtype)
        codes = np.concatenate([new_codes[self.codes[rows]] for rows in blocks(len(self.codes))])
        labels = [*self.labels[:-1], "other"]
        return replace(self, codes=codes, labels=labels, rare_among_all=self.rare)

    def within(self, mask: np.ndarray) -> Self:
        """With all other cells in grey."""
        codes = np.where(mask, self.codes, MISSING_CODE).astype(self.codes.dtype)
        labels = [*self.labels[:-1], "other"]
        return replace(self, codes=codes, labels=labels, rare_among_all=self.rare)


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
        span = (high - low) or 1.0
        shares = np.clip((values.astype(float) - low) / span, 0, 1)
        return np.where(np.isfinite(values), shares, np.nan)

    def rgb(self, rows: np.ndarray | slice) -> np.ndarray:
        return on_ramp(self.ramp, self.shares(self.values[rows]))

    def within(self, mask: np.ndarray) -> Self:
        """With all other cells in grey."""
        return replace(self, values=np.where(mask, self.values, np.nan), has_missing=True)


Colors = Categories | Amounts


def on_ramp(rgb: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The colour of a ramp at each share from 0 to 1, and grey for NaN."""
    steps = np.minimum(shares * len(rgb), len(rgb) - 1)
    steps = np.nan_to_num(steps, nan=MISSING_CODE).astype(np.intp)
    return _with_missing_color(rgb).take(steps, axis=0)


def _with_missing_color(rgb: np.ndarray) -> np.ndarray:
    return np.vstack([rgb, to_rgb([MISSING])])


def read_colors(
    adata: AnnData,
    names: Sequence[str],
    source: GeneSource | None = None,
    shading: Shading | None = None,
) -> list[Colors]:
    """A colouring for each name. All are checked first, and a matrix's genes are read together."""
    source = source or GeneSource()
    shading = shading or Shading()
    columns = find_columns(adata, names, source)
    of_obs = {name: column for name, column in columns.items() if column.matrix is None}
    genes = {name: column for name, column in columns.items() if column.matrix is not None}

    found = _color_columns(adata, of_obs, shading)
    for name, values, were_counts in gene_values(adata, genes, source):
        color_by = _by_counts if were_counts else _by_amount
        found[name] = color_by(genes[name].title, values, shading)
    return [found[name] for name in names]


def read_categories(adata: AnnData, name: str, option: str) -> Categories:
    """A column that must hold categories, for the option of that name."""
    if name not in adata.obs.columns:
        hint = suggest(name, adata.obs.columns)
        raise InputError(f"`{option}={name!r}` is no column of obs. {hint}")
    (colors,) = read_colors(adata, [name])
    if not isinstance(colors, Categories):
        raise InputError(f"`{option}={name!r}` holds amounts. Name a column of categories.")
    return colors


def gene_values(
    adata: AnnData, genes: dict[str, Column], source: GeneSource
) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Each gene's name, its value in every cell, and whether it was raw counts.

    It takes one pass over each matrix.
    """
    names_by_matrix: dict[tuple[str | None, str | None], list[str]] = {}
    for name, column in genes.items():
        names_by_matrix.setdefault((column.modality, column.matrix), []).append(name)
    for names in names_by_matrix.values():
        table, were_counts = read_genes([genes[name] for name in names], source)
        for name, values in zip(names, table, strict=True):
            series = for_all_cells(adata, genes[name], pd.Series(values, copy=False))
            yield name, series.to_numpy(), were_counts


def note_colors(adata: AnnData, colorings: Sequence[Colors], shading: Shading) -> None:
    """Note the categories' colours in uns, which subsets inherit."""
    if shading.palette is not None or adata.is_view:
        return
    for each in colorings:
        key = f"{each.title}_colors"
        if "/" in key:  # it could not be saved
            continue
        colors = colors_by_name(each)
        if len(colors) <= len(adata.uns.get(key, ())):
            continue
        # In a subset, anndata fits scanpy's list only to a categorical column.
        is_categorical = isinstance(adata, AnnData) and adata.obs[each.title].dtype == "category"
        if is_categorical and key not in adata.uns:
            adata.uns[key] = list(colors.values())
        else:
            # By checksum, so that names do not outlive their column in a file that is shared.
            pairs = [(_checksum(label), color) for label, color in colors.items()]
            adata.uns[f"{key}_by_name"] = np.array(pairs)


def colors_by_name(colors: Colors) -> dict[str, str]:
    """Each category's "#rrggbb", unless there are so many that colours tell nothing."""
    if isinstance(colors, Amounts) or len(colors.labels) > _MOST_CLUSTERS:
        return {}
    return dict(zip(colors.labels[:-1], map(to_hex, colors.palette), strict=False))


def _checksum(label: str) -> str:
    return f"{crc32(label.encode()):08x}"


def _color_columns(
    adata: AnnData, columns: dict[str, Column], shading: Shading
) -> dict[str, Colors]:
    """A label has one colour in all of these columns of obs. Those with stored colours lead."""
    found: dict[str, Colors] = {}
    given_so_far: dict[str, str] = {}
    for name in sorted(columns, key=lambda name: f"{name}_colors" not in adata.uns):
        known = given_so_far
        if shading.palette is None:
            known = _known_colors(adata, name) | given_so_far
        found[name] = _from_obs(adata, name, columns[name], shading, known)
        given_so_far = colors_by_name(found[name]) | given_so_far
    return found


def _known_colors(adata: AnnData, name: str) -> dict[str, str]:
    """A view has the whole object's colours. Otherwise, those stored for other columns."""
    if isinstance(adata, AnnData) and adata.is_view:
        whole = viewed(adata)[0]
        (colors,) = read_colors(whole, [name])
        return colors_by_name(colors)
    known: dict[str, str] = {}
    for other in adata.obs.columns:
        if other != name and f"{other}_colors" in adata.uns:
            colors = _from_obs(adata, other, Column(adata, other), Shading(), known={})
            known |= colors_by_name(colors)
    # A name means the same in another column, but a cluster's number does not.
    return {label: color for label, color in known.items() if not label.isdecimal()}


def _from_obs(
    adata: AnnData, title: str, column: Column, shading: Shading, known: dict[str, str]
) -> Colors:
    series = for_all_cells(adata, column, read_obs_column(column))
    is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
    if is_categorical:
        codes = series.array.codes
        labels = list(map(str, series.cat.categories))
    elif pd.api.types.is_any_real_numeric_dtype(series):
        values = _as_numbers(series)
        wants_ramp = shading.cmap is not None or shading.has_limits
        clusters = None if wants_ramp else _as_cluster_numbers(values)
        if clusters is None:
            return _by_amount(title, values, _without_long_tails(values, shading))
        codes, labels = clusters
    else:
        codes, labels = _as_text_categories(series)

    stored = _stored_palette(adata, title, column)
    if not is_categorical and len(stored) != len(labels):  # nothing says which colour is whose
        stored = []
    if shading.palette is None:
        known = _noted_colors(adata, title, labels) | known
    rgb = category_palette(labels, known, stored, shading.palette)
    missing_label = "missing" if "NA" in labels else "NA"
    return Categories(title, codes, [*labels, missing_label], _with_missing_color(rgb))


def _stored_palette(adata: AnnData, title: str, column: Column) -> list[str]:
    """scanpy's list of colours: the whole object's, or else the modality's."""
    of_owner = column.owner.uns.get(f"{column.name}_colors", ())
    stored = adata.uns.get(f"{title}_colors", of_owner)
    # read_lazy makes a Dask array even of this.
    return np.array(stored, dtype=object, ndmin=1).tolist()


def _noted_colors(adata: AnnData, title: str, labels: list[str]) -> dict[str, str]:
    """Those that `note_colors` stored by checksum."""
    pairs = np.array(adata.uns.get(f"{title}_colors_by_name", ()))
    noted = dict(pairs.tolist())
    if not noted:
        return {}
    return {label: noted[_checksum(label)] for label in labels if _checksum(label) in noted}


def _as_numbers(series: pd.Series) -> np.ndarray:
    if isinstance(series.dtype, np.dtype):
        return series.to_numpy()
    return series.to_numpy(dtype=float, na_value=np.nan)  # one of pandas' nullable types


def _as_text_categories(series: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Codes and labels, in their natural order."""
    as_text = pd.Categorical(series.astype(object).map(str, na_action="ignore"))
    labels = ["False", "True"] if series.dtype.kind == "b" else natsorted(as_text.categories)
    return as_text.set_categories(labels).codes, labels


def _as_cluster_numbers(values: np.ndarray) -> tuple[np.ndarray, list[str]] | None:
    """Codes and labels, if the values are a few whole numbers, or count up as clusters do."""
    numbers = np.empty(0, values.dtype)
    for rows in blocks(len(values)):
        numbers = np.union1d(numbers, _finite(values[rows]))
        has_fractions = (numbers % 1).any()
        if has_fractions or len(numbers) > _MOST_CLUSTERS:
            return None
    if not len(numbers):
        return None

    counts_up = numbers[0] in (-1, 0, 1) and (np.diff(numbers) == 1).all()
    some_repeat = len(numbers) < len(values)
    if len(numbers) > _FEW_NUMBERS and not (counts_up and some_repeat):
        return None

    codes = np.empty(len(values), np.int16)
    for rows in blocks(len(values)):
        block = values[rows]
        codes[rows] = np.where(np.isfinite(block), np.searchsorted(numbers, block), MISSING_CODE)
    return codes, [str(int(number)) for number in numbers]


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]


def _without_long_tails(values: np.ndarray, shading: Shading) -> Shading:
    """A long tail, as the cells' totals have, would leave all other cells one colour."""
    if shading.has_limits:
        return shading
    finite = _finite(values)
    if not finite.size:
        return shading
    least, most = float(finite.min()), float(finite.max())
    if least == most:
        return shading
    # Each end is judged without the cells at the other, so that a column of mostly zeros keeps its
    # range.
    low = float(np.quantile(finite[finite < most], 0.01, method="lower", overwrite_input=True))
    high = float(np.quantile(finite[finite > least], 0.99, method="higher", overwrite_input=True))
    if low >= high:
        return shading
    longest_tail = _LONG_TAIL * (high - low)
    vmin = low if low - least > longest_tail else None
    vmax = high if most - high > longest_tail else None
    return replace(shading, vmin=vmin, vmax=vmax)


def _by_counts(title: str, values: np.ndarray, shading: Shading) -> Amounts:
    """The quantile is of the cells that express the gene, so that a rare marker keeps its range."""
    if shading.vmax is not None or not (values > 0).any():
        return replace(_by_amount(title, values, shading), unit=COUNTS_UNIT)
    top = float(np.quantile(values[values > 0], 0.99, overwrite_input=True))
    colors = _by_amount(title, values, replace(shading, vmax=top))
    _, clipped_above = colors.clipped
    unit = COUNTS_UNIT
    if clipped_above:
        unit += ", clipped at the 99th percentile above 0"
    return replace(colors, unit=unit)


def _by_amount(title: str, values: np.ndarray, shading: Shading) -> Amounts:
    least, most = np.inf, -np.inf
    n_finite = 0
    for rows in blocks(len(values)):
        finite = _finite(values[rows])
        if finite.size:
            least = min(least, float(finite.min()))
            most = max(most, float(finite.max()))
            n_finite += finite.size
    if not n_finite:
        return Amounts(title, values, (0.0, 1.0), ramp(shading.cmap), has_missing=True)

    low = _limit("vmin", shading.vmin, values, default=least)
    high = _limit("vmax", shading.vmax, values, default=most)
    if low > high:
        raise InputError(
            f"The colours of {title!r} would run from {low:g} down to {high:g}. "
            "Change `vmin` or `vmax`."
        )
    return Amounts(
        title,
        values,
        limits=(low, high if high > low else low + 1),
        ramp=ramp(shading.cmap),
        clipped=(least < low, most > high),
        has_missing=n_finite < len(values),
    )


def _limit(option: str, choice: float | str | None, values: np.ndarray, default: float) -> float:
    if choice is None:
        return default
    try:
        if isinstance(choice, str) and choice.startswith("p"):
            percent = float(choice[1:])
            return float(np.percentile(_finite(values), percent, overwrite_input=True))
        return float(choice)
    except (TypeError, ValueError):
        raise InputError(
            f"`{option}={choice!r}` should be one number, or a percentile such as 'p99'."
        ) from None
