"""The names of clusters, from a table into the explorer's column of obs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scale_tsne._display.kept_colors import kept_colors
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, say, suggest
from scale_tsne._io.readers.cluster_names import (
    ClusterNames,
    is_any_clustering,
    names_by_cluster,
    plain_label,
    read_cluster_names,
)
from scale_tsne._io.readers.notes import listed
from scale_tsne._options.analysis import NamesOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.step import CLUSTERS, Step, Writes
from scale_tsne._study.fingerprints import (
    Partition,
    Texts,
    checksums_by_name,
    checksums_by_row,
    groups_of,
    partition_of,
)
from scale_tsne._study.labels import cluster_columns
from scale_tsne._study.naming import WouldReplace, is_name, no_names, with_names
from scale_tsne._study.records.model import Record
from scale_tsne._study.records.reading import our_record
from scale_tsne._study.study import Changes, Study

_OF_OTHER_TOOLS = ("leiden", "louvain", "seurat_clusters")  # columns of clusters


class NamesRecord(Record):
    outlasts_subsets = True

    step: str = "names"
    named: Texts
    """The columns of clusters that tables have named."""
    from_tables: Partition
    """The cells of each name that a table gave. Another table may replace only those unasked."""

    def sentences(self) -> Iterator[str]:
        yield f"The clusters of {' and '.join(self.named)} were named by a table."


def steps_of_a_job(options: NamesOptions, maps: Sequence[MapOptions]) -> list[Step]:
    return [NameClusters(options)]


@dataclass(frozen=True)
class NameClusters(Step):
    section = "names"

    options: NamesOptions
    names: Mapping[object, object] | None = None
    """In place of the options' file."""

    @property
    def reads(self) -> list[str]:
        return [f"obs/{self.options.groupby}"] if self.options.groupby else [CLUSTERS]

    @property
    def writes(self) -> Writes:
        key = self.options.key_added
        return Writes({self._record_key: NamesRecord}, labels=[key], joins={key: key})

    @property
    def _record_key(self) -> str:
        return f"{self.options.key_added}_names"

    def check(self, study: Study) -> None:
        table = self._table(study)
        columns = self._possible_columns(study, table)
        if not any(study.is_coming(f"obs/{name}") for name in columns):
            self._changes(study)
        elif not self.options.replace:
            self._check_before_clustering(study)

    def run(self, study: Study, run: Run) -> Changes:
        changes, lines = self._changes(study)
        for line in lines:
            say(line)
        return changes

    def _changes(self, study: Study) -> tuple[Changes, list[str]]:
        key = self.options.key_added
        table = self._table(study)
        column = _fitting_column(study, self._possible_columns(study, table), table)
        clusters = groups_of(study.column("obs", column))
        name_of = _matched(clusters, column, table.names)
        given = _names_of_cells(clusters, name_of)

        old = self._old_names(study)
        earlier = self._earlier(study)
        is_from_table = _is_from_table(study, old, earlier)
        named = list(dict.fromkeys([*(earlier.named if earlier else ()), column]))
        # A corrected table takes the place of its earlier form. One of a lineage only adds to it.
        is_withdrawn = is_from_table if named == [column] else is_from_table & ~given.isna()
        names = self._joined(_without(old, is_withdrawn), given)

        is_ours = ~given.isna() | (is_from_table & ~is_withdrawn)
        from_tables = partition_of(key, _without(names, ~is_ours), study.cell_names())
        record = NamesRecord(n_cells=study.n_obs, named=named, from_tables=from_tables)
        entries = record.entries(self._record_key, {f"obs/{key}": names})
        entries |= kept_colors(study, key, names)
        return Changes(entries), list(_summary(key, column, clusters, name_of, names))

    def _table(self, study: Study) -> ClusterNames:
        if self.names is not None:
            return ClusterNames(names_by_cluster(self.names.items()))
        options = self.options
        known: set[str] = set()
        columns = [options.groupby] if options.groupby else _clusterings(study)
        for name in columns:
            if not study.is_coming(f"obs/{name}"):
                known.update(_labels(study, name))
        return read_cluster_names(options.path, options.encoding, study.columns("obs"), known)

    def _possible_columns(self, study: Study, table: ClusterNames) -> list[str]:
        """The columns of obs that the table may be meant for."""
        column = self.options.groupby or table.column
        if column == self.options.key_added:
            raise InputError(
                f"The names would replace their own clusters, in obs[{column!r}]. "
                "Put them in another column, with `key_added`."
            )
        if column is None:
            columns = _clusterings(study)
        elif is_any_clustering(column) and not self.options.groupby:
            columns = list(dict.fromkeys([column, *_clusterings(study)]))
        elif study.has(f"obs/{column}"):
            columns = [column]
        else:
            raise InputError(
                f"The names are for obs[{column!r}], which is not there. Name the column of "
                f"clusters with `groupby`. {suggest(column, study.columns('obs'))}"
            )
        if not columns:
            raise InputError(
                "There are no clusters to name. Add `tl.leiden`, or name a column with `groupby`."
            )
        return columns

    def _old_names(self, study: Study) -> pd.Categorical:
        key = self.options.key_added
        if not study.has(f"obs/{key}"):
            return no_names(study.n_obs)
        old = pd.Categorical(study.column("obs", key))
        if not all(map(is_name, old.categories)):
            raise InputError(
                f"obs[{key!r}] holds other values than names. "
                "Put the names in another column, with `key_added`."
            )
        return old

    def _earlier(self, study: Study) -> NamesRecord | None:
        record = our_record(study, self._record_key)
        return record if isinstance(record, NamesRecord) else None

    def _check_before_clustering(self, study: Study) -> None:
        """Which cells will get which name is not yet known, so any other name may be in the way."""
        old = self._old_names(study)
        others = _without(old, _is_from_table(study, old, self._earlier(study)))
        if n_named := np.count_nonzero(~others.isna()):
            example = others.dropna()[0]
            raise self._refusal(f"{n_named:,} cells have a name there, such as {example!r}.")

    def _joined(self, old: pd.Categorical, given: pd.Categorical) -> pd.Categorical:
        try:
            return with_names(old, given, self.options.replace)
        except WouldReplace as error:
            raise self._refusal(error.question) from None

    def _refusal(self, conflict: str) -> InputError:
        return InputError(
            f"obs[{self.options.key_added!r}] has names that are not as a table left them. "
            f"{conflict} Pass `replace=True`, or choose another column with `key_added`."
        )


def _clusterings(study: Study) -> list[str]:
    """Those that the job makes, or else all that are stored."""
    if study.defaults.clusters:
        return list(study.defaults.clusters)
    of_others = [name for name in _OF_OTHER_TOOLS if study.has(f"obs/{name}")]
    return cluster_columns(study) or of_others


def _labels(study: Study, column: str) -> list[str]:
    return list(map(str, groups_of(study.column("obs", column)).categories))


def _fitting_column(study: Study, columns: Sequence[str], table: ClusterNames) -> str:
    """Of several, the only one that has all the table's clusters."""
    if len(columns) == 1:
        return columns[0]
    wanted = set(map(plain_label, table.names))
    fitting = [name for name in columns if wanted <= set(map(plain_label, _labels(study, name)))]
    if len(fitting) != 1:
        choices = " or ".join(map(repr, fitting or columns))
        raise InputError(f"The names may be for the clusters in {choices}. Choose with `groupby`.")
    return fitting[0]


def _matched(clusters: pd.Categorical, column: str, names: Mapping[str, str]) -> dict[str, str]:
    """The names that are not blank, by their clusters as obs spells them."""
    labels = list(map(str, clusters.categories))
    spellings = {plain_label(label): label for label in labels} | {label: label for label in labels}
    named = [typed for typed, name in names.items() if name]
    found = {typed: spellings.get(typed) or spellings.get(plain_label(typed)) for typed in named}
    if unknown := [repr(typed) for typed, label in found.items() if label is None]:
        raise InputError(
            f"obs[{column!r}] has no cluster {listed(unknown, 6)}. Correct the names, or choose "
            f"their clusters with `groupby`. It has {listed(list(map(repr, labels)))}."
        )
    names_by_cluster((found[typed], names[typed]) for typed in named)  # "3" and "3.0" must agree
    return {str(found[typed]): names[typed] for typed in named}


def _names_of_cells(clusters: pd.Categorical, name_of: Mapping[str, str]) -> pd.Categorical:
    """The names keep the table's order."""
    categories = pd.Index(dict.fromkeys(name_of.values()), object)
    of_clusters = pd.Categorical([name_of.get(str(c)) for c in clusters.categories], categories)
    return of_clusters.take(clusters.codes, allow_fill=True)


def _is_from_table(study: Study, names: pd.Categorical, earlier: NamesRecord | None) -> np.ndarray:
    """For each cell, whether a table gave its name to the very cells that still have it."""
    if earlier is None:
        return np.zeros(len(names), bool)
    then = earlier.from_tables
    by_row = set(zip(then.labels, then.by_row, strict=True))
    by_name = set(zip(then.labels, then.by_name, strict=True))
    unchanged = by_row & set(zip(names.categories, checksums_by_row(names), strict=True))
    if len(unchanged) < len(by_row):  # the cells may have been reordered
        checksums = checksums_by_name(names, study.cell_names())
        unchanged |= by_name & set(zip(names.categories, checksums, strict=True))
    return names.isin([name for name, _ in unchanged])


def _without(names: pd.Categorical, cells: np.ndarray) -> pd.Categorical:
    codes = np.where(cells, -1, names.codes)
    return pd.Categorical.from_codes(codes, dtype=names.dtype).remove_unused_categories()


def _summary(
    key: str,
    column: str,
    clusters: pd.Categorical,
    name_of: Mapping[str, str],
    names: pd.Categorical,
) -> Iterator[str]:
    share = f"{len(name_of):,} of {len(clusters.categories):,}"
    yield f"Named {share} clusters of obs[{column!r}], in obs[{key!r}]"
    if left := [repr(str(label)) for label in clusters.categories if str(label) not in name_of]:
        n_nameless = np.count_nonzero(names.isna())
        fate = f"{n_nameless:,} cells have no name" if n_nameless else "those cells keep theirs"
        yield f"No name was given for {listed(left)}; {fate}"
