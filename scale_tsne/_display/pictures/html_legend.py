"""The legend in HTML, for the live display and for the viewer. All text is escaped here."""

from html import escape

import numpy as np

from .colors import Amounts, Categories, Colors
from .contrast import for_dark_theme
from .palettes import MISSING, ramp, to_hex

_SWATCH = "display:inline-block;width:9px;height:9px;margin-right:4px;border:1px solid gray"
_RAMP_STEP = '<span style="display:inline-block;width:6px;height:10px;background-color:{}"></span>'
_RAMP_STRIDE = 15  # of its 256 colours, this takes the first and the last


def html_legend(colors: Colors | None, clickable: bool = False, dark: bool = False) -> str:
    """Without colours it explains density. A clickable entry is a button that holds its code."""
    if isinstance(colors, Categories):
        return _of_categories(colors, clickable, dark)
    if isinstance(colors, Amounts):
        return _of_amounts(colors, dark)
    return f"sparse {_color_bar(ramp(), dark)} dense"


def _of_categories(colors: Categories, clickable: bool, dark: bool) -> str:
    entries, n_left_out = colors.legend()
    codes = [entry.code for entry in entries]
    parts = []
    for entry, color in zip(entries, _in_theme(colors.palette[codes], dark), strict=True):
        parts.append(_entry(entry.label, color, entry.code if clickable else None))
    if n_left_out:
        parts.append(f'<span style="grid-column:1/-1">and {n_left_out:,} smaller ones</span>')
    return " ".join(parts)


def _of_amounts(colors: Amounts, dark: bool) -> str:
    low, high = colors.limits
    clipped_below, clipped_above = colors.clipped
    at_most = "≤" if clipped_below else ""
    at_least = "≥" if clipped_above else ""
    lines = [f"{at_most}{low:.4g} {_color_bar(colors.ramp, dark)} {at_least}{high:.4g}"]
    if colors.unit:
        lines.append(escape(colors.unit))
    if colors.has_missing:
        lines.append(_entry("NA", MISSING))
    return "<br>".join(lines)


def _entry(label: str, color: str, code: int | None = None) -> str:
    content = f'<span style="{_SWATCH};background-color:{color}"></span>{escape(label)}'
    if code is None:
        return f'<span style="display:inline-block;margin-right:10px">{content}</span>'
    return f'<button data-code="{code}">{content}</button>'


def _color_bar(rgb: np.ndarray, dark: bool) -> str:
    """Steps, because Jupyter removes gradients from a notebook that is not trusted."""
    steps = _in_theme(rgb[::_RAMP_STRIDE], dark)
    return "".join(_RAMP_STEP.format(color) for color in steps)


def _in_theme(rgb: np.ndarray, dark: bool) -> list[str]:
    if dark:
        rgb = for_dark_theme(rgb)
    return [to_hex(row) for row in rgb]
