"""Correct a matrix for the batches that columns of obs name."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from scale_tsne._engine.matrix.collecting import collect, pieces
from scale_tsne._engine.matrix.finite import not_finite
from scale_tsne._engine.matrix.spread import OnSquares, column_squares, spread_of
from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._engine.storage.checkpoint import digest
from scale_tsne._errors import InputError, say
from scale_tsne._methods.batches.drift import Damping
from scale_tsne._methods.batches.harmony import STAGE, Harmony, estimate_harmony
from scale_tsne._methods.batches.symphony import find_clusters
from scale_tsne._study.batches import (
    batch_codes,
    batches_of,
    confounded_columns,
    refuse_if_too_many,
)
from scale_tsne._study.current import (
    correction_in,
    current_correction,
    is_current,
    is_gone,
    older_graph,
)
from scale_tsne._study.features.dominance import column_check
from scale_tsne._study.fingerprints import Array, Texts
from scale_tsne._study.records.model import CORRECTION_KEY, Params, Record
from scale_tsne._study.records.reading import maker_of, origin_of, our_record, our_records
from scale_tsne._study.representation import (
    HARMONY_KEY,
    PCA_KEYS,
    UNIT_KEY,
    Representation,
    correction_note,
    find_matrix,
    remark_on,
)
from scale_tsne._study.study import Changes, Defaults, Entries, Study

from .step import AlsoWrites, Step

MAX_WIDTH = 1000
_OF_PCS = (*PCA_KEYS, UNIT_KEY)


class CorrectionParams(Params):
    strength: float | None = None
    """If one was given."""


class Correction(Record):
    step: str = "correction"
    params: CorrectionParams
    key: str
    """In obsm."""
    clusters: dict[str, Array]
    damping_matrix: Array | None = None
    padding: float = 0.0
    digest: str
    """Of the values and the batches."""
    harmonypy_version: str | None = None
    confounded: Texts | None = None
    """The other columns of obs that go with the batches."""

    @property
    def batches(self) -> tuple[str, ...]:
        """The columns of obs that name them."""
        return tuple(self.params.correct)

    @property
    def damping(self) -> Damping | None:
        """Only PCs at unit length have one. Other values keep their units, and are only shifted."""
        return None if self.damping_matrix is None else Damping(self.damping_matrix, self.padding)

    @property
    def caution(self) -> str:
        if not self.confounded:
            return ""
        return (
            f"The batches differ in {', '.join(map(repr, self.confounded))}, so the correction "
            "may remove such differences, wholly or in part. Compare those groups by their genes "
            "or their shares of the clusters, and not by their places"
        )

    def sentences(self) -> Iterator[str]:
        program = "scale_tsne's variant"
        if self.params.strength:
            program += f", at strength {self.params.strength:g}"
        if self.harmonypy_version:
            program = f"harmonypy {self.harmonypy_version}"
        yield (
            f"The estimated effects of {' and '.join(self.batches)} were subtracted with Harmony "
            f"({program}; Korsunsky et al., 2019)."
        )


def correction_of(study: Study, key: str | None = None) -> Correction | None:
    """The correction that made obsm[key]. By default the latest, if it is current."""
    record = current_correction(study) if key is None else correction_in(study, key)
    return record if isinstance(record, Correction) else None


def check_strength(strength: float | None, is_corrected: bool) -> None:
    if strength is not None and not is_corrected:
        raise InputError("`correct_strength` is of a correction. Name its batches with `correct`.")


@dataclass(frozen=True)
class Correct(Step):
    columns: tuple[str, ...]
    use_rep: str | None = None
    n_pcs: int | None = None
    replaced: Sequence[str] = ()
    """The records in uns that later steps will replace, whose matrices are needed no more."""
    strength: float | None = None

    def check(self, study: Study) -> AlsoWrites:
        follows_new_pcs = study.defaults.use_rep is not None
        if (
            not follows_new_pcs
        ):  # else the filters come first, and the PCs check the cells that stay
            batch_codes(study, self.columns)
        chosen = self._source(study)
        remark_on(study, chosen)
        if chosen.n_features > MAX_WIDTH:
            raise InputError(
                f"`correct` takes at most {MAX_WIDTH} columns, not {chosen.n_features}. "
                "Correct PCs."
            )
        key = _place_for(study, chosen.use_rep)
        paths = [f"uns/{CORRECTION_KEY}"]
        return AlsoWrites(paths, {key: chosen.n_features}, Defaults(use_rep=key))

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        width = self._source(study).n_features
        work = estimate_harmony(batches_of(study, self.columns), width, threads)
        result = 4 * study.n_obs * width
        return work + Estimate(driver=result, disk=result, stays=result)

    def run(self, study: Study, run: Run) -> Changes:
        chosen = self._source(study)
        batches = batches_of(study, self.columns)
        refuse_if_too_many(batches)
        rows = batches.sample()
        seen = _first_look(chosen, rows, column_check(study, chosen), run)
        of_batches = [digest(batch_codes(study, [column])) for column in self.columns]
        inputs = [chosen.use_rep, *self.columns, seen.digest, *of_batches]
        strength = self.strength or 1.0
        identity = digest(np.array(inputs if strength == 1 else [*inputs, str(strength)]))
        latest = correction_of(study)
        if latest and latest.digest == identity:
            say(correction_note(latest.key, latest))
            return Changes(defaults=Defaults(use_rep=latest.key))
        for column, levels in zip(self.columns, batches.levels, strict=True):
            if not levels.any():
                say(
                    f"All cells have the same obs[{column!r}], "
                    "so there is nothing to correct for it"
                )

        # Harmony clusters cells by their direction, so they must be centred, as PCs are.
        centre = np.zeros_like(seen.mean) if chosen.use_rep in _OF_PCS else seen.mean
        with Threads(run.tasks) as threads:
            harmony = Harmony(chosen.matrix, centre, batches, strength, threads, run)
            fit = harmony.fit(seen.sample, rows, identity)
            damping = None
            if chosen.use_rep == UNIT_KEY:
                mean_square = np.square(seen.sample, dtype=np.float64).sum(axis=1).mean()
                damping = Damping(fit.final_damping, padding=max(1 - mean_square, 0))
            corrected = collect(harmony.corrected(fit, damping), (study.n_obs, len(centre)), run)

        key = _place_for(study, chosen.use_rep)
        confounded = confounded_columns(study, self.columns, batches.of_cells[rows], rows)
        clusters = find_clusters(corrected, centre, fit.directions_after(damping))
        params = CorrectionParams(correct=list(self.columns), use_rep=chosen.use_rep)
        if self.strength:
            params = params.replacing(strength=self.strength)
        record = Correction(
            params=params,
            n_cells=study.n_obs,
            made_from=origin_of(study, chosen.use_rep, chosen.n_features),
            matrices=study.fingerprints_of({key: corrected}),
            older_graph=older_graph(study),
            key=key,
            clusters=clusters._asdict(),
            damping_matrix=damping.matrix if damping else None,
            padding=damping.padding if damping else 0.0,
            digest=identity,
            confounded=confounded or None,
        )
        run.report(STAGE, 100, 100)
        entries = self._make_way(study, key)
        entries |= record.entries(CORRECTION_KEY, {f"obsm/{key}": corrected})
        say(correction_note(key, record))
        if record.caution:
            say(record.caution)
        return Changes(entries, defaults=Defaults(use_rep=key))

    def _source(self, study: Study) -> Representation:
        """What is corrected already is not corrected again: its source is."""
        if study.defaults.use_rep:
            return find_matrix(study, study.defaults.use_rep, self.n_pcs)
        chosen = find_matrix(study, self.use_rep, self.n_pcs)
        earlier = correction_of(study, chosen.use_rep)
        if earlier is None or earlier.made_from is None:
            return chosen
        if is_gone(study, earlier.made_from):
            raise InputError(
                f"{chosen.name} is corrected already, and its source is gone. "
                "Name another `use_rep`."
            )
        return find_matrix(study, earlier.made_from.key, self.n_pcs)

    def _make_way(self, study: Study, key: str) -> Entries:
        """An earlier correction under this key moves aside if a map or a graph came from it."""
        entries = retire_correction(study)
        found = maker_of(study.after(Changes(entries)), key)
        if found is None:
            return entries
        earlier_key, earlier = found
        entries[f"uns/{earlier_key}"] = None
        users = self._users_of(study, key)
        if not users:
            return entries

        free_keys = (f"{key}_earlier_{number}" for number in count(1))
        aside = next(name for name in free_keys if name not in study.obsm)
        moved = earlier.replacing(key=aside, matrices={aside: earlier.matrices[key]})
        entries |= moved.entries(f"{CORRECTION_KEY}_{aside}", {f"obsm/{aside}": study.obsm[key]})
        for name, record in users.items():
            entries |= _pointed_at(record, aside).entries(name)
        say(
            f"The earlier correction, which uns[{next(iter(users))!r}] came from, "
            f"is now obsm[{aside!r}]"
        )
        return entries

    def _users_of(self, study: Study, key: str) -> dict[str, Record]:
        """The results of these cells that came from obsm[key], and that will stay."""
        users = {}
        for name, record in our_records(study, "map", "graph"):
            origin = record.made_from
            if name in self.replaced or record.n_cells != study.n_obs or origin is None:
                continue
            # A stale graph is made anew, but an older map can still be scored.
            is_of_use = record.step == "map" or is_current(study, record)
            if origin.key == key and is_of_use and not is_gone(study, origin):
                users[name] = record
        return users


def _pointed_at(record: Record, key: str) -> Record:
    assert record.made_from is not None
    return record.replacing(
        made_from=record.made_from.replacing(key=key), params=record.params.replacing(use_rep=key)
    )


class _FirstLook(NamedTuple):
    sample: np.ndarray
    mean: np.ndarray
    digest: str
    """These two are of all rows."""


def _first_look(
    chosen: Representation, rows: np.ndarray, on_squares: OnSquares | None, run: Run
) -> _FirstLook:
    n_cells = chosen.matrix.shape[0]
    sample = []
    spreads = []
    total = np.zeros(chosen.n_features)
    hashed = hashlib.sha256()
    for span, piece in pieces(chosen.matrix):
        run.raise_if_stopped()
        run.report(STAGE, 5 * span.start // n_cells, 100, note="reading")
        total += piece.sum(axis=0, dtype=np.float64)
        if not np.isfinite(total).all():
            too_large = InputError(f"{chosen.name} is too large. Scale it.")
            raise not_finite(piece, chosen.name, span.start) or too_large
        first, last = np.searchsorted(rows, [span.start, span.stop])
        sample.append(piece[rows[first:last] - span.start])
        hashed.update(np.ascontiguousarray(piece).data)
        if on_squares:
            spreads.append(spread_of(piece))
    if on_squares:
        on_squares(column_squares(spreads))
    return _FirstLook(np.vstack(sample), total / n_cells, hashed.hexdigest()[:32])


def retire_correction(study: Study) -> Entries:
    """It stops being the default. Its record stays beside its matrix, for the maps of that."""
    if CORRECTION_KEY not in study.uns:
        return {}
    entries: Entries = {f"uns/{CORRECTION_KEY}": None}
    latest = our_record(study, CORRECTION_KEY)
    if isinstance(latest, Correction) and maker_of(study, latest.key):
        entries |= latest.entries(f"{CORRECTION_KEY}_{latest.key}")
    return entries


def _place_for(study: Study, source: str) -> str:
    """The usual key, unless another tool's matrix lies there."""
    key = usual = HARMONY_KEY if source in _OF_PCS else f"{source}_harmony"
    numbers = count(2)
    while key in study.obsm and not correction_in(study, key):
        key = f"{usual}_{next(numbers)}"
    return key
