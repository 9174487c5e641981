"""Harmony (Korsunsky et al. 2019), fitted on a sample that holds every batch, then applied in runs.

Each round puts the cells into soft clusters that favour a mix of batches, and takes from each cell
its batch's shift in its clusters. Every cell goes through the sample's rounds. The last shifts are
measured on all cells.

It departs from the paper in two ways. The clusters give less weight to the batches' `Drift`. And a
cluster's batches meet at its mean, so that a few strays cannot draw a batch's own type to them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.collecting import CELLS_AT_ONCE, pieces
from scale_tsne._engine.matrix.containers import Matrix
from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._engine.storage.migrations import upgraded_fit

from .drift import Damping, Drift, drift_in_clusters, drift_of_whole_batches
from .soft_clusters import (
    cluster_count,
    first_directions,
    likeness,
    padded,
    products_of,
    shares_of,
    times,
    totals,
    unit,
    unshifted,
)

STAGE = "correction"
LARGEST_SAMPLE = 200_000
_SMALLEST_SAMPLE = 30_000
_CELLS_A_BATCH = 1000  # in the sample, between those bounds
_MOST_ROUNDS = 6  # in more, close relatives begin to merge
_SWEEPS = 2  # over the sample in a round, to mix its clusters
_BLOCKS = 20  # of the sample; a block's cells change their shares together
_SETTLED = 0.1  # a round's change to the shifts, as a share of them
_RIDGE = 0.2  # of the cells that a batch would have in a cluster by chance
_RIDGE_CELLS = 0.5  # and this many more, for small batches
_CELLS_A_SHIFT = 7  # at least, on average
_THETA = 0.5  # the paper's push towards mixed clusters; more merges samples sorted by type
_FIRST_DAMPING = 30  # batches that differ in many directions must come very close in each
_REGRESSION_TURNS = 20  # if there are several variables
_COPIES_IN_A_REGRESSION = 7  # of the sums, at once, beside one for each variable
_REPLAY_PERCENT = 39  # of the progress bar, for one pass over all cells
_Result = TypeVar("_Result")


class Batches(NamedTuple):
    """A batch is a combination of one level of each variable."""

    of_cells: np.ndarray
    levels: np.ndarray
    """For each variable, each batch's level."""

    @property
    def size(self) -> int:
        return self.levels.shape[1]

    def sample_sizes(self, about: int | None = None) -> np.ndarray:
        """A batch has its share of the sample, or half an even share if that is more."""
        if not about:
            enough = max(_SMALLEST_SAMPLE, _CELLS_A_BATCH * self.size)
            about = min(enough, LARGEST_SAMPLE)
        sizes = np.bincount(self.of_cells)
        own_share = sizes * about // sizes.sum()
        least = about // (2 * self.size) + 1
        return np.minimum(np.maximum(own_share, least), sizes)

    def sample(self, about: int | None = None) -> np.ndarray:
        """Rising rows."""
        sizes, wanted = np.bincount(self.of_cells), self.sample_sizes(about)
        rng = np.random.default_rng(0)
        members = np.split(np.argsort(self.of_cells, kind="stable"), np.cumsum(sizes)[:-1])
        drawn = [
            rng.choice(rows, count, replace=False)
            for rows, count in zip(members, wanted, strict=True)
        ]
        return np.sort(np.concatenate(drawn))


class Fit(NamedTuple):
    """All but the last have a row for each round."""

    dampings: np.ndarray
    """What the values are multiplied by, before their directions are taken."""
    directions: np.ndarray
    factors: np.ndarray
    """By how much a cluster prefers a batch."""
    shifts: np.ndarray
    final_damping: np.ndarray

    def directions_after(self, damping: Damping | None) -> np.ndarray:
        """Those of the last clusters, among the corrected values."""
        undamped = np.linalg.solve(self.dampings[-1].T, self.directions[-1].T).T
        return unit(undamped @ damping.matrix if damping else undamped)


@dataclass(frozen=True)
class Harmony:
    values: Matrix
    centre: np.ndarray
    batches: Batches
    strength: float
    threads: Threads
    run: Run

    def fit(self, sample: np.ndarray, rows: np.ndarray, identity: str) -> Fit:
        """From the values of these rows, or from the checkpoint.

        `identity` stands for the values and the batches.
        """
        name = f"correction-{identity[:8]}"
        origin = {"data": identity}
        if saved := self.run.checkpoint.load(name, origin):
            return Fit(**upgraded_fit(saved))
        centre = self.centre.astype(np.float32)
        batch_of = self.batches.of_cells[rows]
        rounds = _fit_rounds(sample - centre, batch_of, self.batches, self.strength, self.threads)
        for fit, drift in rounds:  # noqa: B007 - the last is kept
            self._tick(5 + len(fit.shifts), "fitting")
        sums = self._totals_of_all_cells(fit)
        fit.shifts[-1] = _shifts_from(sums, self.batches, drift, self.strength)
        self.run.checkpoint.save(name, origin, fit._asdict())
        return fit

    def corrected(self, fit: Fit, damping: Damping | None) -> Iterator[np.ndarray]:
        """Runs of the corrected rows."""
        shifts = padded(fit.shifts[-1])

        def finish(batch_of: np.ndarray, values: np.ndarray, shares: np.ndarray) -> np.ndarray:
            moved = unshifted(shifts, batch_of, values, shares)
            return damping(moved) if damping else moved

        return self._replay(fit, finish, 60, "correcting")

    def _totals_of_all_cells(self, fit: Fit) -> np.ndarray:
        centre = self.centre.astype(np.float32)
        _, n_batches, n_clusters = fit.factors.shape

        def add_up(
            batch_of: np.ndarray, values: np.ndarray, shares: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray]:
            present, renumbered = np.unique(batch_of, return_inverse=True)
            shape = len(present), n_clusters
            return present, totals(shares, values - centre, renumbered.astype(np.int32), shape)

        sums = np.zeros((n_batches, n_clusters, len(centre) + 1))
        for present, their_sums in self._replay(fit, add_up, 20, "measuring the shifts"):
            sums[present] += their_sums
        return sums

    def _replay(
        self, fit: Fit, finish: Callable[..., _Result], first_percent: int, note: str
    ) -> Iterator[_Result]:
        """For each run of cells, finish(their batches, their values, their last round's shares)."""
        shifts = padded(fit.shifts)
        centre = self.centre.astype(np.float32)

        def through_rounds(piece: tuple[slice, np.ndarray]) -> _Result:
            rows, values = piece
            batch_of = self.batches.of_cells[rows]

            def shares_in(turn: int, moved: np.ndarray) -> np.ndarray:
                units = _damped_units(moved - centre, fit.dampings[turn])
                exponents = likeness(units, fit.directions[turn])
                return shares_of(exponents, fit.factors[turn], batch_of)

            shares = shares_in(0, values)
            for turn in range(1, len(shifts)):
                shares = shares_in(turn, unshifted(shifts[turn - 1], batch_of, values, shares))
            return finish(batch_of, values, shares)

        n_cells = self.values.shape[0]
        for done, result in enumerate(self.threads.stream(through_rounds, pieces(self.values))):
            self._tick(first_percent + _REPLAY_PERCENT * done * CELLS_AT_ONCE // n_cells, note)
            yield result

    def _tick(self, percent: int, note: str) -> None:
        self.run.raise_if_stopped()
        self.run.report(STAGE, percent, 100, note=note)


def estimate_harmony(batches: Batches, width: int, threads: int) -> Estimate:
    """Without the corrected values."""
    n_cells = len(batches.of_cells)
    in_sample = batches.sample_sizes()
    pieces_at_once = 2 * threads + 1  # as `Threads.stream` holds them
    cells_at_once = min(n_cells, max(in_sample.sum(), pieces_at_once * CELLS_AT_ONCE))
    bytes_a_cell = 1600 + 24 * width  # with its shares of the clusters
    of_cells = 30 * n_cells + bytes_a_cell * cells_at_once

    # For a batch in a cluster.
    row = padded(np.zeros(width)).nbytes
    regression = 8 * (width + 1) * (_COPIES_IN_A_REGRESSION + len(batches.levels))
    totals_on_their_way = min(pieces_at_once, _BLOCKS) * row
    masses = 8 * _BLOCKS
    bytes_a_shift = _MOST_ROUNDS * row + totals_on_their_way + regression + masses
    n_clusters = cluster_count(in_sample.sum(), _most_clusters(in_sample, batches))
    of_shifts = bytes_a_shift * batches.size * n_clusters
    return Estimate.of(of_cells + of_shifts, seconds=4e-6 * n_cells / threads)


def _fit_rounds(
    sample: np.ndarray, batch_of: np.ndarray, batches: Batches, strength: float, threads: Threads
) -> Iterator[tuple[Fit, Drift]]:
    """The rounds so far, after each. The sample is centred, and `batch_of` is of its cells."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(sample))
    sample, batch_of = sample[order], batch_of[order]
    sizes = np.bincount(batches.of_cells)
    # A weight for each batch, so that the sample stands for the whole.
    weights = sizes / np.bincount(batch_of) * len(sample) / sizes.sum()

    n_blocks = min(_BLOCKS, len(sample))
    blocks = np.array_split(sample, n_blocks)
    block_batches = np.array_split(batch_of, n_blocks)
    damping = drift_of_whole_batches(sample, batch_of).damping(_FIRST_DAMPING * strength)
    units = threads.map(partial(_damped_units, damping=damping), blocks)
    most_clusters = _most_clusters(np.bincount(batch_of), batches)
    directions = first_directions(np.vstack(units), rng, most_clusters)
    shape = batches.size, len(directions)

    def weighted_totals(values: list[np.ndarray], shares: list[np.ndarray]) -> np.ndarray:
        def of_block(at: int) -> np.ndarray:
            return totals(shares[at], values[at], block_batches[at], shape)

        in_float64 = sum(threads.stream(of_block, range(n_blocks)), np.zeros(1))
        return in_float64 * weights[:, None, None]

    products = products_of(sample * np.sqrt(weights, dtype=np.float32)[batch_of, None])
    moved = sample
    rounds = []
    all_shifts = np.empty((_MOST_ROUNDS, *shape, sample.shape[1]), np.float32)  # they may be many
    for turn in range(_MOST_ROUNDS):
        exponents = threads.map(partial(likeness, directions=directions), units)
        shares, factors = _diverse_shares(
            exponents, block_batches, weights, batches, strength, shape
        )
        sums = weighted_totals(blocks, shares)
        drift = drift_in_clusters(sums, products)
        all_shifts[turn] = _shifts_from(sums, batches, drift, strength)
        rounds.append((damping, directions, factors))
        of_rounds = [np.array(field, np.float32) for field in zip(*rounds, strict=True)]
        yield Fit._make([*of_rounds, all_shifts[: turn + 1], drift.final_damping(strength)]), drift

        before = moved
        correct = partial(unshifted, padded(all_shifts[turn]))
        moved = np.vstack(threads.map(correct, block_batches, blocks, shares))
        if np.square(moved - before).sum() <= _SETTLED**2 * np.square(moved - sample).sum():
            return
        damping = drift.damping(strength)
        units = threads.map(
            partial(_damped_units, damping=damping), np.array_split(moved, n_blocks)
        )
        of_clusters = weighted_totals(units, shares).sum(axis=0)
        directions = unit(of_clusters[:, :-1].astype(np.float32))


def _most_clusters(in_sample: np.ndarray, batches: Batches) -> int:
    """If a batch had a cell or two in each, the shifts would draw all cells to their centres."""
    of_levels = [np.bincount(level, in_sample) for level in batches.levels]
    usual_size = min(np.average(sizes, weights=sizes) for sizes in of_levels)
    return round(usual_size / _CELLS_A_SHIFT)


def _damped_units(centred: np.ndarray, damping: np.ndarray) -> np.ndarray:
    return unit(times(centred, damping))


def _diverse_shares(
    exponents: list[np.ndarray],
    block_batches: list[np.ndarray],
    weights: np.ndarray,
    batches: Batches,
    strength: float,
    shape: tuple[int, int],
) -> tuple[list[np.ndarray], np.ndarray]:
    """Block by block, cells turn towards the clusters that have too few of their batch.

    Returns each block's shares, and the factors that these lead to.
    """
    _, n_clusters = shape
    members = [_weighted_members(batch_of, weights) for batch_of in block_batches]
    shares = list(exponents)  # the first sweep replaces each
    block_masses = np.zeros((len(block_batches), *shape))
    masses = np.zeros(shape)
    factors = np.ones(shape)  # for the first sweep, which only finds the masses
    for sweep in range(_SWEEPS + 1):
        for at, batch_of in enumerate(block_batches):
            masses -= block_masses[at]
            if sweep > 0:
                factors = _factors(masses, batches, strength)
            shares[at] = shares_of(exponents[at].copy(), factors, batch_of)
            block_masses[at] = (members[at] @ shares[at])[:, :n_clusters]
            masses += block_masses[at]
    return shares, _factors(masses, batches, strength)


def _weighted_members(batch_of: np.ndarray, weights: np.ndarray) -> sp.csc_array:
    """A row for each batch, with its weight for each of its cells."""
    starts = np.arange(len(batch_of) + 1)
    shape = len(weights), len(batch_of)
    return sp.csc_array((weights[batch_of], batch_of, starts), shape, np.float32)


def _factors(masses: np.ndarray, batches: Batches, strength: float) -> np.ndarray:
    """By how much each cluster prefers each batch, from the cells that it has of each."""
    factors = np.ones_like(masses)
    for level in batches.levels:
        observed, expected = _observed_and_expected(masses.clip(0), level)
        factors *= ((2 * expected + 1) / (observed + expected + 1))[level]
    return factors ** (_THETA * strength)


def _observed_and_expected(masses: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each level's cells in each cluster, and those that chance would put there."""
    observed = _sums_by_level(masses, level)
    of_levels, of_clusters = observed.sum(axis=1), observed.sum(axis=0)
    return observed, np.outer(of_levels, of_clusters) / max(observed.sum(), 1e-30)


def _sums_by_level(of_batches: np.ndarray, level: np.ndarray) -> np.ndarray:
    order = np.argsort(level, kind="stable")
    starts = np.searchsorted(level[order], np.arange(level.max() + 1))
    return np.add.reduceat(of_batches[order], starts)


def _shifts_from(
    sums_and_masses: np.ndarray, batches: Batches, drift: Drift, strength: float
) -> np.ndarray:
    """Each batch's shift in each cluster, by ridge regression on what `totals` gives.

    The ridge is lower along the axes of much drift. Several variables are fitted in turn, each to
    what the others leave.
    """
    masses = sums_and_masses[:, :, -1]
    sums = _turned(sums_and_masses[:, :, :-1], drift.axes)
    means = sums.sum(axis=0) / masses.sum(axis=0).clip(1e-30)[:, None]
    sums -= masses[:, :, None] * means
    n_variables = len(batches.levels)
    effects = np.zeros((n_variables, *sums.shape))
    n_turns = 1 if n_variables == 1 else _REGRESSION_TURNS
    for _ in range(n_turns):
        for effect, level in zip(effects, batches.levels, strict=True):
            observed, expected = _observed_and_expected(masses, level)
            observed, expected = observed[:, :, None], expected[:, :, None]
            rest = _sums_by_level(sums - masses[:, :, None] * (effects.sum(axis=0) - effect), level)
            ridge = (_RIDGE * expected + _RIDGE_CELLS) / (strength * np.sqrt(drift.sizes))
            effect[:] = (rest / (observed + ridge))[level]
    return _turned(effects.sum(axis=0), drift.back)


def _turned(of_clusters: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    rows = of_clusters.reshape(-1, len(matrix)).astype(np.float32)
    return times(rows, matrix).astype(np.float64).reshape(of_clusters.shape)
