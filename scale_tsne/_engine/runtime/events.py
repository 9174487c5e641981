"""What a run tells its listener."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Event:
    """How far one stage has come. A stage begins with `done == 0` and ends with `done == total`."""

    stage: str
    """In order: "counts" (for raw counts), "check", "neighbors", "affinities", "layout".
    Others may be added."""
    done: int
    total: int
    note: str = ""
    """What is going on, in a few words."""
    workers: int = 0
    """The number of Dask worker processes; 0 when the work runs on threads."""
    dashboard: str = ""
    """The address of Dask's dashboard, if there is one."""
    kl: float | None = None
    """During the layout, a quick estimate of KL(P||Q)."""
    positions: Callable[[np.ndarray | slice], np.ndarray] | None = None
    """During the layout, gives a copy of the present places of the cells in these rows."""


Say = Callable[[str], None]
"""Shows the user one line on what was read, chosen or written."""

Listener = Callable[[Event], bool | None]
"""Called on the caller's thread. Returning True during the layout ends the descent there."""
