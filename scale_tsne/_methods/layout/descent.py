"""The descent: rounds of steps, with progress, checkpoints and stops between them."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from scale_tsne._engine.jit.compiling import COMPILING
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._engine.storage.checkpoint import Checkpoint
from scale_tsne._methods.affinities.matrices import Joint
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.sizes import haste_of

from .anchoring import Anchors, Pull
from .barnes_hut.steps import Stepper, steps_must_compile
from .start import START_WIDTH

ROUND = 10  # steps between reports; each round begins with a new tree, so a checkpoint needs none


class Outcome(NamedTuple):
    coordinates: np.ndarray
    kl: float
    n_iter: int
    first_step: int
    """The steps before it came from a checkpoint."""


class _Saver:
    """Holds the state after the last whole round, since an interrupt may come in the middle of the next."""

    def __init__(self, checkpoint: Checkpoint, name: str, origin: Mapping[str, object] | None) -> None:
        self.checkpoint, self.name, self.origin = checkpoint, name, origin
        self.unsaved: dict[str, int | np.ndarray] = {}
        self.due = time.monotonic() + checkpoint.interval

    def remember(self, done: int, state: Mapping[str, np.ndarray]) -> None:
        if self.origin is None or self.checkpoint.folder is None:
            return
        self.unsaved = {"done": done, **state}  # frees the last copy before the next is made
        if time.monotonic() > self.due:
            self.save()
        else:
            self.unsaved = {"done": done, **{key: array.copy() for key, array in state.items()}}

    def save(self) -> None:
        began = time.monotonic()
        if self.unsaved and self.origin is not None:
            self.checkpoint.save(self.name, self.origin, self.unsaved)
        # On a slow disk save less often, so that it takes a fiftieth of the time at most.
        self.unsaved, self.due = {}, time.monotonic() + max(self.checkpoint.interval, 50 * (time.monotonic() - began))


def descend(
    p: Joint,
    start: np.ndarray,
    steps: np.ndarray,
    options: MapOptions,
    run: Run,
    *,
    cell_rows: np.ndarray | None = None,
    anchors: Anchors | None = None,
    name: str = "layout",
    origin: Mapping[str, object] | None = None,
    note: str = "",
) -> Outcome:
    """Lay out P from a start. With an `origin` the state is checkpointed under `name`, and continued if it is there.

    `cell_rows` gives each cell's row of P where they differ, as they do when cells are copies of one another.
    """
    dof, place = options.dof, np.empty(len(p.order), np.int32)
    place[p.order] = np.arange(len(place), dtype=np.int32)
    place = place if cell_rows is None else place[cell_rows]
    haste = haste_of(options, len(p.order))
    with Threads(run.threads) as threads:
        stepper, done = Stepper(p, start.take(p.order, axis=0), dof, threads), 0
        state = {"positions": stepper.positions, "velocity": stepper.velocity, "gains": stepper.gains}
        if origin is not None and (saved := run.checkpoint.load(name, origin)):
            done = int(saved.pop("done"))
            for key in state:
                state[key][:] = saved.pop(key)
            note = ", ".join(filter(None, [note, f"continued from step {done:,}"]))
        first_step = done

        def positions(cells: np.ndarray | slice) -> np.ndarray:
            return stepper.positions.take(place[cells], axis=0)

        pull = anchors and Pull(anchors, p.order, options.distance_weight, threads)
        saver, first_note = _Saver(run.checkpoint, name, origin), COMPILING if steps_must_compile() else note
        try:
            ended = run.report("layout", done, len(steps), note=first_note, positions=positions)
            while done < len(steps) and not ended:
                run.raise_if_stopped()
                is_last = done + ROUND >= len(steps)  # near neighbours settle under fresh forces
                if pull and done + ROUND <= len(steps):
                    pull(stepper.positions)
                z = stepper.advance(steps[done : done + ROUND], haste, 1 if is_last or haste < 0.5 else 2)
                done = min(done + ROUND, len(steps))
                _keep_in_range(stepper)
                saver.remember(done, state)
                kl = kl_divergence(p, stepper.positions, z, dof, most=2048) if run.listener else None
                ended = run.report("layout", done, len(steps), note=note, kl=kl, positions=positions)
        finally:
            saver.save()
        if done < len(steps):
            run.report("layout", done, done, note="ended early", positions=positions)
        z = stepper.advance(np.zeros((1, 4)))
        coordinates = positions(slice(None))
        for axis in coordinates.T:
            axis -= np.float32(axis.mean(dtype=np.float64))
        return Outcome(coordinates, kl_divergence(p, stepper.positions, z, dof), done, first_step)


def kl_divergence(p: Joint, positions: np.ndarray, z: float, dof: float, most: int | None = None) -> float:
    """KL(P||Q) for the full P, from its sampled pairs."""
    some = slice(None, None, max(1, len(p.pair_p) // most) if most else 1)
    offsets = np.take(positions, p.pairs[0, some], axis=0) - np.take(positions, p.pairs[1, some], axis=0)
    terms = np.log(p.pair_p[some]) + dof * np.log1p(np.einsum("ia,ia->i", offsets, offsets) / dof)
    return max(float(np.average(terms, weights=p.pair_share[some]) + np.log(z)), 0.0)


def _keep_in_range(stepper: Stepper) -> None:
    """Undo drift and shrinking before they cost digits. Under exaggeration a single blob shrinks without end."""
    sample = stepper.positions[:: max(1, stepper.n // 256)].astype(np.float64)
    centre, width = sample.mean(axis=0), sample.std(axis=0).max()
    if np.abs(centre).max() > width or 0 < width < START_WIDTH / 4:
        growth = np.float32(max(START_WIDTH / width, 1) if width else 1)
        stepper.positions -= centre.astype(np.float32)
        stepper.positions *= growth
        stepper.velocity -= stepper.velocity.mean(axis=0, dtype=np.float64).astype(np.float32)
        stepper.velocity *= growth
