"""Progress as timed lines without escape codes, for the log of a batch job."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, TextIO

import numpy as np

from scale_tsne._engine.runtime.events import Event

from .base import Display
from .stages import Pace, Stage, Stages


class LogListener(Display):
    """A line when a stage begins, ends or turns to other work, and every `interval` seconds."""

    def __init__(self, *streams: TextIO, interval: float = 30.0) -> None:
        self._streams = streams
        self._stages = Stages()
        self._pace = Pace(interval)
        self._dashboard = ""

    def say(self, text: str) -> None:
        """Write one timed line to each stream. Control characters are written as escapes."""
        plain = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
        line = f"{datetime.now():%Y-%m-%d %H:%M:%S} {plain}"
        for stream in self._streams:
            with suppress(OSError, ValueError):  # a full disk or a closed pipe must not end the run
                print(line, file=stream, flush=True)

    def __call__(self, event: Event) -> None:
        is_news = self._stages.update(event)
        is_due = self._pace.due()
        if event.dashboard not in ("", self._dashboard):
            self._dashboard = event.dashboard
            self.say(f"Dask dashboard: {event.dashboard}")
        stage = self._stages.by_name[event.stage]
        if is_news or (is_due and not stage.finished):
            self.say(f"{stage.title}: {_state(stage)}")
            self._pace.rest()

    def finish(self, coordinates: np.ndarray, record: Mapping[str, Any]) -> None:
        self.say(self._stages.summary(coordinates, record))


def _state(stage: Stage) -> str:
    if stage.finished:
        return f"done in {stage.timing}"
    facts = [f"{stage.percent}%"]
    if stage.detail:
        facts.append(stage.detail)
    if stage.event.workers:
        facts.append(f"workers: {stage.event.workers}")
    return ", ".join(facts)
