"""New cells on a finished map, with its labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from scale_tsne._engine.matrix.rows import Rows, as_rows
from scale_tsne._engine.runtime.estimate import Estimate, estimate_search
from scale_tsne._engine.runtime.memory import check_memory
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import Detail, InputError, say
from scale_tsne._methods.batches.symphony import bytes_of_shifts
from scale_tsne._methods.neighbors.points import NARROW
from scale_tsne._methods.projection.placing import CELLS_A_BATCH, project
from scale_tsne._methods.projection.profiles import bytes_of_profiles
from scale_tsne._methods.projection.same_space import SAMPLE
from scale_tsne._methods.projection.samples import drawn_rows, values_at
from scale_tsne._options.counts import DECLINED
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.projection import ProjectOptions
from scale_tsne._steps.map_records import (
    MapParams,
    MapRecord,
    check_map_key,
    map_entries,
    map_record,
)
from scale_tsne._steps.step import Step, Writes
from scale_tsne._study.anndata.parts import layer_keys
from scale_tsne._study.maps import map_key, read_map
from scale_tsne._study.records.reading import maker_of, origin_of
from scale_tsne._study.representation import UNIT_KEY, Representation, mapped_matrix
from scale_tsne._study.study import Changes, Entries, Study

from .following import follow_route, known_pcs
from .foreign_pca import loadings_key
from .label_transfer import GeneCheck, transfer
from .route import Route, find_route

_VERY_FAR = 3  # times the distance of the median reference cell
_OR_INSIST = (
    "Check that both are in the same space, and transformed alike. "
    "If they are, pass `unknown_below=0` to place the cells all the same."
)


@dataclass(frozen=True)
class Project(Step):
    section = "project"

    reference: Study
    options: ProjectOptions
    _routes: dict[Study, Route] = field(default_factory=dict, init=False, compare=False)
    """Those that `check` found, since each takes a pass over the query."""

    @property
    def distance_column(self) -> str:
        return f"{self.options.target.uns_key}_distance"

    @property
    def writes(self) -> Writes:
        labels = self.options.labels
        return Writes(
            maps=[self.options.target],
            labels=[f"{label}_predicted" for label in labels],
            values=[self.distance_column, *(f"{label}_confidence" for label in labels)],
        )

    def needs_workers(self, run: Run) -> bool:
        return True

    def check(self, study: Study) -> None:
        mapped, _ = self._mapped()
        for label in self.options.labels:
            self.reference.column("obs", label)
        if not study.n_obs:
            raise InputError("The query has no cells. Pass an object with at least one.")
        check_map_key(study, self.options.target)
        route = self._routes[study] = find_route(study, self.reference, mapped, self.options)
        if route.to_pcs:
            route.to_pcs.check()
        recorded = self._record.use_rep
        if recorded not in (None, mapped.use_rep):
            say(
                f"The map was made from {recorded!r}, but cells are compared by {mapped.name}, "
                "as `use_rep` says"
            )
        say(Detail(f"Comparing the reference's {mapped.name} with {route}"))

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        mapped, _ = self._mapped()
        neighbors_of_a_batch = 800 * min(study.n_obs, CELLS_A_BATCH)
        tree_and_spacings = 68 * self.reference.n_obs
        results = study.n_obs * (32 + 12 * len(self.options.labels))
        held = neighbors_of_a_batch + tree_and_spacings + results
        return estimate_search(self.reference.n_obs, mapped.n_features, held, threads, workers)

    def _check_memory_of_batches(
        self, study: Study, route: Route, n_batches: int, run: Run
    ) -> None:
        """It takes the route to tell, which is too slow to find for each estimate."""
        size = 0
        if route.batch_columns is not None:
            size = bytes_of_shifts(n_batches, route.known.n_features)
        if self.options.labels and route.to_pcs and route.to_pcs.of_logs:
            size = max(size, bytes_of_profiles(study.n_obs, n_batches, len(route.to_pcs.columns)))

        def estimate_for(threads: int, workers: int) -> Estimate:
            return self.memory(study, threads, workers).then(Estimate.of(size))

        check_memory(study.n_obs, estimate_for, run)

    def run(self, study: Study, run: Run) -> Changes:
        with threadpool_limits(1):  # after a small product, BLAS's threads spin on the tasks' cores
            return self._place(study, run)

    def _place(self, study: Study, run: Run) -> Changes:
        reference, options = self.reference, self.options
        mapped, search = self._mapped()
        places = read_map(reference, map_key(reference, options.key))
        labels = {name: pd.Categorical(reference.column("obs", name)) for name in options.labels}
        route = self._routes.pop(study, None) or find_route(study, reference, mapped, options)
        batches, batch_names = _batches(study, route)
        self._check_memory_of_batches(study, route, len(batch_names), run)
        movable = None if options.correct is DECLINED else batches
        query = follow_route(route, study, reference, mapped, movable, run)

        pca = route.to_pcs
        by_genes = None
        if labels and pca and pca.of_logs:
            known = known_pcs(route, reference, mapped)
            by_genes = GeneCheck(pca, query.uncorrected, known, batches, run)
        grouping = by_genes.grouping if by_genes else None
        sample = self._sample_to_check(study, route, query.own, run)
        result = project(
            as_rows(query.own.matrix, f"The query's {query.own.name}", run),
            as_rows(mapped.matrix, mapped.name, run),
            places,
            search,
            run,
            [column.codes for column in labels.values()],
            query.shifted,
            grouping,
            sample,
        )
        if result.is_of_another_space:
            self._check_other_space(query.own)
        elif np.median(result.distance) > _VERY_FAR and not labels:
            self._check_far_query(route)
        familiarity = by_genes.familiarity(result) if by_genes else result.familiarity

        entries: Entries = {f"obs/{self.distance_column}": result.distance}
        predicted = {}
        for (name, column), vote in zip(labels.items(), result.votes, strict=True):
            colors = reference.uns.get(f"{name}_colors")
            found = transfer(column, colors, vote, familiarity, options.unknown_below)
            predicted[name] = entries[f"obs/{name}_predicted"] = found.predicted
            entries[f"obs/{name}_confidence"] = found.confidence
            if found.colors:
                entries[f"uns/{name}_predicted_colors"] = found.colors

        use_rep = query.own.use_rep
        origin = origin_of(study.after(Changes(query.entries)), use_rep, mapped.n_features)
        seconds = {stage: round(time, 3) for stage, time in run.seconds.items()}
        record = MapRecord(
            params=self._params(use_rep, mapped, search),
            made_from=origin,
            wrote=list(entries),
            n_reference=reference.n_obs,
            symphony=None if query.shifted is None else True,
            genes_matched=pca.genes_matched if pca else None,
            summary=_summary(result.distance, predicted, batches, batch_names),
            seconds=seconds,
        )
        for line in record.summary_lines():
            say(line)
        of_the_map = map_entries(study, options.target, result.coordinates, record)
        return Changes(of_the_map | query.entries | entries)

    def _sample_to_check(
        self, study: Study, route: Route, compared: Representation, run: Run
    ) -> Rows | None:
        """For a matrix in obsm, unless a record or its loadings showed it to be the reference's."""
        if route.own is None or route.own.use_rep not in study.obsm or compared.n_features > NARROW:
            return None
        key = route.own.use_rep
        if not self.options.use_rep and (maker_of(study, key) or loadings_key(study, key)):
            return None
        values = values_at(compared.matrix, drawn_rows(study.n_obs, SAMPLE))
        # The others are refused later, by their row in the whole query.
        finite = values[np.isfinite(values).all(axis=1)]
        return as_rows(finite, f"The query's {compared.name}", run) if len(finite) else None

    def _check_other_space(self, own: Representation) -> None:
        finding = (
            f"Most groups of like cells in the query's {own.name} lie far from every reference "
            "cell, as if it came from another model, or had only new types"
        )
        if not self.options.labels and self.options.unknown_below != 0:
            raise InputError(f"{finding}. {_OR_INSIST}")
        say(finding)

    def _check_far_query(self, route: Route) -> None:
        """No label would call its cells unknown, and on the map they would look like the others."""
        finding = "Most query cells lie far from every reference cell"
        if route.to_pcs is None and self.options.unknown_below != 0:
            raise InputError(f"{finding}. {_OR_INSIST}")
        say(f"{finding}, as obs[{self.distance_column!r}] shows")

    @property
    def _record(self) -> MapRecord:
        return map_record(self.reference, map_key(self.reference, self.options.key))

    def _mapped(self) -> tuple[Representation, MapOptions]:
        """A matrix that the user names, and that both sides have, is compared with its namesake."""
        record = self._record
        namesakes = list(self.reference.obsm)
        if not record.use_rep:
            namesakes += ["X", *layer_keys(self.reference.adata)]
        named = self.options.use_rep
        leads_there = named == "X_pca" and record.use_rep == UNIT_KEY
        is_another = named in namesakes and named != record.use_rep and not leads_there
        return mapped_matrix(self.reference, record, named if is_another else None)

    def _params(self, use_rep: str, mapped: Representation, search: MapOptions) -> MapParams:
        params = MapParams(use_rep=use_rep, n_features=mapped.n_features, metric=search.metric)
        limit = self.options.unknown_below
        if not self.options.labels or limit == 0:
            return params
        rule = "unlike the reference" if limit is None else f"below a confidence of {limit}"
        return params.replacing(unknown=rule)


def _batches(study: Study, route: Route) -> tuple[np.ndarray, list[str]]:
    """Each cell's batch, and their names: those that are corrected, or else the samples."""
    one_batch = np.zeros(study.n_obs, np.int32), ["all"]
    columns = list(route.batch_columns or ())
    if not columns and study.has("obs/sample"):
        columns = ["sample"]
    if not columns:
        return one_batch
    table = pd.DataFrame({name: study.column("obs", name).array for name in columns})
    batches = table.groupby(columns, sort=False, dropna=False, observed=True).ngroup().to_numpy()
    if 2 * batches.max() > len(batches):  # a column of the cells' own names, say
        return one_batch
    return batches, [", ".join(map(str, row)) for row in table.drop_duplicates().to_numpy()]


def _summary(
    distances: np.ndarray,
    predicted: Mapping[str, pd.Categorical],
    batches: np.ndarray,
    batch_names: list[str],
) -> pd.DataFrame:
    summary = pd.Series(distances).groupby(batches).agg(cells="size", distance="median")
    for column, labels in predicted.items():
        shares = pd.Series(labels).groupby(batches).value_counts(normalize=True).unstack()
        shares.columns = [f"{column}: {label}".replace("/", "|") for label in shares.columns]
        summary = summary.join(shares)
    return summary.set_axis(pd.Index(batch_names, object))
