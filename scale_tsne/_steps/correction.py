"""Correct a matrix for the batches that columns of obs name."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from scale_tsne._engine.matrix.collecting import CELLS_AT_ONCE, collect, pieces
from scale_tsne._engine.matrix.finite import not_finite
from scale_tsne._engine.runtime.estimate import PROCESS, Estimate
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._engine.storage.checkpoint import digest
from scale_tsne._errors import InputError, say
from scale_tsne._methods.batches.harmony import LARGEST_SAMPLE, STAGE, Harmony
from scale_tsne._methods.batches.symphony import find_clusters
from scale_tsne._study.batches import batch_codes, batches_of, confounded_columns
from scale_tsne._study.records.kinds import CORRECTION_KEY, Correction
from scale_tsne._study.records.origins import (
    correction_of,
    graph_signature,
    is_gone,
    maker_of,
    origin_of,
    our_records,
    read_record,
)
from scale_tsne._study.representation import PCA_KEYS, Chosen, find_matrix, remark_on
from scale_tsne._study.study import COMING, Changes, Study, coming_matrix

from .step import Step

MAX_WIDTH = 1000


@dataclass(frozen=True)
class Correct(Step):
    columns: tuple[str, ...]
    use_rep: str | None = None
    n_pcs: int | None = None
    replaced: Sequence[str] = ()
    """The records in uns that later steps will replace, and whose matrices are therefore needed no more."""

    def check(self, study: Study) -> Changes:
        if not study.use_rep:  # else the filters come first, and have checked the cells that stay
            batch_codes(study, self.columns)
        remark_on(study, chosen := self._source(study))
        if chosen.n_features > MAX_WIDTH:
            raise InputError(f"`correct` takes at most {MAX_WIDTH} columns, not {chosen.n_features}. Correct PCs.")
        key = _place_for(study, chosen.use_rep)
        entries = {f"obsm/{key}": coming_matrix(study.n_obs, chosen.n_features), f"uns/{CORRECTION_KEY}": COMING}
        return Changes(entries, use_rep=key)

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        n, width = study.n_obs, self._source(study).n_features
        cell, result = 1600 + 24 * width, 4 * n * width  # with its shares
        least = int(PROCESS + 30 * n + cell * min(n, max(LARGEST_SAMPLE, 2 * threads * CELLS_AT_ONCE)))
        return Estimate(least + result, 0, least, result, 4e-6 * n / threads, result)

    def run(self, study: Study, run: Run) -> Changes:
        chosen, batches = self._source(study), batches_of(study, self.columns)
        values, rows = chosen.matrix, batches.sample()
        sample, centre, of_values = _first_look(chosen, rows, run)
        codes = [digest(batch_codes(study, [column])) for column in self.columns]
        identity = digest(np.array([chosen.use_rep, *self.columns, of_values, *codes]))
        if (latest := correction_of(study)) and latest.digest == identity:
            say(latest.note)
            return Changes(use_rep=latest.key)
        for column, level in zip(self.columns, batches.levels, strict=True):
            if not level.any():
                say(f"All cells have the same obs[{column!r}], so there is nothing to correct for it")
        # Harmony clusters cells by their direction, which tells little unless they are centred, as PCs are.
        centre = np.zeros_like(centre) if chosen.use_rep in PCA_KEYS else centre
        with Threads(run.tasks) as threads:
            harmony = Harmony(values, centre, batches, threads, run)
            fit = harmony.fit(sample, rows, identity)
            corrected = collect(harmony.corrected(fit), (study.n_obs, len(centre)), run)
        key = _place_for(study, chosen.use_rep)
        record = Correction(
            step="correction",
            params={"correct": np.array(self.columns, object), "use_rep": chosen.use_rep},
            n_cells=study.n_obs,
            made_from=origin_of(study, chosen.use_rep, chosen.n_features),
            matrices=study.fingerprints_of({key: corrected}),
            older_graph=graph_signature(study),
            key=key,
            clusters=find_clusters(corrected, centre, fit.directions[-1])._asdict(),
            digest=identity,
            confounded=confounded_columns(study, self.columns, batches.of_cells[rows], rows) or None,
        )
        run.report(STAGE, 100, 100)
        entries = self._make_way(study, key)
        entries |= record.entries(CORRECTION_KEY, {f"obsm/{key}": corrected})
        for line in filter(None, [record.note, record.caution]):
            say(line)
        return Changes(entries, use_rep=key)

    def _source(self, study: Study) -> Chosen:
        """What is corrected already is not corrected again: its source is."""
        if study.use_rep:
            return find_matrix(study, study.use_rep, self.n_pcs)
        chosen = find_matrix(study, self.use_rep, self.n_pcs)
        if (earlier := correction_of(study, chosen.use_rep)) and (origin := earlier.made_from):
            if is_gone(study, origin):
                raise InputError(f"{chosen.name} is corrected already, and its source is gone. Name another `use_rep`.")
            return find_matrix(study, origin.key, self.n_pcs)
        return chosen

    def _make_way(self, study: Study, key: str) -> dict[str, object]:
        """An earlier correction under this key moves aside if a map or a graph of these cells came from it."""
        entries = retired(study)
        if not (found := maker_of(study.after(Changes(entries)), key)):
            return entries
        name, earlier = found
        entries[f"uns/{name}"] = None
        users = {
            name: record
            for name, record in our_records(study, "map", "graph")
            if name not in self.replaced and record.n_cells == study.n_obs and (origin := record.made_from)
            if origin.key == key and not is_gone(study, origin)
        }
        if not users:
            return entries
        aside = next(name for number in count(1) if (name := f"{key}_earlier_{number}") not in study.obsm)
        moved = earlier.replacing(key=aside, matrices={aside: earlier.matrices[key]})
        entries |= moved.entries(f"{CORRECTION_KEY}_{aside}", {f"obsm/{aside}": study.obsm[key]})
        for name, record in users.items():
            origin = record.made_from and record.made_from.model_copy(update={"key": aside})
            entries |= record.replacing(made_from=origin, params=record.params | {"use_rep": aside}).entries(name)
        say(f"The earlier correction, which uns[{next(iter(users))!r}] came from, is now obsm[{aside!r}]")
        return entries


def _first_look(chosen: Chosen, rows: np.ndarray, run: Run) -> tuple[np.ndarray, np.ndarray, str]:
    """Some rows, the mean of all, and a digest of all."""
    sample, total, hashed = [], np.zeros(chosen.n_features), hashlib.sha256()
    for span, piece in pieces(chosen.matrix):
        run.raise_if_stopped()
        run.report(STAGE, 5 * span.start // chosen.matrix.shape[0], 100, note="reading")
        if not np.isfinite(total := total + piece.sum(axis=0, dtype=np.float64)).all():
            raise not_finite(piece, chosen.name, span.start) or InputError(f"{chosen.name} is too large. Scale it.")
        sample.append(piece[rows[slice(*np.searchsorted(rows, [span.start, span.stop]))] - span.start])
        hashed.update(np.ascontiguousarray(piece).data)
    return np.vstack(sample), total / chosen.matrix.shape[0], hashed.hexdigest()[:32]


def retired(study: Study) -> dict[str, object]:
    """The latest correction stops being the default. Its record stays beside its matrix, for maps that came from it."""
    if (latest := read_record(study, CORRECTION_KEY, Correction)) is None:
        return {}
    kept = latest.entries(f"{CORRECTION_KEY}_{latest.key}") if maker_of(study, latest.key) else {}
    return {f"uns/{CORRECTION_KEY}": None} | kept


def _place_for(study: Study, source: str) -> str:
    """The usual key, unless another tool's matrix lies there."""
    usual = "X_pca_harmony" if source in PCA_KEYS else f"{source}_harmony"
    keys = (usual if number == 1 else f"{usual}_{number}" for number in count(1))
    return next(key for key in keys if key not in study.obsm or correction_of(study, key))
