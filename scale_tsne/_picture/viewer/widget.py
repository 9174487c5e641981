"""The page in a notebook. It answers what the page's controls ask of Python."""

import base64
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import anywidget
import numpy as np
import traitlets

from ..._errors import InputError
from ..columns import column_names_of
from .naming import WouldReplace

if TYPE_CHECKING:
    from .explorer import Explorer

_RANKED_UNASKED = 200_000  # cells; with more, a pass over the counts for every gesture would keep the kernel busy
_HINT = "Score {0.scores:.1f}, log2 fold change {0.logfoldchanges:.1f}, in {0.pts:.0%} against {0.pts_rest:.0%}"


class Frame(anywidget.AnyWidget):
    _esm = (files(__package__) / "frame.js").read_text("utf-8")
    page = traitlets.Unicode().tag(sync=True)
    colorings: Any = traitlets.List().tag(sync=True)
    """The one to show, and those of the columns that were written since the page was made."""
    selected: Any = traitlets.Dict({"bits": "", "serial": 0}).tag(sync=True)
    """A bit for each drawn cell, in base 64. The serial number has every answer sent, even an unchanged one."""
    panel: Any = traitlets.Dict().tag(sync=True)

    def __init__(self, explorer: "Explorer", page: str) -> None:
        super().__init__(page=page)
        self._explorer = explorer
        self.on_msg(lambda _, request, __: self._answer(**request))
        self.show_colorings()
        self.show_selection()

    def show_colorings(self) -> None:
        self.colorings = list(map(self._explorer._scene.describe, [self._explorer._shown, *self._explorer._written]))
        self._show_panel()

    def show_selection(self) -> None:
        bits = base64.b64encode(np.packbits(self._explorer._selection[self._explorer._scene.rows]).tobytes()).decode()
        self.selected = {"bits": bits, "serial": self.selected["serial"] + 1}
        self._show_panel(genes=[])

    def _show_panel(self, **news: object) -> None:
        explorer = self._explorer
        state = {"columns": explorer._named + column_names_of(explorer._adata), "color": explorer.color}
        self.panel = self.panel | state | {"summary": explorer._summary(), "notice": "", "asks": False} | news

    def _answer(self, action: str, **request: Any) -> None:
        """Jupyter shows nothing of an error in a widget's callback, so it is written under the map."""
        explorer = self._explorer
        try:
            if action == "select":
                explorer._select_by(**request)
            elif action == "color":
                explorer._recolor(**request)
            elif action in ("name", "store"):
                getattr(explorer, action)(**request)
                self._show_panel(notice=f"Stored as obs[{request.get('column', request['name'])!r}].")
            unasked = action == "select" and explorer._selection.any() and len(explorer._cells) <= _RANKED_UNASKED
            if action == "rank" or unasked:
                self._show_panel(notice="Reading the counts…")
                genes = [[gene.names, _HINT.format(gene)] for gene in explorer.top_genes().itertuples()]
                self._show_panel(genes=genes, notice="" if genes else "No gene is raised in these cells.")
        except WouldReplace as error:
            self._show_panel(notice=error.question, asks=True)
        except (Exception, KeyboardInterrupt) as error:
            self._show_panel(notice=str(error) if isinstance(error, InputError) else repr(error))
