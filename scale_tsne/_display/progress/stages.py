"""Turns events into what displays show: each stage's share done and time left, and a summary."""

from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from scale_tsne._engine.runtime.events import Event

_TITLES = {
    "names": "Cell names",
    "counts": "Counts to PCs",
    "check": "Input",
    "neighbors": "Neighbours",
}
_PREPARING_PERCENT = {"neighbors": 20}  # this much of a stage says nothing of its later pace
_MOST_INTERVALS_WAITED = 4


class FirstStep(NamedTuple):
    """When `done` first rose, and to what."""

    time: float
    done: int


@dataclass
class Stage:
    event: Event
    """The latest one."""
    began: float
    updated: float
    first_step: FirstStep | None = None
    """The pace counts from here: compiling, or a jump to a checkpoint, says nothing of it."""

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
        first = self.first_step
        if first is None or self.event.done == first.done:
            return ""
        seconds_a_step = (self.updated - first.time) / (self.event.done - first.done)
        steps_left = self.event.total - self.event.done
        return f"{duration(seconds_a_step * steps_left)} left"

    @property
    def detail(self) -> str:
        if self.finished:
            return ""
        kl = "" if self.event.kl is None else f"KL {self.event.kl:.2f}"
        return ", ".join(fact for fact in (self.timing, self.event.note, kl) if fact)

    def goes_on_with(self, event: Event) -> bool:
        return event.stage == self.event.stage and event.done >= self.event.done

    def advance(self, event: Event, now: float) -> bool:
        """Take its next event, and say whether that is news."""
        has_just_ended = event.done >= event.total and not self.finished
        workers_changed = event.workers != self.event.workers
        # A new note may be the last word before a long silence, such as compiling.
        has_new_note = event.note not in ("", self.event.note)

        is_prepared = 100 * event.done > _PREPARING_PERCENT.get(event.stage, 0) * event.total
        if self.first_step is None and event.done > self.event.done and is_prepared:
            self.first_step = FirstStep(now, event.done)
        self.event = event
        self.updated = now
        return has_just_ended or workers_changed or has_new_note


class Stages:
    """The stages so far. One that runs again, as for another map, starts afresh in its place."""

    def __init__(self) -> None:
        self.by_name: dict[str, Stage] = {}
        self.current: Stage | None = None
        self._began = monotonic()

    def update(self, event: Event) -> bool:
        """Take an event, and say whether it is news that should be shown at once."""
        now = monotonic()
        if self.current is not None and self.current.goes_on_with(event):
            return self.current.advance(event, now)
        self.current = Stage(event, began=now, updated=now)
        self.by_name[event.stage] = self.current
        return True

    def summary(self, coordinates: np.ndarray, record: Mapping[str, Any]) -> str:
        """One line on a finished map."""
        n_cells, n_axes = coordinates.shape
        kind = "3-D t-SNE" if n_axes == 3 else "t-SNE"
        facts = [f"{kind} of {n_cells:,} cells in {duration(monotonic() - self._began)}"]
        if "n_iter" in record:
            facts += _steps_taken(record)
        for key, name in ("kl_divergence", "KL"), ("search_recall", "search recall"):
            if np.isfinite(record.get(key, np.nan)):
                facts.append(f"{name} {record[key]:.2f}")
        return ", ".join(facts)


def _steps_taken(record: Mapping[str, Any]) -> list[str]:
    last = record["n_iter"]
    first = record.get("continued_from_step")
    stopped_early = record.get("stopped_early")
    steps = f"ended early after {last:,} steps" if stopped_early else f"{last:,} steps"
    if first is None:
        return [steps]
    if first == 0:
        return ["continued from a checkpoint", steps]
    facts = [f"continued from a checkpoint at step {first:,}", f"{last - first:,} more steps"]
    if stopped_early:
        facts.append("ended early")
    return facts


class Pace:
    """Lets an update through every `interval` seconds at most, and less often if they are slow."""

    def __init__(self, interval: float, share: float = 0.005) -> None:
        self._interval = interval
        self._share = share
        self._asked = -np.inf
        self._next = -np.inf
        self._last_cost = 0.0

    def due(self) -> bool:
        self._asked = monotonic()
        return self._asked >= self._next

    def rest(self) -> None:
        """Call after the update that followed `due`. Updates get only their share of the time."""
        now = monotonic()
        cost = now - self._asked
        usual_cost = min(cost, self._last_cost)  # one slow update, as the first is, means little
        self._last_cost = cost
        wait = max(self._interval, usual_cost / self._share)
        longest_wait = _MOST_INTERVALS_WAITED * self._interval
        self._next = now + min(wait, longest_wait)


def duration(seconds: float) -> str:
    if seconds < 9.95:  # or it would read "10.0 s"
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    if minutes:
        return f"{minutes} min {seconds} s"
    return f"{seconds} s"
