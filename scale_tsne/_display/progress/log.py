"""Progress as timed lines without escape codes, for the log of a batch job."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, TextIO

import numpy as np

from scale_tsne._engine.runtime.events import Event

from .base import Display
from .stages import Pace, Stages


class LogListener(Display):
    """Writes a line when a stage begins, ends or turns to other work, and every `interval` seconds between."""

    def __init__(self, *streams: TextIO, interval: float = 30.0) -> None:
        self._streams, self._stages, self._pace = streams, Stages(), Pace(interval)
        self._dashboard = ""

    def say(self, text: str) -> None:
        """Write one timed line to each stream. Control characters in the text are written as escapes."""
        plain = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
        line = f"{datetime.now():%Y-%m-%d %H:%M:%S} {plain}"
        for stream in self._streams:
            with suppress(OSError, ValueError):  # a full disk or a closed pipe must not end the run
                print(line, file=stream, flush=True)

    def __call__(self, event: Event) -> None:
        news, due = self._stages.update(event), self._pace.due()
        if event.dashboard not in ("", self._dashboard):
            self._dashboard = event.dashboard
            self.say(f"Dask dashboard: {event.dashboard}")
        stage = self._stages.by_name[event.stage]
        if news or (due and not stage.finished):
            state = f"done in {stage.timing}" if stage.finished else f"{stage.percent}%"
            workers = f"workers: {event.workers}" if event.workers and not stage.finished else ""
            self.say(f"{stage.title}: " + ", ".join(filter(None, [state, stage.detail, workers])))
            self._pace.rest()

    def finish(self, coordinates: np.ndarray, record: Mapping[str, Any]) -> None:
        self.say(self._stages.summary(coordinates, record))
