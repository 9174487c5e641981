"""All that a descent needs, which is also what the checkpoint after P holds."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from scale_tsne._engine.storage.checkpoint import Checkpoint
from scale_tsne._methods.affinities.matrices import Joint
from scale_tsne._methods.layout.anchoring import Anchors
from scale_tsne._methods.layout.schedule import StartKind
from scale_tsne._options.maps import MapOptions


@dataclass(frozen=True)
class Request:
    """One map to make."""

    options: MapOptions
    start: np.ndarray | None = None
    """The user's own start, one row a cell."""
    kind: StartKind = "arbitrary"
    corrected: bool = False
    """By this run. The checkpoints of 0.2 are then of another Harmony's values, and are passed over."""

    def checkpoint_name(self, stage: str) -> str:
        return f"{stage}-{hashlib.sha256((self.options.uns_key + '/' * self.corrected).encode()).hexdigest()[:8]}"


def needs_search(checkpoint: Checkpoint, maps: Sequence[MapOptions]) -> bool:
    """Whether any of these maps lacks a saved P, so that workers have something to do."""
    names = ([Request(options, corrected=each).checkpoint_name("p") for each in (False, True)] for options in maps)
    return not all(any(map(checkpoint.has, either)) for either in names)


@dataclass(frozen=True)
class Problem:
    p: Joint
    start: np.ndarray
    steps: np.ndarray
    facts: dict[str, Any]
    """What was really used and measured so far."""
    origin: dict[str, Any]
    """All that it depends on."""
    cell_rows: np.ndarray | None
    anchors: Anchors | None = None

    def save(self, checkpoint: Checkpoint, request: Request) -> None:
        arrays = {"start": self.start, "steps": self.steps, "facts": json.dumps(self.facts), **self.p._asdict()}
        arrays |= self.anchors._asdict() if self.anchors else {}
        checkpoint.save(request.checkpoint_name("p"), self.origin, arrays)

    @classmethod
    def load(
        cls, checkpoint: Checkpoint, request: Request, origin: dict[str, Any], cell_rows: np.ndarray | None
    ) -> Self | None:
        if (saved := checkpoint.load(request.checkpoint_name("p"), origin)) is None:
            return None
        facts = json.loads(str(saved["facts"]).replace('"neighbor_recall":', '"search_recall":'))  # its name up to 0.2
        p = Joint(*(saved[field] for field in Joint._fields))
        anchors = Anchors(*map(saved.pop, Anchors._fields)) if request.options.distance_weight else None
        return cls(p, saved["start"], saved["steps"], facts, origin, cell_rows, anchors)
