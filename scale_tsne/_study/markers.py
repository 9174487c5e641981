"""Stored marker genes, ours or scanpy's, under the names that their groups have now."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from scale_tsne._errors import InputError
from scale_tsne._methods.counts.specificity import estimated_order

from .anndata.selection import raw_parts
from .current import labels_now
from .features.gene_names import Genes, genes_of, with_names_from
from .features.places import markers_in_obs
from .fingerprints import Texts, groups_of
from .records.fields import in_memory, step_of
from .records.model import Params, Record
from .records.reading import read_record
from .study import Study


class MarkerParams(Params):
    groupby: str
    reference: str = "rest"
    use_raw: bool | None = None


class StoredMarkers(Record):
    field_of_other_tools = "names"

    params: MarkerParams
    names: Any
    scores: Any = None
    logfoldchanges: Any = None
    """These three have a field for each group that was tested."""
    specific: Any = None
    """A row for each of those groups: its most specific genes. Those not raised are blank."""
    tested: Texts = Field(default_factory=list)
    """Their labels in the partition. anndata's rename_categories changes only the fields."""


@dataclass(frozen=True)
class RankedGenes:
    """Each order is made when it is asked for: those of a thousand groups would take a gigabyte."""

    markers: StoredMarkers
    groups: list[str]
    """Those that were tested, by their labels now."""
    against: str
    """A group, or "rest"."""
    names: Genes
    """The genes go by var_names. This has their symbols."""

    def of(self, group: str) -> pd.Series:
        """Whether each gene is raised in the group, the most specific first.

        Where the record has no such order, or beyond its end, it is estimated.
        """
        place = self.groups.index(group)
        names = _blanked(self._names[place])
        scores = self._scores[place].astype(float) if self._scores else np.ones(len(names))
        ranked = pd.Series(scores > 0, names)
        if self._fold_changes:
            ranked = ranked.iloc[estimated_order(scores, self._fold_changes[place].astype(float))]
        if self.markers.specific is not None:
            leading = pd.Series(True, self.markers.specific[place])
            if self._was_filtered:
                leading = leading[leading.index.isin(ranked.index)]
            ranked = pd.concat([leading, ranked[~ranked.index.isin(leading.index)]])
        return ranked[ranked.index != ""]

    @cached_property
    def _names(self) -> list[np.ndarray]:
        return list(_by_group(self.markers.names).values())

    @cached_property
    def _scores(self) -> list[np.ndarray]:
        return list(_by_group(self.markers.scores).values())

    @cached_property
    def _fold_changes(self) -> list[np.ndarray]:
        """There are none of a logistic regression, and scanpy's of negative values are NaN."""
        folds = list(_by_group(self.markers.logfoldchanges).values())
        return folds if self._scores and not any(pd.isna(own).any() for own in folds) else []

    @cached_property
    def _was_filtered(self) -> bool:
        """scanpy's filter_rank_genes_groups blanks what fails."""
        return any((_blanked(names) == "").any() for names in self._names)


def _by_group(table: Any) -> dict[str, np.ndarray]:
    """Views of a record array's fields, or of a table's columns."""
    if isinstance(table, np.ndarray) and table.dtype.names:
        return {name: table[name] for name in table.dtype.names}
    return {name: column.to_numpy() for name, column in pd.DataFrame(table).items()}


def _blanked(names: np.ndarray) -> np.ndarray:
    return np.where(pd.isna(names), "", names.astype(object))


def stored_markers(study: Study, key: str) -> StoredMarkers | None:
    entry = study.uns.get(key)
    if isinstance(entry, Mapping) and "names" in entry and "groupby" in entry.get("params", ()):
        return read_record(study, key, StoredMarkers)
    return None


def ranked_genes(study: Study, key: str, markers: StoredMarkers, column: str) -> RankedGenes:
    """For the groups in this column of obs. Markers of other groups are refused."""
    if markers.partition:
        tested, labels = markers.tested, labels_now(study, markers.partition, column)
    else:
        tested = list(_by_group(markers.names))
        labels = _labels_of_another_tool(study, key, markers, column)
    if labels is None or not set(tested) <= labels.keys():
        raise InputError(
            f"uns[{key!r}] has no markers of {column!r}: they are of other groups of cells than "
            "that column now holds. Run `tl.markers` again."
        )
    groups = [labels[group] for group in tested]
    reference = markers.params.reference
    against = reference if reference == "rest" else labels.get(reference, reference)
    return RankedGenes(markers, groups, against, tested_genes(study, markers.params.use_raw))


def tested_genes(study: Study, use_raw: bool | None) -> Genes:
    """Those of the matrix that markers were found in."""
    raw = raw_parts(study.adata) if use_raw else None
    if raw is not None:
        return genes_of(with_names_from(in_memory(raw["var"]), study.var))
    if titles := markers_in_obs(study):
        return genes_of(pd.concat([study.var, pd.DataFrame(index=titles)]))
    return genes_of(study.var)


def _labels_of_another_tool(
    study: Study, key: str, markers: StoredMarkers, column: str
) -> dict[str, str] | None:
    """It records no partition, so its groups go by their names, unless we have replaced them."""
    if column != markers.params.groupby or not study.has(f"obs/{column}"):
        return None
    if _checksum(study.uns[key]) in _known_as_outdated(study, column):
        return None
    return {str(name): str(name) for name in groups_of(study.column("obs", column)).categories}


def markers_outdated_by(study: Study, column: str, clusters: pd.Categorical) -> list[str]:
    """Checksums of other tools' markers of a column of obs, once it holds these clusters."""
    found = []
    for entry in study.uns.values():
        if isinstance(entry, Mapping) and {"params", "scores"} <= entry.keys():
            groupby = in_memory(entry["params"]).get("groupby")
            if not step_of(entry) and str(groupby) == column:
                found.append(_checksum(entry))
    if found and study.has(f"obs/{column}"):
        earlier = study.column("obs", column).astype(str)
        if np.array_equal(earlier, clusters.astype(str)):
            return _known_as_outdated(study, column)
    return found


def _known_as_outdated(study: Study, column: str) -> list[str]:
    """The record of our clusters lists them."""
    clusters = study.uns.get(column)
    listed = clusters.get("older_markers", ()) if isinstance(clusters, Mapping) else ()
    return [str(checksum) for checksum in np.ravel(listed)]


def _checksum(entry: Mapping[str, Any]) -> str:
    scores = pd.DataFrame(in_memory(entry.get("scores"))).to_numpy(np.float32)
    return f"{zlib.crc32(scores.tobytes()):08x}"
