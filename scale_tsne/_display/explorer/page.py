"""Builds the page, which holds its data and its script, and so needs no network."""

import base64
import gzip
import json
import os
from collections.abc import Callable, Sequence
from importlib.resources import files

import jinja2
import numpy as np

from scale_tsne._display.pictures.colors import Amounts, Categories, Colors, on_ramp
from scale_tsne._display.pictures.contrast import for_dark_theme
from scale_tsne._display.pictures.html_legend import html_legend
from scale_tsne._display.pictures.palettes import ramp
from scale_tsne._display.pictures.places import Places
from scale_tsne._display.pictures.preview import density, to_png
from scale_tsne._display.pictures.sampling import is_rare, sample_rows
from scale_tsne._engine.storage.replacing import replacing

MAX_CELLS = 1_000_000
_GRID = 2**16 - 1  # places are sent as two bytes an axis
_DIGITS = 4  # of an amount's range: enough to show, and they pack well
_LEAST_DOT_PIXELS = 2
_LEAST_RARE_DOT_PIXELS = 6
_TOO_MANY_TO_ENLARGE = 2000


class Scene:
    """The cells that a viewer draws, in the order in which it draws them."""

    def __init__(
        self,
        places: Places,
        colorings: Sequence[Colors],
        names: Callable[[np.ndarray], Sequence[str]],
        max_cells: int = MAX_CELLS,
    ) -> None:
        self._places = places
        self.rows = sample_rows(places.n_cells, max_cells, colorings, places.has_place())

        span = (places.high - places.low).max() or 1.0
        self._step = span / _GRID
        self._points = self._to_grid(places.of(self.rows))
        self._names = _pack_names(names(self.rows))

    def _to_grid(self, points: np.ndarray) -> np.ndarray:
        """From the map's coordinates to the viewer's, with a row for each axis."""
        steps = (points - self._places.low[:, None]) / self._step
        return steps.round().astype(np.uint16)

    def to_map(self, points: np.ndarray) -> np.ndarray:
        """From the viewer's coordinates to the map's, with a row for each point."""
        return self._places.low + points * self._step

    def save_page(self, path: str | os.PathLike[str], colorings: Sequence[Colors]) -> None:
        """A page that stands alone. It holds these columns only, and opens on the first."""
        if colorings:
            described = [self.describe(each) for each in colorings]
            rgb = colorings[0].rgb(self.rows)
        else:
            described = [self.describe(None)]
            rgb = None
        png = to_png(self._points.T, rgb)  # for where scripts may not run
        data = {"framed": False, "colorings": described}
        page = self._render(colorings, data, still=base64.b64encode(png).decode())
        with replacing(path) as staged:
            staged.write_bytes(page.encode())

    def page_for_notebook(self, colorings: Sequence[Colors], genes: Sequence[str]) -> str:
        """It has the controls that need Python, which also sends it the colourings."""
        return self._render(colorings, {"framed": True, "colorings": []}, genes=genes)

    def describe(self, colors: Colors | None) -> dict[str, object]:
        """A colouring of the drawn cells: a code for each, and each code's label and colour."""
        categories = None
        if colors is None:
            right, up = self._points / _GRID
            levels, codes = np.unique(density(right, up), return_inverse=True)
            labels = []
            palette = on_ramp(ramp(), levels)
        elif isinstance(colors, Categories):
            levels, codes = np.unique(colors.codes[self.rows], return_inverse=True)
            categories = levels.tolist()
            labels = [colors.labels[level] for level in levels]
            palette = colors.palette[levels]
        else:
            levels, codes = np.unique(self._rounded_amounts(colors), return_inverse=True)
            labels = ["NA" if np.isnan(level) else f"{level:.12g}" for level in levels]
            palette = on_ramp(colors.ramp, colors.shares(levels))
        legends = {
            "light": html_legend(colors, clickable=True),
            "dark": html_legend(colors, clickable=True, dark=True),
        }
        palettes = {"light": _pack_pixels(palette), "dark": _pack_pixels(for_dark_theme(palette))}
        return {
            "title": "density" if colors is None else colors.title,
            "legends": legends,
            "categories": categories,
            "labels": labels,
            "palettes": palettes,
            "codes": _pack_array(codes.astype(np.min_scalar_type(len(levels)))),
        }

    def _rounded_amounts(self, colors: Amounts) -> np.ndarray:
        """Those of the drawn cells, with NaN for all that is not finite."""
        low, high = colors.limits
        magnitude = int(np.floor(np.log10(high - low)))
        values = colors.values[self.rows].astype(float).round(_DIGITS - 1 - magnitude)
        return np.where(np.isfinite(values), values, np.nan)

    def _render(self, colorings: Sequence[Colors], data: dict[str, object], **parts: object) -> str:
        x, y = self._points
        cells = [_pack_array(column) for column in (x, y, self._least_dot_sizes(colorings))]
        template = jinja2.Template(read_asset("page.html"), autoescape=True)
        return template.render(
            title=self._places.method,
            note=self._note(colorings),
            data=data | {"cells": cells, "names": self._names},
            script=read_asset("canvas.js") + read_asset("page.js"),
            **parts,
        )

    def _least_dot_sizes(self, colorings: Sequence[Colors]) -> np.ndarray:
        sizes = np.full(len(self.rows), _LEAST_DOT_PIXELS, np.uint8)
        rare = is_rare(self.rows, colorings)
        if rare.sum() < _TOO_MANY_TO_ENLARGE:
            sizes[rare] = _LEAST_RARE_DOT_PIXELS
        return sizes

    def _note(self, colorings: Sequence[Colors]) -> str:
        n_drawn = len(self.rows)
        n_placed = self._places.n_placed
        note = f"{n_drawn:,} cells."
        if n_drawn < n_placed:
            has_categories = any(isinstance(each, Categories) for each in colorings)
            kept = ", with the rare categories kept" if has_categories else ""
            note = f"A sample of {n_drawn:,} of {n_placed:,} cells is drawn{kept}."
        if n_unplaced := self._places.n_cells - n_placed:
            note += f" {n_unplaced:,} more have no place on this map."
        return note


def read_asset(name: str) -> str:
    """A script or a template of this folder."""
    return (files(__package__) / name).read_text("utf-8")


def _pack_names(names: Sequence[str]) -> str:
    text = json.dumps(list(map(str, names)), separators=(",", ":"))
    return _pack(text.encode())


def _pack_pixels(rgb: np.ndarray) -> dict[str, str]:
    """As a canvas holds them: red, green, blue and opacity in one number."""
    rgba = np.insert(rgb, 3, 255, axis=1)
    return _pack_array(rgba.view(np.uint32))


def _pack_array(numbers: np.ndarray) -> dict[str, str]:
    return {"type": f"Uint{8 * numbers.itemsize}Array", "bytes": _pack(numbers.tobytes())}


def _pack(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, compresslevel=3, mtime=0)).decode()
