"""All that a descent needs, which is also what the checkpoint after P holds."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from scale_tsne._engine.storage.checkpoint import Checkpoint
from scale_tsne._engine.storage.migrations import map_label, map_labels, upgraded_map_facts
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
    """Whether this run corrected the values for their batches."""

    def checkpoint_name(self, stage: str) -> str:
        return _checkpoint_name(stage, map_label(self.options.uns_key, self.corrected))


def needs_search(checkpoint: Checkpoint, maps: Sequence[MapOptions]) -> bool:
    """Whether any of these maps lacks a saved P, so that workers have something to do."""
    for options in maps:
        names = [_checkpoint_name("p", label) for label in map_labels(options.uns_key)]
        if not any(checkpoint.has(name) for name in names):
            return True
    return False


def _checkpoint_name(stage: str, label: str) -> str:
    return f"{stage}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"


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
        facts = json.dumps(self.facts)
        arrays = {"start": self.start, "steps": self.steps, "facts": facts, **self.p._asdict()}
        if self.anchors is not None:
            arrays |= self.anchors._asdict()
        checkpoint.save(request.checkpoint_name("p"), self.origin, arrays)

    @classmethod
    def load(
        cls,
        checkpoint: Checkpoint,
        request: Request,
        origin: dict[str, Any],
        cell_rows: np.ndarray | None,
    ) -> Self | None:
        saved = checkpoint.load(request.checkpoint_name("p"), origin)
        if saved is None:
            return None
        facts = upgraded_map_facts(json.loads(str(saved["facts"])))
        p = Joint._make(saved[field] for field in Joint._fields)
        anchors = None
        if request.options.distance_weight:
            anchors = Anchors._make(saved[field] for field in Anchors._fields)
        return cls(p, saved["start"], saved["steps"], facts, origin, cell_rows, anchors)
