"""What explains the colours in HTML, for the live display and for the viewer. All text is escaped here."""

from html import escape

import numpy as np

from .colors import Amounts, Categories, Colors
from .contrast import for_dark_theme
from .palettes import MISSING, ramp, to_hex


def html_key(colors: Colors | None, clickable: bool = False, dark: bool = False) -> str:
    """Without colours it is the key to density. A clickable entry is a button that holds its category's code."""

    def in_theme(shades: np.ndarray) -> list[str]:
        return [to_hex(shade) for shade in (for_dark_theme(shades) if dark else shades)]

    if isinstance(colors, Categories):
        entries, hidden = colors.legend()
        codes = [code for code, _, _ in entries]
        shades = zip(codes, in_theme(colors.palette[codes]), strict=True)
        parts = [_entry(colors.labels[code], shade, code if clickable else None) for code, shade in shades]
        if hidden:
            parts.append(f'<span style="grid-column:1/-1">and {hidden:,} smaller ones</span>')
        return " ".join(parts)
    if not isinstance(colors, Amounts):
        return f"sparse {_scale(in_theme(ramp()[::15]))} dense"
    (low, high), (below, above) = colors.limits, colors.clipped
    scale = f"{'≤' * below}{low:.4g} {_scale(in_theme(colors.ramp[::15]))} {'≥' * above}{high:.4g}"
    return "<br>".join(filter(None, [scale, escape(colors.unit), _entry("NA", MISSING) * colors.has_missing]))


def _entry(label: str, shade: str, code: int | None = None) -> str:
    swatch = (
        f"display:inline-block;width:9px;height:9px;margin-right:4px;border:1px solid gray;background-color:{shade}"
    )
    content = f'<span style="{swatch}"></span>{escape(label)}'
    if code is None:
        return f'<span style="display:inline-block;margin-right:10px">{content}</span>'
    return f'<button data-code="{code}">{content}</button>'


def _scale(shades: list[str]) -> str:
    """Steps, because Jupyter removes gradients from a notebook that is not trusted."""
    step = '<span style="display:inline-block;width:6px;height:10px;background-color:{}"></span>'
    return "".join(map(step.format, shades))
