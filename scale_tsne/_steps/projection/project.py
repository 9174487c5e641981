"""New cells on a finished map, with its labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.estimate import Estimate, estimate_search
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, say, warn
from scale_tsne._methods.counts.sums import Summing, sum_counts
from scale_tsne._methods.projection.placing import CELLS_A_BATCH, Projection, Vote, project
from scale_tsne._methods.projection.profiles import UNLIKE, like_groups, unlikeness
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.projection import ProjectOptions
from scale_tsne._steps.step import Step
from scale_tsne._study.anndata.parts import layer_keys
from scale_tsne._study.maps import coming_map, map_changes, map_key, map_record, read_map
from scale_tsne._study.records.kinds import MapRecord
from scale_tsne._study.records.origins import origin_of
from scale_tsne._study.representation import Chosen, mapped_matrix
from scale_tsne._study.study import COMING, Changes, Detail, Study

from .recipe import ThroughPCA
from .route import find_route, follow_route

UNKNOWN = "unknown"
_FAR = 2.0  # times the distance of the median reference cell


@dataclass(frozen=True)
class Project(Step):
    reference: Study
    options: ProjectOptions

    def check(self, study: Study) -> Changes:
        options, (mapped, _) = self.options, self._mapped()
        for label in options.labels:
            self.reference.column("obs", label)
        if not study.n_obs:
            raise InputError("The query has no cells. Pass an object with at least one.")
        voted = (f"obs/{label}_{kind}" for label in options.labels for kind in ("predicted", "confidence"))
        entries = coming_map(study, options.target) | dict.fromkeys([f"obs/{options.uns_key}_distance", *voted], COMING)
        route = find_route(study, self.reference, mapped, options)
        if route.to_pcs:
            route.to_pcs.check()
        if (recorded := self._record.use_rep) not in (None, mapped.use_rep):
            say(f"The map was made from {recorded!r}, but cells are compared by {mapped.name}, as `use_rep` says")
        say(Detail(f"Comparing the reference's {mapped.name} with {route}"))
        return Changes(entries)

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        n, results = self.reference.n_obs, study.n_obs * (32 + 12 * len(self.options.labels))
        held = 800 * min(study.n_obs, CELLS_A_BATCH) + 60 * n + results  # a batch's neighbours, and the map's tree
        return estimate_search(n, self._mapped()[0].n_features, held, threads, workers)

    def run(self, study: Study, run: Run) -> Changes:
        reference, options, (mapped, search) = self.reference, self.options, self._mapped()
        places = read_map(reference, map_key(reference, options.key))
        labels = {label: pd.Categorical(reference.column("obs", label)) for label in options.labels}
        route = find_route(study, reference, mapped, options)
        own, judged, computed, uncorrected = follow_route(route, study, reference, mapped, run)
        rows = as_rows(own.matrix, f"The query's {own.name}", run), as_rows(mapped.matrix, mapped.name, run)
        columns = route.batch_columns or [name for name in ["sample"] if name in study.columns("obs")]
        batches, names = _batches(study, columns)
        pca = route.to_pcs if route.to_pcs and route.to_pcs.of_logs and labels else None
        groups, batch_of = like_groups(uncorrected, batches) if pca else (None, None)
        result = project(*rows, places, search, run, [column.codes for column in labels.values()], judged, groups)
        if np.median(result.distance) > 3 and not labels:
            warn("Most query cells lie far from every reference cell. Check that both are in the same space.")
        familiarity = result.familiarity
        if pca and groups is not None and batch_of is not None:
            familiarity = _by_genes(pca, groups, batch_of, result, run)
        entries: dict[str, object] = {f"obs/{options.uns_key}_distance": result.distance}
        summary = pd.Series(result.distance).groupby(batches).agg(cells="size", distance="median")
        for (label, column), vote in zip(labels.items(), result.votes, strict=True):
            confidence = vote.shares * familiarity
            unknown = familiarity < 0.5 if options.unknown_below is None else confidence < options.unknown_below
            predicted, colors = _labelled(column, vote, unknown, reference.uns.get(f"{label}_colors"), options)
            entries |= {f"obs/{label}_predicted": predicted, f"obs/{label}_confidence": confidence}
            entries |= {f"uns/{label}_predicted_colors": colors} if colors else {}
            shares = pd.Series(predicted).groupby(batches).value_counts(normalize=True).unstack()
            summary = summary.join(shares.rename(columns=lambda name: f"{label}: {name}".replace("/", "|")))  # noqa: B023
        rule = (
            "unlike the reference"
            if options.unknown_below is None
            else f"below a confidence of {options.unknown_below}"
        )
        record = MapRecord(
            params={"use_rep": own.use_rep, "n_features": mapped.n_features, "metric": search.metric}
            | ({"unknown": rule} if labels and options.unknown_below != 0 else {}),
            made_from=origin_of(study.after(Changes(computed)), own.use_rep, mapped.n_features),
            wrote=list(entries),
            n_reference=reference.n_obs,
            symphony=judged is not None or None,
            genes_matched=np.array([np.sum(to.columns >= 0), len(to.columns)]) if (to := route.to_pcs) else None,
            summary=summary.set_axis(pd.Index(names, object)),
            seconds={stage: round(time, 3) for stage, time in run.seconds.items()},
        )
        for line in record.summary_lines():
            say(line)
        return Changes(map_changes(study, options.target, result.coordinates, record) | computed | entries)

    @property
    def _record(self) -> MapRecord:
        return map_record(self.reference, map_key(self.reference, self.options.key))

    def _mapped(self) -> tuple[Chosen, MapOptions]:
        """A matrix that the user names, and that both sides have, is compared with its namesake."""
        reference, record, named = self.reference, self._record, self.options.use_rep
        shared = named in reference.obsm or (not record.use_rep and named in ("X", *layer_keys(reference.adata)))
        return mapped_matrix(reference, record, named if shared and named != record.use_rep else None)


def _batches(study: Study, columns: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    table = pd.DataFrame({name: study.column("obs", name).array for name in columns})
    batches = (
        table.groupby(list(columns), sort=False, dropna=False, observed=True).ngroup().to_numpy() if columns else None
    )
    if batches is None or 2 * batches.max() > len(batches):
        return np.zeros(study.n_obs, np.int32), ["all"]
    return batches, [", ".join(map(str, row)) for row in table.drop_duplicates().to_numpy()]


def _by_genes(pca: ThroughPCA, groups: np.ndarray, batch_of: np.ndarray, result: Projection, run: Run) -> np.ndarray:
    """Each cell's familiarity. In PCs, a shallow cell is distant too, so there only a great distance counts."""
    sizes, genes = np.bincount(groups, minlength=len(batch_of)), pca.genes(run)
    how = Summing(np.ones(genes.shape[1], bool), None)
    sums = sum_counts(genes, groups, len(sizes), how, Executor(run, "labels"), (0, 100)).of_genes[:, pca.measured, 1:]
    assert result.surroundings is not None
    around = np.pad(result.surroundings, ((0, len(sizes) - len(result.surroundings)), (0, 0)))
    unlike = unlikeness(sums, sizes, pca.expected(around / sizes.clip(1)[:, None]), batch_of)[groups] / UNLIKE
    by_group, alone = (
        np.clip(2.5 - 2 * unlike, 0, 1),
        np.clip(0.5 + 2 * (_FAR - result.distance), result.familiarity, 1),
    )
    return np.where(np.isnan(unlike), result.familiarity, np.minimum(by_group, alone)).astype(np.float32)


def _labelled(
    column: pd.Categorical, vote: Vote, unknown: np.ndarray, colors: ArrayLike | None, options: ProjectOptions
) -> tuple[pd.Categorical, list[str]]:
    predicted = pd.Categorical.from_codes(vote.winners, dtype=column.dtype)
    palette = [] if colors is None else np.asarray(colors).tolist()
    if options.unknown_below or unknown.any():
        predicted = predicted.rename_categories(str)  # numbers beside a word could not be saved
        if UNKNOWN not in predicted.categories:
            predicted, palette = predicted.add_categories(UNKNOWN), palette and [*palette, "#bbbbbb"]
        predicted[unknown] = UNKNOWN
    return predicted, palette
