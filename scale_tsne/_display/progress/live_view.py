"""The live view of a run, made of stock widgets that ipywidgets 7 and 8 both have."""

import os
from collections import deque
from importlib.util import find_spec

import ipywidgets

_KEPT = 10
_ended: deque["Widget"] = deque()


class Widget:
    """Each part is a widget of its own, so that a change sends only that part."""

    def __init__(self, picture_width: int) -> None:
        # Widgets share what they can: each new layout or style is another model for the browser to be told of.
        plain = ipywidgets.Layout()
        self.bars = ipywidgets.HTML(layout=plain)
        style = self.bars.style
        self.cluster, self.curve, self.legend = (ipywidgets.HTML(layout=plain, style=style) for _ in range(3))
        frame = ipywidgets.Layout(width=f"{picture_width}px", margin="6px 14px 0 2px", display="none")
        self.picture = ipywidgets.Image(format="png", layout=frame)
        column = ipywidgets.Layout(width="290px")
        side = ipywidgets.VBox([self.curve, self.legend], layout=column)
        row = ipywidgets.Layout(flex_flow="row wrap", align_items="flex-start")
        lower = ipywidgets.Box([self.picture, side], layout=row)
        self.root = ipywidgets.VBox([self.bars, self.cluster, lower], layout=plain)
        self._parts = [self.root, lower, side, self.picture, self.bars, self.cluster, self.curve, self.legend]
        self._parts += [plain, style, frame, column, row]

    def bundle(self) -> dict[str, object]:
        """What to display. The text stands in where widgets cannot be shown."""
        view = {"version_major": 2, "version_minor": 0, "model_id": self.root.model_id}
        return {"application/vnd.jupyter.widget-view+json": view, "text/plain": "t-SNE is running"}

    def show_picture(self, png: bytes) -> None:
        self.picture.value = png
        self.picture.layout.display = "block"

    def end(self, outcome: str, outputs: list[dict[str, object]]) -> None:
        """Show how the run ended, and stay open: a page that was reloaded meanwhile hears only from the widget."""
        self.bars.value, self.cluster.value, self.curve.value = outcome, "", ""
        if "JPY_SESSION_NAME" in os.environ and find_spec("anywidget"):  # the kernel is a Jupyter server's
            from .reloading import Keeper

            self._parts += [keeper := Keeper(stands_for=self.root.model_id, outputs=outputs), keeper.layout]
        _ended.append(self)
        while len(_ended) > _KEPT:
            for part in _ended.popleft()._parts:
                part.close()
