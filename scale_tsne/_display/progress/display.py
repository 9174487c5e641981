"""Chooses the display that suits where a call runs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from anndata import AnnData

from scale_tsne._display.pictures.color_names import check_colors
from scale_tsne._engine.runtime.events import Listener
from scale_tsne._engine.storage.checkpoint import Checkpoint
from scale_tsne._errors import InputError

from .base import CallbackDisplay, Display, GuardedDisplay
from .log import LogListener

Progress = bool | Listener | None


@contextmanager
def open_display(
    progress: Progress,
    adata: AnnData | None = None,
    color: str | None = None,
    checkpoint: Checkpoint | None = None,
) -> Iterator[Display]:
    """A listener for one call. Give it the result with `finish`. Errors are shown, and raised too.

    None means a widget in a notebook, bars in a terminal and silence elsewhere; True logs where
    None is silent. `checkpoint` is the run's, and None for a function that takes none.
    """
    if not (progress is None or isinstance(progress, bool | np.bool_) or callable(progress)):
        raise InputError(
            f"`progress={progress!r}` should be None, True, False "
            "or a function that takes an event."
        )
    if color is not None and adata is not None:
        check_colors(adata, [color])
    display: Display
    if callable(progress):
        display = CallbackDisplay(progress)
    elif progress is None or progress:
        may_log = bool(progress)
        display = GuardedDisplay(lambda: _choose(may_log, adata, color, checkpoint))
    else:
        display = Display()
    try:
        yield display
    except BaseException as error:
        display.close(error)
        raise
    display.close(None)


def _choose(
    may_log: bool, adata: AnnData | None, color: str | None, checkpoint: Checkpoint | None
) -> Display:
    if _in_notebook():
        from .notebook import NotebookDisplay

        return NotebookDisplay(adata, color, checkpoint)
    if sys.stderr is not None and sys.stderr.isatty():
        from .terminal import TerminalDisplay

        return TerminalDisplay()
    return LogListener(sys.stderr) if may_log else Display()


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    if ipython is None:
        return False
    return getattr(ipython.get_ipython(), "kernel", None) is not None
