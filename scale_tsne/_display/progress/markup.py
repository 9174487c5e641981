"""The HTML of the notebook display. All text is escaped here, and colours suit any theme."""

import html
from collections.abc import Iterable, Sequence
from time import monotonic

import numpy as np

from scale_tsne._display.pictures.colors import Colors
from scale_tsne._display.pictures.html_legend import html_legend
from scale_tsne._engine.runtime.events import Event

from .stages import Stage

_ACCENT = "#2196f3"
_FAILURE = "#e5484d"
_TRACK = "rgba(128,128,128,0.3)"
_MOST_CURVE_POINTS = 100
_CURVE_WIDTH = 240
_CURVE_HEIGHT = 70
_CURVE_MARGIN = 2


def bars(stages: Iterable[Stage], running: bool = True, busy: Stage | None = None) -> str:
    return "".join(_bar(stage, running, stage is busy) for stage in stages)


def cluster(event: Event) -> str:
    if not (event.workers or event.dashboard):
        return ""
    noun = "worker" if event.workers == 1 else "workers"
    facts = f"{event.workers} Dask {noun}"
    # A path is how JupyterHub's proxy is linked.
    if event.dashboard.startswith(("http://", "https://", "/")):
        link = f'href="{html.escape(event.dashboard)}" target="_blank" rel="noopener"'
        facts += f' · <a {link} style="color:{_ACCENT};text-decoration:underline">dashboard</a>'
    return _line_of_html(facts)


def kl_curve(history: Sequence[tuple[int, float]], total: int) -> str:
    """KL against the step, from some of the (step, KL) pairs."""
    if len(history) < 2:
        return ""
    chosen = np.unique(np.linspace(0, len(history) - 1, _MOST_CURVE_POINTS, dtype=int))
    steps, values = np.array([history[index] for index in chosen]).T
    heights = (values - values.min()) / (np.ptp(values) or 1.0)
    xs = _CURVE_MARGIN + (_CURVE_WIDTH - 2 * _CURVE_MARGIN) * (steps / total)
    ys = _CURVE_HEIGHT - _CURVE_MARGIN - (_CURVE_HEIGHT - 2 * _CURVE_MARGIN) * heights
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    curve = (
        f'<svg width="{_CURVE_WIDTH}" height="{_CURVE_HEIGHT}" role="img" aria-label="KL by step" '
        f'style="display:block;border:solid {_TRACK};border-width:0 0 1px 1px;margin-bottom:10px">'
        f'<polyline points="{points}" fill="none" stroke="{_ACCENT}" stroke-width="2"/></svg>'
    )
    return line(f"KL {values[-1]:.2f} at step {steps[-1]:.0f} of {total}") + curve


def legend(colors: Colors | None, drawn: int, n_cells: int) -> str:
    title = "Density" if colors is None else _text(colors.title)
    sample = f" ({drawn:,} of {n_cells:,} cells drawn)" if drawn < n_cells else ""
    entries = f'<div style="max-height:280px;overflow:auto">{html_legend(colors)}</div>'
    return _line_of_html(f"<b>{title}</b>{sample}{entries}")


def failure(message: str) -> str:
    style = f"border-left:3px solid {_FAILURE};padding-left:8px;margin-top:6px"
    return f'<div style="{style}">{line(message)}</div>'


def line(text: str) -> str:
    return _line_of_html(_text(text))


def _line_of_html(content: str) -> str:
    # The classes keep MathJax 2 and 3 from typesetting what stands between two dollar signs.
    style = "line-height:1.6;max-width:720px;overflow-wrap:anywhere"
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{content}</div>'


def _bar(stage: Stage, running: bool, busy: bool) -> str:
    color = _ACCENT
    if stage.finished:
        detail = stage.timing
    elif running:
        detail = stage.detail
    else:
        detail = f"stopped at {stage.percent}%"
        color = _FAILURE
    title = _text(stage.title)
    spinner = _spinner() if busy and not stage.finished else ""
    track = "display:inline-block;width:200px;height:8px;margin-right:10px"
    filling = f"display:block;width:{stage.percent}%;height:8px;background-color:{color}"
    return _line_of_html(
        f'<span style="display:inline-block;width:105px">{title}</span>'
        f'<span role="progressbar" aria-label="{title}" aria-valuenow="{stage.percent}" '
        f'style="{track};background-color:{_TRACK}"><span style="{filling}"></span></span>'
        f"{spinner}{_text(detail)}"
    )


def _spinner() -> str:
    """The browser turns it, so it moves without events too, as while kernels compile."""
    phase = monotonic() % 1  # so that each goes on from the last
    return (
        '<svg role="img" aria-label="working" width="12" height="12" viewBox="-6 -6 12 12" '
        'style="margin-right:6px">'
        f'<path d="M5 0A5 5 0 1 1 0-5" fill="none" stroke="{_ACCENT}" stroke-width="2">'
        '<animateTransform attributeName="transform" type="rotate" from="0" to="360" dur="1s" '
        f'begin="-{phase:.2f}s" repeatCount="indefinite"/></path></svg>'
    )


def _text(text: str, limit: int = 500) -> str:
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    return html.escape(text)
