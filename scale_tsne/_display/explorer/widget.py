"""The page in a notebook. It answers what the page's controls ask of Python."""

import base64
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import anywidget
import numpy as np
import traitlets
from IPython import get_ipython

from scale_tsne._display.pictures.colors import Categories, Colors
from scale_tsne._errors import InputError

from .naming import WouldReplace
from .page import Scene
from .view import View

if TYPE_CHECKING:
    from .explorer import Explorer

_RANKED_UNASKED = 200_000  # cells; with more, a pass over the counts for every gesture would keep the kernel busy
_HINT = "Score {0.scores:.1f}, log2 fold change {0.logfoldchanges:.1f}, in {0.pts:.0%} against {0.pts_rest:.0%}"


class Frame(anywidget.AnyWidget):
    _esm = (files(__package__) / "frame.js").read_text("utf-8")
    comm_id = traitlets.Unicode().tag(sync=True)
    """By which the browser tells that the kernel no longer knows this widget."""
    page = traitlets.Unicode().tag(sync=True)
    shown: Any = traitlets.Dict({"serial": 0}).tag(sync=True)
    """The colouring on show. A gesture names its serial number, and so tells what the user saw."""
    in_tip: Any = traitlets.List().tag(sync=True)
    selected: Any = traitlets.Dict({"serial": 0}).tag(sync=True)
    """A bit for each drawn cell, in base 64. The serial number has every answer sent, even an unchanged one."""
    panel: Any = traitlets.Dict().tag(sync=True)
    genes: Any = traitlets.Dict({"top": [], "remark": ""}).tag(sync=True)
    """The selection's top genes, each with a hint, or why there are none."""

    def __init__(self, explorer: "Explorer", view: View) -> None:
        super().__init__()
        self._explorer, self._view = explorer, view
        self._sent_scene: Scene | None = None
        self._sent_shown: Colors | None = None
        self._sent_tip: dict[Colors, dict[str, object]] = {}
        self._first_serial_of_scene = 0
        self.comm_id = self.model_id
        self.on_msg(lambda _, request, __: self._answer(**request))
        if shell := get_ipython():
            # Only a widget that is still on a page asks back, so that those of earlier runs cost nothing.
            shell.events.register("post_run_cell", lambda _: self.send({"cell_ran": True}))

    def show_view(self) -> None:
        """Send what has changed since the last time."""
        view = self._view
        with self.hold_sync():
            is_new_scene = view.scene is not self._sent_scene
            if is_new_scene:
                self.page = view.page_for_notebook()
                self._sent_scene, self._sent_tip = view.scene, {}
                self._first_serial_of_scene = self.shown["serial"] + 1
                self._send_selection()
            if is_new_scene or view.shown is not self._sent_shown:
                self.shown = view.scene.describe(view.shown) | {"serial": self.shown["serial"] + 1}
                self._sent_shown = view.shown
            self._sent_tip = {
                each: self._sent_tip.get(each) or view.scene.describe(each) for each in view.in_tip.values()
            }
            self.in_tip = list(self._sent_tip.values())
            self._send_panel()

    def show_selection(self) -> None:
        with self.hold_sync():
            self._send_selection()
            self.genes = {"top": [], "remark": ""}
            self.show_view()

    def _send_selection(self) -> None:
        drawn = self._explorer.selection[self._view.scene.rows]
        bits = base64.b64encode(np.packbits(drawn).tobytes()).decode()
        self.selected = {"bits": bits, "serial": self.selected["serial"] + 1}

    def _send_panel(self) -> None:
        summary = self._view.summary(self._explorer.selection)
        self.panel = {"choices": self._view.choices(), "color": self._explorer.color, "summary": summary}

    def _answer(self, ticket: str, action: str, **request: Any) -> None:
        """Jupyter shows nothing of an error in a widget's callback, so it is written under the map."""
        notice, asks = "", False
        try:
            self._view.follow()
            self.show_view()
            notice = self._carry_out(action, request)
        except WouldReplace as error:
            notice, asks = error.question, True
        except InputError as error:
            notice = str(error)
        except (Exception, KeyboardInterrupt) as error:
            notice = repr(error)
        self.send({"ticket": ticket, "notice": notice, "asks": asks})

    def _carry_out(self, action: str, request: dict[str, Any]) -> str:
        """Gives the notice for the user, if any. The action "follow" asks for no more than all do."""
        explorer = self._explorer
        if action == "color":
            self._view.recolor(**request)
            self.show_view()
        elif action == "name":
            explorer.name(request["name"], request["column"], replace=request["replace"])
            return f"Stored as obs[{request['column']!r}]."
        elif action == "store":
            explorer.store(request["column"], replace=request["replace"])
            return f"Stored as obs[{request['column']!r}]."
        elif action == "select":
            self._select(**request)
            if explorer.selection.any() and len(self._view.cells) <= _RANKED_UNASKED:
                self._rank()
        elif action == "rank":
            self._rank()
        return ""

    def _select(
        self, serial: int, lasso: list[list[float]] | None = None, category: int | None = None, add: bool = False
    ) -> None:
        """Apply a gesture to all cells. One that names nothing clears the selection."""
        explorer, shown = self._explorer, self._view.shown
        mask = np.zeros(len(self._view.cells), bool)
        if lasso is not None and serial >= self._first_serial_of_scene:
            mask = self._view.cells_inside(lasso)
        elif category is not None and serial == self.shown["serial"] and isinstance(shown, Categories):
            mask = shown.codes == category
        elif lasso is not None or category is not None:
            explorer.selection = mask  # or a name that is on its way would go to the cells selected before
            raise InputError("The picture changed while you selected, so nothing is selected. Select again.")
        explorer.selection = mask | explorer.selection if add else mask

    def _rank(self) -> None:
        try:
            top = [[gene.names, _HINT.format(gene)] for gene in self._explorer.top_genes().itertuples()]
            self.genes = {"top": top, "remark": "" if top else "No gene is raised in these cells."}
        except InputError as error:  # the selection itself is good
            self.genes = {"top": [], "remark": str(error)}
