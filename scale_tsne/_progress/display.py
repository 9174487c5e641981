"""Chooses the display that suits where a call runs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._errors import InputError
from .._picture.colors import check_color
from .._runtime.events import Listener
from .base import Display, Forwarder
from .log import LogListener


@contextmanager
def open_display(
    progress: bool | Listener | None, adata: Any = None, color: str | None = None, checkpoint: Any = None
) -> Iterator[Display]:
    """A listener for one call. Give it the result with `finish`. Errors are shown, and raised as well.

    None means a widget in a notebook, bars in a terminal and silence elsewhere; True logs where None is silent.
    """
    if not (progress is None or isinstance(progress, bool | np.bool_) or callable(progress)):
        raise InputError(f"progress={progress!r} should be None, True, False or a function that takes an event.")
    if color is not None:
        check_color(adata, color)
    display = _choose(progress, adata, color)
    try:
        yield display
    except BaseException as error:
        display.close(error)
        raise
    display.close(None)


def _choose(progress: bool | Listener | None, adata: Any, color: str | None) -> Display:
    if callable(progress):
        return Forwarder(progress)
    if progress is not None and not progress:
        return Display()
    if _in_notebook():
        from .notebook import NotebookDisplay

        return NotebookDisplay(adata, color)
    if sys.stderr is not None and sys.stderr.isatty():
        from .terminal import TerminalDisplay

        return TerminalDisplay()
    return LogListener(sys.stderr) if progress else Display()


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and getattr(ipython.get_ipython(), "kernel", None) is not None
