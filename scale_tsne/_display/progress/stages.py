"""Turns events into what all displays show: each stage's share done, its time left, and a summary."""

from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any

import numpy as np

from scale_tsne._engine.runtime.events import Event

_TITLES = {"names": "Cell names", "counts": "Counts to PCs", "check": "Input", "neighbors": "Neighbours"}
_PREPARING = {"neighbors": 20}  # the percent of a stage that says nothing of its later pace


@dataclass
class Stage:
    event: Event
    """The latest one."""
    began: float
    updated: float
    first_step: tuple[float, int] | None = None
    """When `done` first rose, and to what. Compiling, or a jump to a checkpoint, says nothing of the pace."""

    @property
    def title(self) -> str:
        return _TITLES.get(self.event.stage, self.event.stage.capitalize())

    @property
    def finished(self) -> bool:
        return self.event.done >= self.event.total

    @property
    def percent(self) -> int:
        return 100 if self.finished else 100 * self.event.done // self.event.total

    @property
    def timing(self) -> str:
        """The time that it took, or the time left once that can be told."""
        if self.finished:
            return duration(self.updated - self.began)
        if self.first_step is None or self.event.done == self.first_step[1]:
            return ""
        then, done_then = self.first_step
        seconds_a_step = (self.updated - then) / (self.event.done - done_then)
        return f"{duration(seconds_a_step * (self.event.total - self.event.done))} left"

    @property
    def detail(self) -> str:
        kl = "" if self.event.kl is None else f"KL {self.event.kl:.2f}"
        return "" if self.finished else ", ".join(filter(None, [self.timing, self.event.note, kl]))


class Stages:
    """The stages so far. One that runs again, for another map say, starts afresh in its old place."""

    def __init__(self) -> None:
        self.by_name: dict[str, Stage] = {}
        self.current: Stage | None = None
        self._began = monotonic()

    def update(self, event: Event) -> bool:
        """Take an event, and say whether it is news that should be shown at once."""
        now, stage = monotonic(), self.current
        if stage is None or event.stage != stage.event.stage or event.done < stage.event.done:
            stage = self.current = self.by_name[event.stage] = Stage(event, now, now)
            news = True
        else:
            ended = event.done >= event.total and not stage.finished
            # A new note may be the last word before a long silence, such as compiling.
            news = ended or event.workers != stage.event.workers or event.note not in ("", stage.event.note)
            prepared = 100 * event.done > _PREPARING.get(event.stage, 0) * event.total
            if stage.first_step is None and event.done > stage.event.done and prepared:
                stage.first_step = now, event.done
            stage.event, stage.updated = event, now
        return news

    def summary(self, coordinates: np.ndarray, record: Mapping[str, Any]) -> str:
        """One line on a finished map."""
        cells, axes = coordinates.shape
        facts = [f"{'3-D ' * (axes == 3)}t-SNE of {cells:,} cells in {duration(monotonic() - self._began)}"]
        if "n_iter" in record:
            facts += _steps_taken(record)
        for key, name in ("kl_divergence", "KL"), ("search_recall", "search recall"):
            if np.isfinite(record.get(key, np.nan)):
                facts.append(f"{name} {record[key]:.2f}")
        return ", ".join(facts)


def _steps_taken(record: Mapping[str, Any]) -> list[str]:
    last, first = record["n_iter"], record.get("continued_from_step")
    steps = f"ended early after {last:,} steps" if record.get("stopped_early") else f"{last:,} steps"
    if first is None:
        return [steps]
    if first == 0:
        return ["continued from a checkpoint", steps]
    ending = ["ended early"] if record.get("stopped_early") else []
    return [f"continued from a checkpoint at step {first:,}", f"{last - first:,} more steps", *ending]


class Pace:
    """Lets an update through every `interval` seconds at most, and less often when updates are slow."""

    def __init__(self, interval: float, share: float = 0.005) -> None:
        self._interval, self._share = interval, share
        self._asked = self._next = -np.inf
        self._last_cost = 0.0

    def due(self) -> bool:
        self._asked = monotonic()
        return self._asked >= self._next

    def rest(self) -> None:
        """Call after the update that followed `due`. The wait keeps updates to their share of the run's time."""
        now = monotonic()
        cost = now - self._asked
        usual_cost, self._last_cost = min(cost, self._last_cost), cost  # one slow update, as the first is, means little
        self._next = now + min(max(self._interval, usual_cost / self._share), 4 * self._interval)


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
