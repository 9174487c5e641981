"""The HTML of the notebook display. All text is escaped here, and colours follow the notebook's theme."""

import html
from collections.abc import Iterable, Sequence
from time import monotonic

import numpy as np

from scale_tsne._display.pictures.colors import Colors
from scale_tsne._display.pictures.html_key import html_key
from scale_tsne._engine.runtime.events import Event

from .stages import Stage

_ACCENT, _FAILURE, _TRACK = "#2196f3", "#e5484d", "rgba(128,128,128,0.3)"


def bars(stages: Iterable[Stage], running: bool = True, busy: Stage | None = None) -> str:
    return "".join(_bar(stage, running, stage is busy) for stage in stages)


def cluster(event: Event) -> str:
    if not (event.workers or event.dashboard):
        return ""
    facts = f"{event.workers} Dask worker{'s' * (event.workers != 1)}"
    if event.dashboard.startswith(("http://", "https://", "/")):  # a path is how JupyterHub's proxy is linked
        link = f'href="{html.escape(event.dashboard)}" target="_blank" rel="noopener"'
        facts += f' · <a {link} style="color:{_ACCENT};text-decoration:underline">dashboard</a>'
    return line(facts, escape=False)


def kl_curve(history: Sequence[tuple[int, float]], total: int) -> str:
    """KL against the step, from at most 100 of the (step, KL) pairs."""
    if len(history) < 2:
        return ""
    steps, values = np.array(
        [history[index] for index in np.unique(np.linspace(0, len(history) - 1, 100, dtype=int))]
    ).T
    heights = (values - values.min()) / (np.ptp(values) or 1.0)
    points = " ".join(f"{2 + 236 * x:.1f},{68 - 66 * y:.1f}" for x, y in zip(steps / total, heights, strict=True))
    return line(f"KL {values[-1]:.2f} at step {steps[-1]:.0f} of {total}") + (
        f'<svg width="240" height="70" role="img" aria-label="KL by step" '
        f'style="display:block;border:solid {_TRACK};border-width:0 0 1px 1px;margin-bottom:10px">'
        f'<polyline points="{points}" fill="none" stroke="{_ACCENT}" stroke-width="2"/></svg>'
    )


def legend(colors: Colors | None, drawn: int, n_cells: int) -> str:
    title = f"<b>{_text(colors.title) if colors else 'Density'}</b>"
    sample = f" ({drawn:,} of {n_cells:,} cells drawn)" if drawn < n_cells else ""
    return line(f'{title}{sample}<div style="max-height:280px;overflow:auto">{html_key(colors)}</div>', escape=False)


def failure(message: str) -> str:
    style = f"border-left:3px solid {_FAILURE};padding-left:8px;margin-top:6px"
    return f'<div style="{style}">{line(message)}</div>'


def line(text: str, escape: bool = True) -> str:
    # The classes keep MathJax, versions 2 and 3, from typesetting what stands between two dollar signs.
    style = "line-height:1.6;max-width:720px;overflow-wrap:anywhere"
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{_text(text) if escape else text}</div>'


def _bar(stage: Stage, running: bool, busy: bool) -> str:
    shade = _ACCENT if running or stage.finished else _FAILURE
    detail = stage.timing if stage.finished else stage.detail if running else f"stopped at {stage.percent}%"
    title = _text(stage.title)
    return line(
        f'<span style="display:inline-block;width:105px">{title}</span>'
        f'<span role="progressbar" aria-label="{title}" aria-valuenow="{stage.percent}" '
        f'style="display:inline-block;width:200px;height:8px;margin-right:10px;background-color:{_TRACK}">'
        f'<span style="display:block;width:{stage.percent}%;height:8px;background-color:{shade}"></span></span>'
        f"{_spinner() if busy and not stage.finished else ''}{_text(detail)}",
        escape=False,
    )


def _spinner() -> str:
    """The browser turns it, so it moves without events too, as while kernels compile. Each goes on from the last."""
    turn = f'type="rotate" from="0" to="360" dur="1s" begin="-{monotonic() % 1:.2f}s" repeatCount="indefinite"'
    return (
        '<svg role="img" aria-label="working" width="12" height="12" viewBox="-6 -6 12 12" style="margin-right:6px">'
        f'<path d="M5 0A5 5 0 1 1 0-5" fill="none" stroke="{_ACCENT}" stroke-width="2">'
        f'<animateTransform attributeName="transform" {turn}/></path></svg>'
    )


def _text(text: str, limit: int = 500) -> str:
    return html.escape(text if len(text) <= limit else text[: limit - 1] + "…")
