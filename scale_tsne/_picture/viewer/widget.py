"""The page in a notebook, with the controls that need Python."""

import base64
from collections.abc import Callable
from html import escape
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import anywidget
import ipywidgets
import numpy as np
import traitlets

from ..._errors import InputError

if TYPE_CHECKING:
    from .explorer import Explorer


class Frame(anywidget.AnyWidget):
    _esm = (files(__package__) / "frame.js").read_text("utf-8")
    page = traitlets.Unicode().tag(sync=True)
    coloring: Any = traitlets.Dict().tag(sync=True)
    selected: Any = traitlets.Dict({"bits": "", "serial": 0}).tag(sync=True)
    """A bit for each drawn cell, in base 64. The serial number has every answer sent, even an unchanged one."""


class Controls:
    def __init__(self, explorer: "Explorer", page: str, columns: list[str], genes: list[str]) -> None:
        self._explorer, self._frame = explorer, Frame(page=page)
        small = {"layout": ipywidgets.Layout(width="230px"), "style": {"description_width": "initial"}}
        self._menu = ipywidgets.Dropdown(description="Colour", options=columns, value=explorer.color, **small)
        gene = ipywidgets.Combobox(description="Gene", options=genes, continuous_update=False, **small)
        name = ipywidgets.Text(description="Name", placeholder="a new column of obs", **small)
        store = ipywidgets.Button(description="Store selection")
        self._summary, self._notice = ipywidgets.HTML(), ipywidgets.HTML()

        self._frame.on_msg(lambda _, gesture, __: self._attempt(explorer._select_by, **gesture))
        self._menu.observe(self._on_menu, "value")
        gene.observe(lambda change: self._attempt(self._recolor, change.new.strip()), "value")
        store.on_click(lambda _: self._attempt(self._store, name.value.strip()))
        row = ipywidgets.Layout(flex_flow="row wrap")
        above, below = ipywidgets.Box([self._menu, gene], layout=row), ipywidgets.Box([name, store], layout=row)
        self.root = ipywidgets.VBox([above, self._frame, below, self._notice, self._summary])

    def show_coloring(self, coloring: dict[str, Any], name: str | None) -> None:
        self._frame.coloring = coloring
        self._menu.unobserve(self._on_menu, "value")  # new options would reset its value, as if the user had
        self._menu.options = list(dict.fromkeys(filter(None, [*self._menu.options, name])))
        self._menu.value = name
        self._menu.observe(self._on_menu, "value")

    def show_selection(self, drawn: np.ndarray) -> None:
        bits = base64.b64encode(np.packbits(drawn).tobytes()).decode()
        self._frame.selected = {"bits": bits, "serial": self._frame.selected["serial"] + 1}

    def show_summary(self, lines: list[str]) -> None:
        self._summary.value = _as_html(lines)

    def _on_menu(self, change: traitlets.Bunch) -> None:
        self._attempt(self._recolor, change.new)

    def _recolor(self, name: str | None) -> None:
        if name and name != self._explorer.color:
            self._explorer.color = name

    def _store(self, name: str) -> None:
        self._explorer.store(name)
        self._notice.value = _as_html([f"Stored as obs[{name!r}]."])

    def _attempt(self, action: Callable[..., None], *arguments: Any, **options: Any) -> None:
        """Jupyter shows nothing of an error in a widget's callback, so it is written under the map."""
        self._notice.value = ""
        try:
            action(*arguments, **options)
        except Exception as error:
            self._notice.value = _as_html([str(error) if isinstance(error, InputError) else repr(error)])


def _as_html(lines: list[str]) -> str:
    # The classes keep MathJax from typesetting what stands between two dollar signs.
    style = "line-height:1.6;overflow-wrap:anywhere"
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"<br>".join(map(escape, lines))}</div>'
