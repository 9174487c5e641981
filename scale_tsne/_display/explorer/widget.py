"""The page in a notebook. It answers what the page's controls ask of Python."""

import base64
from typing import TYPE_CHECKING, Any

import anywidget
import numpy as np
import traitlets
from IPython import get_ipython

from scale_tsne._display.pictures.colors import Categories, Colors
from scale_tsne._errors import InputError
from scale_tsne._study.naming import WouldReplace

from .page import Scene, read_asset
from .view import View

if TYPE_CHECKING:
    from .explorer import Explorer

# With more cells, a pass over the counts for every gesture would keep the kernel busy.
_MOST_CELLS_RANKED_UNASKED = 200_000


class ExplorerWidget(anywidget.AnyWidget):
    _esm = read_asset("frame.js")
    comm_id = traitlets.Unicode().tag(sync=True)
    """By which the browser tells that the kernel no longer knows this widget."""
    page = traitlets.Unicode().tag(sync=True)
    shown: Any = traitlets.Dict({"serial": 0}).tag(sync=True)
    """The colouring on show. A gesture names its serial number, to tell what the user saw."""
    in_tooltip: Any = traitlets.List().tag(sync=True)
    selected: Any = traitlets.Dict({"serial": 0}).tag(sync=True)
    """A bit for each drawn cell, in base 64. Its serial number makes each answer a change."""
    panel: Any = traitlets.Dict().tag(sync=True)
    genes: Any = traitlets.Dict({"top": [], "remark": ""}).tag(sync=True)
    """The selection's top genes, each with a hint, or why there are none."""

    def __init__(self, explorer: "Explorer", view: View) -> None:
        super().__init__()
        self._explorer = explorer
        self._view = view
        self._sent_scene: Scene | None = None
        self._sent_shown: Colors | None = None
        self._sent_tooltip: dict[Colors, dict[str, object]] = {}
        self._first_serial_of_scene = 0
        self.comm_id = self.model_id
        self.on_msg(lambda _, request, __: self._answer(**request))
        if shell := get_ipython():
            # Only a widget that is still on a page asks back, so that older ones cost nothing.
            shell.events.register("post_run_cell", lambda _: self.send({"cell_ran": True}))

    def show_view(self) -> None:
        """Send what has changed since the last time."""
        with self.hold_sync():
            is_new_scene = self._view.scene is not self._sent_scene
            if is_new_scene:
                self._send_scene()
            if is_new_scene or self._view.shown is not self._sent_shown:
                self._send_coloring()
            self._send_tooltip()
            self._send_panel()

    def show_selection(self) -> None:
        with self.hold_sync():
            self._send_selection()
            self.genes = {"top": [], "remark": ""}
            self.show_view()

    def _send_scene(self) -> None:
        self.page = self._view.page_for_notebook()
        self._sent_scene = self._view.scene
        self._sent_tooltip = {}
        self._first_serial_of_scene = self.shown["serial"] + 1
        self._send_selection()

    def _send_coloring(self) -> None:
        described = self._view.scene.describe(self._view.shown)
        self.shown = described | {"serial": self.shown["serial"] + 1}
        self._sent_shown = self._view.shown

    def _send_tooltip(self) -> None:
        described = {}
        for colors in self._view.in_tooltip.values():
            described[colors] = self._sent_tooltip.get(colors) or self._view.scene.describe(colors)
        self._sent_tooltip = described
        self.in_tooltip = list(described.values())

    def _send_selection(self) -> None:
        drawn = self._explorer.selection[self._view.scene.rows]
        bits = base64.b64encode(np.packbits(drawn).tobytes()).decode()
        self.selected = {"bits": bits, "serial": self.selected["serial"] + 1}

    def _send_panel(self) -> None:
        summary = self._view.summary(self._explorer.selection)
        self.panel = {
            "choices": self._view.choices(),
            "color": self._explorer.color,
            "summary": summary,
        }

    def _answer(self, request_id: str, action: str, **request: Any) -> None:
        """Jupyter shows nothing of an error in a widget's callback, so it goes under the map."""
        is_question = False
        try:
            self._view.refresh()
            self.show_view()
            notice = self._carry_out(action, request)
        except WouldReplace as error:
            notice = error.question
            is_question = True
        except InputError as error:
            notice = str(error)
        except (Exception, KeyboardInterrupt) as error:
            notice = repr(error)
        self.send({"request_id": request_id, "notice": notice, "is_question": is_question})

    def _carry_out(self, action: str, request: dict[str, Any]) -> str:
        """Gives the notice for the user, if any. "refresh" needs only what all actions get."""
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
            if explorer.selection.any() and len(self._view.cells) <= _MOST_CELLS_RANKED_UNASKED:
                self._rank()
        elif action == "rank":
            self._rank()
        return ""

    def _select(
        self,
        serial: int,
        lasso: list[list[float]] | None = None,
        category: int | None = None,
        add: bool = False,
    ) -> None:
        """Apply a gesture to all cells. One that names nothing clears the selection."""
        explorer = self._explorer
        shown = self._view.shown
        saw_this_scene = serial >= self._first_serial_of_scene
        saw_this_coloring = serial == self.shown["serial"]
        mask = np.zeros(len(self._view.cells), bool)
        if lasso is not None and saw_this_scene:
            mask = self._view.cells_inside(lasso)
        elif category is not None and saw_this_coloring and isinstance(shown, Categories):
            mask = shown.codes == category
        elif lasso is not None or category is not None:
            # Cleared, or a name that is on its way would go to the cells selected before.
            explorer.selection = mask
            raise InputError(
                "The picture changed while you selected, so nothing is selected. Select again."
            )
        if add:
            mask = mask | explorer.selection
        explorer.selection = mask

    def _rank(self) -> None:
        try:
            table = self._explorer.top_genes()
        except InputError as error:  # the selection itself is good
            self.genes = {"top": [], "remark": str(error)}
            return
        top = [[gene.names, _hint(gene)] for gene in table.itertuples()]
        remark = "" if top else "No gene is raised in these cells."
        self.genes = {"top": top, "remark": remark}


def _hint(gene: Any) -> str:
    """About one row of the table of top genes."""
    if hasattr(gene, "means"):
        return f"Score {gene.scores:.1f}, mean {gene.means:.3g} against {gene.means_rest:.3g}"
    return (
        f"Score {gene.scores:.1f}, log2 fold change {gene.logfoldchanges:.1f}, "
        f"in {gene.pts:.0%} against {gene.pts_rest:.0%}"
    )
