"""Harmony (Korsunsky et al. 2019), fitted on a sample that holds every batch, and then applied run by run.

Each round puts the cells into soft clusters that favour a mix of batches, and takes from each cell its batch's shift in
its clusters. Every cell goes through the sample's rounds. The last shifts are measured on all cells.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from scale_tsne._engine.matrix.collecting import CELLS_AT_ONCE, pieces
from scale_tsne._engine.matrix.containers import Matrix
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads

from .soft_clusters import first_directions, likeness, mix, padded, shares_of, totals, unit

STAGE = "correction"
_SAMPLE, _CELLS_A_BATCH, LARGEST_SAMPLE = 30_000, 1000, 200_000
_MOST_ROUNDS, _SWEEPS, _BLOCKS = 10, 4, 20
_SETTLED = 0.1  # a round's change to the shifts, as a share of them
_RIDGE = 0.2  # of the cells that a batch would have in a cluster by chance
_Result = TypeVar("_Result")


class Batches(NamedTuple):
    """A batch is a combination of one level of each variable."""

    of_cells: np.ndarray
    levels: np.ndarray
    """For each variable, each batch's level."""

    @property
    def size(self) -> int:
        return self.levels.shape[1]

    def sample(self, about: int | None = None) -> np.ndarray:
        """Rising rows. A batch has its share of them, or an even share if that is more."""
        sizes, rng = np.bincount(self.of_cells), np.random.default_rng(0)
        about = about or min(max(_SAMPLE, _CELLS_A_BATCH * self.size), LARGEST_SAMPLE)
        wanted = np.minimum(np.maximum(sizes * about // sizes.sum(), about // (2 * self.size) + 1), sizes)
        members = np.split(np.argsort(self.of_cells, kind="stable"), np.cumsum(sizes)[:-1])
        return np.sort(np.concatenate([*map(rng.choice, members, wanted, [False] * self.size)]))


class Fit(NamedTuple):
    """Each has a row for each round."""

    directions: np.ndarray
    factors: np.ndarray
    """By how much a cluster prefers a batch."""
    shifts: np.ndarray


@dataclass(frozen=True)
class Harmony:
    values: Matrix
    centre: np.ndarray
    batches: Batches
    threads: Threads
    run: Run

    def fit(self, sample: np.ndarray, rows: np.ndarray, identity: str) -> Fit:
        """From the values of these rows, or from the checkpoint. `identity` stands for the values and the batches."""
        name, origin, centre = f"correction-{identity[:8]}", {"data": identity}, self.centre.astype(np.float32)
        if saved := self.run.checkpoint.load(name, origin):
            return Fit(**saved)
        for fit in _fit_rounds(sample - centre, self.batches.of_cells[rows], self.batches, self.threads):
            self._tick(5 + len(fit.shifts), "fitting")

        def add_up(own: np.ndarray, piece: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            present, own = np.unique(own, return_inverse=True)
            return present, totals(shares, piece - centre, own.astype(np.int32), (len(present), sums.shape[1]))

        sums = np.zeros((*fit.factors.shape[1:], len(centre) + 1))
        for present, some in self._replay(fit, add_up, 20, "measuring the shifts"):
            sums[present] += some
        fit.shifts[-1] = _shifts_from(sums, self.batches)
        self.run.checkpoint.save(name, origin, fit._asdict())
        return fit

    def corrected(self, fit: Fit) -> Iterator[np.ndarray]:
        return self._replay(fit, partial(_moved, padded(fit.shifts[-1])), 60, "correcting")

    def _replay(self, fit: Fit, finish: Callable[..., _Result], percent: int, note: str) -> Iterator[_Result]:
        """For each run of cells, finish(their batches, their values, their shares in the last round)."""
        tables, centre = padded(fit.shifts), self.centre.astype(np.float32)

        def through(run: tuple[slice, np.ndarray]) -> _Result:
            own, piece, shares = self.batches.of_cells[run[0]], run[1], np.empty(0)
            for turn, (directions, factors, _) in enumerate(zip(*fit, strict=True)):
                moved = _moved(tables[turn - 1], own, piece, shares) if turn else piece
                shares = shares_of(likeness(unit(moved - centre), directions), factors, own)
            return finish(own, piece, shares)

        for done, result in enumerate(self.threads.stream(through, pieces(self.values))):
            self._tick(percent + 39 * done * CELLS_AT_ONCE // self.values.shape[0], note)
            yield result

    def _tick(self, percent: int, note: str) -> None:
        self.run.raise_if_stopped()
        self.run.report(STAGE, percent, 100, note=note)


def _moved(shifts: np.ndarray, own: np.ndarray, values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return values - mix(shares, shifts, own)[:, : values.shape[1]]


def _fit_rounds(sample: np.ndarray, own: np.ndarray, batches: Batches, threads: Threads) -> Iterator[Fit]:
    """The rounds so far, after each. The sample is centred, and `own` holds its cells' batches."""
    order = (rng := np.random.default_rng(0)).permutation(len(sample))
    sample, own, sizes = sample[order], own[order], np.bincount(batches.of_cells)
    weights = sizes / np.bincount(own) * len(own) / sizes.sum()  # so that the sample stands for the whole
    values, owns = (np.array_split(each, min(_BLOCKS, len(own))) for each in (sample, own))
    units, moved, rounds = threads.map(unit, values), sample, []
    directions = first_directions(np.vstack(units), rng)
    shape = batches.size, len(directions)

    def added(blocks: list[np.ndarray], shares: list[np.ndarray]) -> np.ndarray:
        each = threads.stream(lambda at: totals(shares[at], blocks[at], owns[at], shape), range(len(owns)))
        return sum(each, np.zeros(1)) * weights[:, None, None]

    for _ in range(_MOST_ROUNDS):
        exponents = threads.map(partial(likeness, directions=directions), units)
        shares, factors = _diverse_shares(exponents, owns, weights, batches, shape)
        shifts = _shifts_from(added(values, shares), batches)
        rounds.append((directions, factors, shifts))
        yield Fit(*(np.array(field, np.float32) for field in zip(*rounds, strict=True)))
        before, moved = moved, np.vstack(threads.map(partial(_moved, padded(shifts)), owns, values, shares))
        if np.square(moved - before).sum() <= _SETTLED**2 * np.square(moved - sample).sum():
            return
        units = threads.map(unit, np.array_split(moved, len(owns)))
        directions = unit(added(units, shares).sum(axis=0)[:, :-1].astype(np.float32))


def _diverse_shares(
    exponents: list[np.ndarray], own: list[np.ndarray], weights: np.ndarray, batches: Batches, shape: tuple[int, int]
) -> tuple[list[np.ndarray], np.ndarray]:
    """Block by block, cells turn towards the clusters that have too few of their batch."""
    from scipy.sparse import csc_array

    members = [csc_array((weights[its], its, np.arange(len(its) + 1)), (shape[0], len(its)), np.float32) for its in own]
    shares, masses, factors = list(exponents), np.zeros((len(own), *shape)), np.ones(shape)
    whole = np.zeros(shape)
    for sweep in range(_SWEEPS + 1):
        for at, its in enumerate(own):
            whole -= masses[at]
            factors = _factors(whole, batches) if sweep else factors
            shares[at] = shares_of(exponents[at].copy(), factors, its)
            masses[at] = (members[at] @ shares[at])[:, : shape[1]]
            whole += masses[at]
    return shares, _factors(whole, batches)


def _factors(masses: np.ndarray, batches: Batches) -> np.ndarray:
    factors = np.ones_like(masses)
    for level in batches.levels:
        observed, expected = _by_level(masses.clip(0), level)
        factors *= np.square((2 * expected + 1) / (observed + expected + 1))[level]
    return factors


def _by_level(masses: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each level's cells in each cluster, and those that chance would put there."""
    observed = _grouped(masses, level)
    return observed, np.outer(observed.sum(axis=1), observed.sum(axis=0)) / max(observed.sum(), 1e-30)


def _grouped(values: np.ndarray, level: np.ndarray) -> np.ndarray:
    order = np.argsort(level, kind="stable")
    return np.add.reduceat(values[order], np.searchsorted(level[order], np.arange(level.max() + 1)))


def _shifts_from(sums: np.ndarray, batches: Batches) -> np.ndarray:
    """Each batch's shift in each cluster, by ridge regression. Several variables are fitted in turn."""
    sums, masses = sums[:, :, :-1], sums[:, :, -1]
    parts = np.zeros((len(batches.levels), *sums.shape))
    for _ in range(1 if len(parts) == 1 else 20):
        for part, level in zip(parts, batches.levels, strict=True):
            observed, expected = (side[:, :, None] for side in _by_level(masses, level))
            rest = _grouped(sums - masses[:, :, None] * (parts.sum(axis=0) - part), level)
            ridge = _RIDGE * expected + 1e-30
            pull = ridge / (observed + ridge)
            centres = (pull * rest).sum(axis=0) / (pull * observed).sum(axis=0).clip(1e-30)
            part[:] = ((rest - observed * centres) / (observed + ridge))[level]
    return parts.sum(axis=0)
