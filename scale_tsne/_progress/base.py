"""What every display can do."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._runtime.events import Event, Listener


class Display:
    """A listener that is also told how the run ended. This one shows nothing."""

    def __call__(self, event: Event) -> bool | None:
        return None

    def finish(self, coordinates: np.ndarray, record: Mapping[str, Any]) -> None:
        """Take the finished map and its entry in uns."""

    def close(self, error: BaseException | None) -> None:
        """Called once, last, with what was raised if anything was."""


class Forwarder(Display):
    """Hands every event to the user's function, which may end the descent."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def __call__(self, event: Event) -> bool | None:
        return self._listener(event)
