"""The live view of a run, made of stock widgets that ipywidgets 7 and 8 both have."""

import os
from collections import deque
from importlib.util import find_spec

import ipywidgets

_ENDED_VIEWS_KEPT = 10
_ended: deque["LiveView"] = deque()


class LiveView:
    """Each part is a widget of its own, so that a change sends only that part."""

    def __init__(self, picture_width: int) -> None:
        # Widgets share what they can: each layout or style is another model to send to the browser.
        plain = ipywidgets.Layout()
        self.bars = ipywidgets.HTML(layout=plain)
        style = self.bars.style
        self.cluster = ipywidgets.HTML(layout=plain, style=style)
        self.curve = ipywidgets.HTML(layout=plain, style=style)
        self.legend = ipywidgets.HTML(layout=plain, style=style)

        frame = ipywidgets.Layout(
            width=f"{picture_width}px", margin="6px 14px 0 2px", display="none"
        )
        self.picture = ipywidgets.Image(format="png", layout=frame)
        column = ipywidgets.Layout(width="290px")
        side = ipywidgets.VBox([self.curve, self.legend], layout=column)
        row = ipywidgets.Layout(flex_flow="row wrap", align_items="flex-start")
        lower = ipywidgets.Box([self.picture, side], layout=row)
        self.root = ipywidgets.VBox([self.bars, self.cluster, lower], layout=plain)

        boxes = [self.root, lower, side]
        contents = [self.picture, self.bars, self.cluster, self.curve, self.legend]
        styling = [plain, style, frame, column, row]
        self._parts = boxes + contents + styling

    def bundle(self) -> dict[str, object]:
        """What to display. The text stands in where widgets cannot be shown."""
        view = {"version_major": 2, "version_minor": 0, "model_id": self.root.model_id}
        return {"application/vnd.jupyter.widget-view+json": view, "text/plain": "t-SNE is running"}

    def show_picture(self, png: bytes) -> None:
        self.picture.value = png
        self.picture.layout.display = "block"

    def end(self, outcome: str, outputs: list[dict[str, object]]) -> None:
        """Show how the run ended, and stay open: a reloaded page hears only from the widget."""
        self.bars.value = outcome
        self.cluster.value = ""
        self.curve.value = ""
        under_jupyter_server = "JPY_SESSION_NAME" in os.environ
        if under_jupyter_server and find_spec("anywidget"):
            from .reloading import OutputReplacer

            replacer = OutputReplacer(widget_id=self.root.model_id, outputs=outputs)
            self._parts += [replacer, replacer.layout]
        _ended.append(self)
        while len(_ended) > _ENDED_VIEWS_KEPT:
            oldest = _ended.popleft()
            for part in oldest._parts:
                part.close()
