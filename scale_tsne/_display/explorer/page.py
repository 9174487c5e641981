"""Builds the page, which holds its data and its script, and so needs no network."""

import base64
import gzip
import json
from collections.abc import Callable, Sequence
from importlib.resources import files

import jinja2
import numpy as np

from scale_tsne._display.pictures.colors import Categories, Colors, on_ramp
from scale_tsne._display.pictures.contrast import for_dark_theme
from scale_tsne._display.pictures.html_key import html_key
from scale_tsne._display.pictures.palettes import ramp
from scale_tsne._display.pictures.places import Places
from scale_tsne._display.pictures.preview import density, to_png
from scale_tsne._display.pictures.sampling import is_rare, sample_rows

MAX_CELLS = 1_000_000
_GRID = 2**16 - 1  # places are sent as two bytes an axis


class Scene:
    """The cells that a viewer draws, in the order in which it draws them."""

    def __init__(
        self,
        places: Places,
        colorings: Sequence[Colors],
        names: Callable[[np.ndarray], Sequence[str]],
        max_cells: int = MAX_CELLS,
    ) -> None:
        self._places, self._step = places, ((places.high - places.low).max() or 1.0) / _GRID
        self.rows = sample_rows(places.n_cells, max_cells, colorings, places.has_place())
        self._points = ((places.of(self.rows) - places.low[:, None]) / self._step).round().astype(np.uint16)
        self._names = _pack(json.dumps(list(map(str, names(self.rows))), separators=(",", ":")).encode())

    def to_map(self, points: np.ndarray) -> np.ndarray:
        """From the viewer's coordinates to the map's, with a row for each point."""
        return self._places.low + points * self._step

    def page(self, colorings: Sequence[Colors]) -> str:
        """A page that stands alone. It holds these columns and no others, and opens on the first."""
        shown: Sequence[Colors | None] = colorings or [None]
        still = to_png(self._points.T, colorings[0].rgb(self.rows) if colorings else None)
        data = {"framed": False, "colorings": [self.describe(each) for each in shown]}
        return self._render(colorings, data, still=base64.b64encode(still).decode())  # for where scripts may not run

    def page_for_notebook(self, colorings: Sequence[Colors], genes: Sequence[str]) -> str:
        """It has the controls that need Python, which also sends it the colourings."""
        return self._render(colorings, {"framed": True, "colorings": []}, genes=genes)

    def _render(self, colorings: Sequence[Colors], data: dict[str, object], **parts: object) -> str:
        here, rare = files(__package__), is_rare(self.rows, colorings)
        least_sizes = np.where(rare & (rare.sum() < 2000), 6, 2).astype(np.uint8)
        cells = [_pack_array(column) for column in (*self._points, least_sizes)]
        return jinja2.Template((here / "page.html").read_text("utf-8"), autoescape=True).render(
            title=self._places.axis_names[0].rsplit(" ", 1)[0],
            note=self._note(colorings),
            data=data | {"cells": cells, "names": self._names},
            script="".join((here / name).read_text("utf-8") for name in ("canvas.js", "page.js")),
            **parts,
        )

    def describe(self, colors: Colors | None) -> dict[str, object]:
        """A colouring of the drawn cells, as a code for each cell, and a label and a colour for each code."""
        if colors is None:
            levels, codes = np.unique(density(*self._points / _GRID), return_inverse=True)
            labels, palette = [], on_ramp(ramp(), levels)
        elif isinstance(colors, Categories):
            levels, codes = np.unique(colors.codes[self.rows], return_inverse=True)
            labels, palette = [colors.labels[level] for level in levels], colors.palette[levels]
        else:
            # Four digits of the range are enough to show, and they pack well.
            decimals = 3 - int(np.floor(np.log10(colors.limits[1] - colors.limits[0])))
            values = colors.values[self.rows].astype(float).round(decimals)
            levels, codes = np.unique(np.where(np.isfinite(values), values, np.nan), return_inverse=True)
            labels = ["NA" if np.isnan(level) else f"{level:.12g}" for level in levels]
            palette = on_ramp(colors.ramp, colors.shares(levels))
        return {
            "title": "density" if colors is None else colors.title,
            "keys": {"light": html_key(colors, clickable=True), "dark": html_key(colors, clickable=True, dark=True)},
            "categories": levels.tolist() if isinstance(colors, Categories) else None,
            "labels": labels,
            "palettes": {"light": _pack_pixels(palette), "dark": _pack_pixels(for_dark_theme(palette))},
            "codes": _pack_array(codes.astype(np.min_scalar_type(len(levels)))),
        }

    def _note(self, colorings: Sequence[Colors]) -> str:
        drawn, placed, n_cells = len(self.rows), self._places.n_placed, self._places.n_cells
        note = f"{drawn:,} cells."
        if drawn < placed:
            kept = any(isinstance(each, Categories) for each in colorings)
            note = f"A sample of {drawn:,} of {placed:,} cells is drawn{', with the rare categories kept' * kept}."
        return note + f" {n_cells - placed:,} more have no place on this map." * (placed < n_cells)


def _pack_pixels(shades: np.ndarray) -> dict[str, str]:
    """As a canvas holds them: red, green, blue and opacity in one number."""
    return _pack_array(np.insert(shades, 3, 255, axis=1).view(np.uint32))


def _pack_array(numbers: np.ndarray) -> dict[str, str]:
    return {"type": f"Uint{8 * numbers.itemsize}Array", "bytes": _pack(numbers.tobytes())}


def _pack(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, compresslevel=3, mtime=0)).decode()
