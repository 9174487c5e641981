"""The live view of a run, made of stock ipywidgets."""

from typing import Any

import ipywidgets


class Widget:
    """Each part is a widget of its own, so that a change sends only that part."""

    def __init__(self, picture_width: int) -> None:
        # Widgets share what they can: each new layout or style is another model for the browser to be told of.
        plain, style = ipywidgets.Layout(), ipywidgets.widgets.widget_string.HTMLStyle()
        self.bars, self.cluster, self.curve, self.legend = (
            ipywidgets.HTML(layout=plain, style=style) for _ in range(4)
        )
        frame = ipywidgets.Layout(width=f"{picture_width}px", margin="6px 14px 0 2px", display="none")
        self.picture = ipywidgets.Image(format="png", layout=frame)
        column = ipywidgets.Layout(width="290px")
        side = ipywidgets.VBox([self.curve, self.legend], layout=column)
        row = ipywidgets.Layout(flex_flow="row wrap", align_items="flex-start")
        lower = ipywidgets.Box([self.picture, side], layout=row)
        self.root = ipywidgets.VBox([self.bars, self.cluster, lower], layout=plain)
        self._parts = [self.root, lower, side, self.picture, self.bars, self.cluster, self.curve, self.legend]
        self._parts += [plain, style, frame, column, row]

    def bundle(self) -> dict[str, Any]:
        """What to display. The text stands in where widgets cannot be shown."""
        return {**self.root._repr_mimebundle_(), "text/plain": "t-SNE is running"}

    def show_picture(self, png: bytes) -> None:
        self.picture.value = png
        self.picture.layout.display = "block"

    def close(self) -> None:
        for part in self._parts:
            part.close()
