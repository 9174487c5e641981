"""What explains the colours in HTML, for the live display and for the viewer. All text is escaped here."""

from html import escape

from .colors import Amounts, Categories, Colors
from .palettes import MISSING, ramp, to_hex


def html_key(colors: Colors | None, clickable: bool = False) -> str:
    """Without colours it is the key to density. A clickable entry is a button that holds its category's code."""
    if isinstance(colors, Categories):
        entries, hidden = colors.legend()
        parts = [_entry(label, shade, code if clickable else None) for code, label, shade in entries]
        return " ".join(parts) + (f" and {hidden:,} smaller ones" if hidden else "")
    if not isinstance(colors, Amounts):
        return f"sparse {_scale([to_hex(shade) for shade in ramp()[::15]])} dense"
    (low, high), (below, above) = colors.limits, colors.clipped
    scale = f"{'≤' * below}{low:.4g} {_scale([to_hex(shade) for shade in colors.ramp[::15]])} {'≥' * above}{high:.4g}"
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
