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

# The steps between two reports. Each round begins with a new tree, so a checkpoint needs none.
ROUND = 10
_PAIRS_OF_A_RUNNING_KL = 2048
_WORK_PER_SAVE = 50  # times as long as the save took, so that a slow disk is saved to less often
_RANGE_SAMPLE = 256  # points


class Outcome(NamedTuple):
    coordinates: np.ndarray
    kl: float
    n_iter: int
    first_step: int
    """The steps before it came from a checkpoint."""


class _Saver:
    """Checkpoints the moving points, if there is an `origin`.

    It holds their state after the last whole round, since an interrupt may come within the next.
    """

    def __init__(
        self,
        stepper: Stepper,
        checkpoint: Checkpoint,
        name: str,
        origin: Mapping[str, object] | None,
    ) -> None:
        self.state = {
            "positions": stepper.positions,
            "velocity": stepper.velocity,
            "gains": stepper.gains,
        }
        self.checkpoint = checkpoint
        self.name = name
        self.origin = origin
        self.unsaved: dict[str, int | np.ndarray] = {}
        self.due = time.monotonic() + checkpoint.interval

    def restore(self) -> int:
        """Put the points as they were saved, if they were. Gives the number of steps done."""
        saved = None if self.origin is None else self.checkpoint.load(self.name, self.origin)
        if not saved:
            return 0
        for key, array in self.state.items():
            array[:] = saved.pop(key)
        return int(saved["done"])

    def remember(self, done: int) -> None:
        if self.origin is None or self.checkpoint.folder is None:
            return
        self.unsaved = {"done": done, **self.state}  # frees the last copy before the next is made
        if time.monotonic() > self.due:
            self.save()
        else:
            copies = {key: array.copy() for key, array in self.state.items()}
            self.unsaved = {"done": done, **copies}

    def save(self) -> None:
        began = time.monotonic()
        if self.unsaved and self.origin is not None:
            self.checkpoint.save(self.name, self.origin, self.unsaved)
        self.unsaved = {}
        ended = time.monotonic()
        self.due = ended + max(self.checkpoint.interval, _WORK_PER_SAVE * (ended - began))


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
    """Lay out P from a start.

    With an `origin` the state is checkpointed under `name`, and continued if it is there.
    `cell_rows` gives each cell's row of P where they differ, as when some cells are copies.
    """
    dof = options.dof
    haste = haste_of(options, len(p.order))
    point_of = _points_of_cells(p, cell_rows)
    with Threads(run.threads) as threads:
        stepper = Stepper(p, start.take(p.order, axis=0), dof, threads)
        saver = _Saver(stepper, run.checkpoint, name, origin)
        first_step = saver.restore()
        if first_step:
            continued = f"continued from step {first_step:,}"
            note = f"{note}, {continued}" if note else continued
        pull = None if anchors is None else Pull(anchors, p.order, options.distance_weight, threads)

        def positions(cells: np.ndarray | slice) -> np.ndarray:
            return stepper.positions.take(point_of[cells], axis=0)

        done = first_step
        first_note = COMPILING if steps_must_compile() else note
        try:
            ended = run.report("layout", done, len(steps), note=first_note, positions=positions)
            while done < len(steps) and not ended:
                run.raise_if_stopped()
                z = _take_a_round(stepper, steps[done:], haste, pull)
                done = min(done + ROUND, len(steps))
                saver.remember(done)
                kl = None
                if run.listener:
                    kl = kl_divergence(p, stepper.positions, z, dof, _PAIRS_OF_A_RUNNING_KL)
                ended = run.report(
                    "layout", done, len(steps), note=note, kl=kl, positions=positions
                )
        finally:
            saver.save()
        if done < len(steps):
            run.report("layout", done, done, note="ended early", positions=positions)

        z = stepper.advance(np.zeros((1, 4)))  # a step that moves nothing, for the last Z
        coordinates = positions(slice(None))
        for axis in coordinates.T:
            axis -= np.float32(axis.mean(dtype=np.float64))
        return Outcome(coordinates, kl_divergence(p, stepper.positions, z, dof), done, first_step)


def _points_of_cells(p: Joint, cell_rows: np.ndarray | None) -> np.ndarray:
    """For each cell, its place among the moving points, which lie in P's order."""
    point_of = np.empty(len(p.order), np.int32)
    point_of[p.order] = np.arange(len(point_of), dtype=np.int32)
    return point_of if cell_rows is None else point_of[cell_rows]


def _take_a_round(
    stepper: Stepper, steps_left: np.ndarray, haste: float, pull: Pull | None
) -> float:
    """Take the next steps, and give Z."""
    if pull is not None and len(steps_left) >= ROUND:
        pull(stepper.positions)
    # In haste one repulsion serves for two steps. But near neighbours settle under fresh forces.
    is_last = len(steps_left) <= ROUND
    reuse = 1 if is_last or haste < 0.5 else 2
    z = stepper.advance(steps_left[:ROUND], haste, reuse)
    _keep_in_range(stepper)
    return z


def kl_divergence(
    p: Joint, positions: np.ndarray, z: float, dof: float, most: int | None = None
) -> float:
    """KL(P||Q) for the full P, from its sampled pairs, or from about the `most` of them."""
    stride = max(1, len(p.pair_p) // most) if most else 1
    rows, columns = p.pairs[:, ::stride]
    offsets = np.take(positions, rows, axis=0) - np.take(positions, columns, axis=0)
    squared = np.einsum("ia,ia->i", offsets, offsets)
    log_ratios = np.log(p.pair_p[::stride]) + dof * np.log1p(squared / dof)
    kl = np.average(log_ratios, weights=p.pair_share[::stride]) + np.log(z)
    return max(float(kl), 0.0)


def _keep_in_range(stepper: Stepper) -> None:
    """Undo drift and shrinking before they cost digits. Exaggeration shrinks a blob without end."""
    stride = max(1, stepper.n // _RANGE_SAMPLE)
    sample = stepper.positions[::stride].astype(np.float64)
    centre = sample.mean(axis=0)
    width = sample.std(axis=0).max()
    has_drifted = np.abs(centre).max() > width
    has_shrunk = 0 < width < START_WIDTH / 4
    if has_drifted or has_shrunk:
        growth = np.float32(max(START_WIDTH / width, 1) if width else 1)
        stepper.positions -= centre.astype(np.float32)
        stepper.positions *= growth
        stepper.velocity -= stepper.velocity.mean(axis=0, dtype=np.float64).astype(np.float32)
        stepper.velocity *= growth
