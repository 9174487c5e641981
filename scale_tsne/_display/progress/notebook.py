"""The display in Jupyter: a widget while the run lasts, then a plain picture and a line that a saved notebook keeps."""

import base64
import math
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from anndata import AnnData
from IPython.display import DisplayHandle, display

from scale_tsne._display.pictures.colors import read_colors
from scale_tsne._display.pictures.preview import to_png
from scale_tsne._display.pictures.sampling import sample_rows
from scale_tsne._engine.runtime.events import Event
from scale_tsne._engine.storage.checkpoint import Checkpoint

from . import markup
from .base import Display
from .stages import Pace, Stages

if TYPE_CHECKING:
    from .live_view import Widget

CELLS_DRAWN = 30_000
PICTURE_WIDTH = 400  # on the page; the picture has more pixels, for sharp screens


class NotebookDisplay(Display):
    """Without ipywidgets it shows only the bars until the final picture."""

    def __init__(self, adata: AnnData | None, color: str | None, checkpoint: Checkpoint | None) -> None:
        self._stages, self._checkpoint = Stages(), checkpoint
        self._bar_pace, self._picture_pace = Pace(0.25), Pace(0.5, share=0.01)
        self._kl: list[tuple[int, float]] = []
        self._n_cells = 0 if adata is None else adata.n_obs
        colors = None if adata is None or color is None else read_colors(adata, [color])[0]
        self._rows = sample_rows(self._n_cells, CELLS_DRAWN, [colors] if colors else [])
        # Only the sample's colours are held while the run lasts.
        self._rgb = None if colors is None else colors.rgb(self._rows)
        self._key = markup.legend(colors, len(self._rows), self._n_cells)
        self._png, self._summary = b"", ""
        self._widget: Widget | None = None
        self._output: DisplayHandle | None = None  # opened by the first event, so that a refused call leaves no trace

    def __call__(self, event: Event) -> None:
        news = self._stages.update(event)
        if self._output is None:
            self._open()
        if event.kl is not None and math.isfinite(event.kl):
            self._note_kl(event.done, event.kl)
        if self._bar_pace.due() or news:
            self._show_bars(event)
            self._bar_pace.rest()
        if self._widget and event.positions and event.done < event.total and self._picture_pace.due():
            if not self._n_cells:
                self._choose_rows(len(event.positions(slice(None))))
            self._draw(event.positions(self._rows))
            self._show_picture(self._widget)
            self._picture_pace.rest()

    def finish(self, coordinates: np.ndarray, record: Mapping[str, Any]) -> None:
        self._summary = self._stages.summary(coordinates, record)
        if not self._n_cells:
            self._choose_rows(len(coordinates))
        self._draw(coordinates[self._rows])

    def close(self, error: BaseException | None) -> None:
        """Put plain outputs in the widget's place. They need no kernel, no widget state and no trust."""
        if self._output is None and not self._summary:
            return
        if self._summary:
            text, page = self._summary, markup.line(self._summary)
        elif error is None:
            text, page = self._text_bars(), markup.bars(self._stages.by_name.values())
        else:
            text = _explain(error, self._checkpoint)
            page = markup.bars(self._stages.by_name.values(), running=False) + markup.failure(text)
        outputs = [_output({"text/html": self._key * bool(self._png) + page, "text/plain": text})]
        if self._png:
            outputs.insert(0, _output({"image/png": base64.b64encode(self._png).decode(), "text/plain": "<t-SNE map>"}))
        for show, output in zip((self._output.update if self._output else display, display), outputs, strict=False):
            show(output["data"], raw=True, metadata=output["metadata"])
        if self._widget:
            if self._png:
                self._show_picture(self._widget)
            self._widget.end(page, outputs)

    def _open(self) -> None:
        if find_spec("ipywidgets"):
            from .live_view import Widget

            self._widget = Widget(PICTURE_WIDTH)
        self._output = display(self._widget.bundle() if self._widget else {"text/plain": ""}, raw=True, display_id=True)

    def _show_bars(self, event: Event) -> None:
        bars = markup.bars(self._stages.by_name.values(), busy=self._stages.current)
        if self._widget:
            self._widget.bars.value = bars
            # Stages on the driver report no workers, and the link should outlast them.
            self._widget.cluster.value = markup.cluster(event) or self._widget.cluster.value
            if event.kl is not None:
                self._widget.curve.value = markup.kl_curve(self._kl, event.total)
        elif self._output:
            self._output.update({"text/html": bars, "text/plain": self._text_bars()}, raw=True)

    def _text_bars(self) -> str:
        return "\n".join(
            f"{stage.title:<14}[{'#' * (stage.percent // 5):<20}] {stage.percent:>3}%  {stage.detail or stage.timing}"
            for stage in self._stages.by_name.values()
        )

    def _note_kl(self, step: int, kl: float) -> None:
        if self._kl and step < self._kl[-1][0]:  # another descent has begun
            self._kl.clear()
        self._kl.append((step, kl))

    def _choose_rows(self, n_cells: int) -> None:
        self._n_cells, self._rows = n_cells, sample_rows(n_cells, CELLS_DRAWN)
        self._key = markup.legend(None, len(self._rows), n_cells)

    def _draw(self, points: np.ndarray) -> None:
        self._png = to_png(points, self._rgb)

    def _show_picture(self, widget: "Widget") -> None:
        widget.show_picture(self._png)
        widget.legend.value = self._key


def _output(data: dict[str, str]) -> dict[str, object]:
    return {"output_type": "display_data", "data": data, "metadata": {"image/png": {"width": PICTURE_WIDTH}}}


def _explain(error: BaseException, checkpoint: Checkpoint | None) -> str:
    if not isinstance(error, KeyboardInterrupt):
        return f"{type(error).__name__}: {error}"
    if checkpoint is None:
        kept = "Nothing was kept."
    elif checkpoint.folder is None:
        kept = "Nothing was kept, because the run had no `checkpoint` folder."
    elif not checkpoint.kept:
        kept = f"Nothing was saved in {checkpoint.folder} yet, so running the cell again starts anew."
    elif not checkpoint.used:
        kept = f"This run had not yet saved or read anything in {checkpoint.folder}, and what was there is unchanged."
    else:
        kept = f"Kept in {checkpoint.folder}: {checkpoint.kept}. Running the cell again continues from there."
    return f"Interrupted. The object is unchanged. {kept}"
