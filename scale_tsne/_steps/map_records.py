"""The record of a map, whether it was made or placed on another, and where both are written."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from scale_tsne._errors import InputError, say
from scale_tsne._options.maps import MapOptions
from scale_tsne._study.fingerprints import Array, Texts
from scale_tsne._study.maps import is_map, record_keys
from scale_tsne._study.records.model import Params, Record, shown
from scale_tsne._study.records.reading import read_record
from scale_tsne._study.study import Entries, Study

_STARTS = {
    "pca": "a PCA start (Kobak and Berens, 2019)",
    "random": "a random start",
    "spectral": "a spectral start",
}
_MOST_BATCHES_TOLD = 100
_LEAST_SHARE_TOLD = 0.005


class MapParams(Params):
    """Those of `MapOptions`, of which another tool's map and a projection have only some."""

    key_added: str | None = None
    affinities_key: str | None = None
    n_components: int | None = None
    perplexity: Any = None
    init: Any = None
    recipe: str | None = None
    learning_rate: float | str | None = None
    early_exaggeration: float | None = None
    exaggeration: float | None = None
    distance_weight: float | None = None
    random_state: Any = None
    unknown: str | None = None
    """For a projection: which cells were labelled so."""


class MapRecord(Record):
    step: str = "map"
    params: MapParams = MapParams()
    kl_divergence: float | None = None
    search_recall: float | None = None
    n_iter: int | None = None
    stopped_early: bool | None = None
    untangled: bool | None = None
    thinned: bool | None = None
    perplexity_used: Any = None
    """That of P, if it is not the one in `params`."""
    n_distinct: int | None = None
    n_projected: int | None = None
    """The cells that were placed on a map of a sample."""
    n_reference: int | None = None
    """For a query, the cells of the map that it was placed on."""
    symphony: bool | None = None
    genes_matched: Array | None = None
    """How many of the PCA's genes the query has, and of how many."""
    summary: pd.DataFrame | None = None
    """For each batch of a query: its cells, their median distance, and the share of each label."""
    seconds: dict[str, float] = Field(default_factory=dict)
    continued_from_step: int | None = None
    """Set if a checkpoint held part of the work, whose time is not in `seconds`. 0 if that was
    before the descent."""
    warnings: Texts | None = None

    def sentences(self) -> Iterator[str]:
        if self.n_reference:
            yield from self._of_the_projection()
            return
        yield self._of_the_map()
        yield self._of_the_descent()
        if weight := self.params.distance_weight:
            yield (
                "Unlike in plain t-SNE, landmarks among the cells were drawn, with weight "
                f"{weight:g}, towards their distances in the data by stress majorisation "
                "(de Leeuw, 1977)."
            )
        if self.n_projected:
            yield (
                f"Another {self.n_projected:,} cells were placed on that map by their nearest "
                "neighbours."
            )
        if self.params.neighbors != "stored":
            yield self._of_the_search()

    @property
    def _name(self) -> str:
        return f"map ({self.params.key_added})" if self.params.key_added else "map"

    def _of_the_projection(self) -> Iterator[str]:
        how = "by their nearest neighbours among those"
        if self.symphony:
            how += ", after correction by Symphony's method (Kang et al., 2021)"
        yield (
            f"With scale_tsne {self.package_version}, {self.n_cells:,} cells were placed on a "
            f"fixed {self._name} of {self.n_reference:,} reference cells, {how}."
        )
        if self.params.unknown:
            yield (
                f"Labels were a vote of those neighbours, and cells {self.params.unknown} were "
                "called unknown."
            )

    def _of_the_map(self) -> str:
        params = self.params
        source = str(self.made_from)
        if params.neighbors == "stored":
            source = (
                "stored affinities" if params.affinities_key else "stored distances between cells"
            )
        has_copies = self.n_distinct != self.n_cells - (self.n_projected or 0)
        cells = "distinct cells" if has_copies else "cells"
        return (
            f"A {params.n_components}-D t-SNE {self._name} of {self.n_distinct:,} {cells} was "
            f"computed from {source} with scale_tsne {self.package_version} (van der Maaten and "
            f"Hinton, 2008), with {', '.join(self._settings())} and seed {params.random_state}."
        )

    def _settings(self) -> Iterator[str]:
        params = self.params
        perplexity = params.perplexity if self.perplexity_used is None else self.perplexity_used
        if perplexity is not None:
            yield f"perplexity {shown(perplexity).replace(',', ' and')}"
        if params.early_exaggeration is not None:
            yield f"early exaggeration {params.early_exaggeration:g}"
        if params.exaggeration != 1:
            yield f"final exaggeration {params.exaggeration:g}"
        if params.dof != 1:
            yield f"a kernel of {params.dof:g} degrees of freedom (Kobak et al., 2019)"
        if params.learning_rate != "auto":
            yield f"learning rate {params.learning_rate:g}"

    def _of_the_descent(self) -> str:
        start = _STARTS.get(self.params.init, "a supplied start")
        if self.params.recipe:
            start = "a multi-scale map of a sample (Kobak and Berens, 2019)"
        elif self.untangled:
            start += ", untangled by stress descent on landmarks (Zheng et al., 2019)"
        steps = f"{self.n_iter:,} steps"
        if self.stopped_early:
            steps += ", ended early,"
        forces = "Barnes-Hut forces (van der Maaten, 2014)"
        if self.thinned:
            forces += ", on a sample of the weak affinities"
        return f"The descent began at {start} and took {steps} with {forces}."

    def _of_the_search(self) -> str:
        subject = f"Nearest neighbours by {self.params.metric} distance"
        if self.params.neighbors == "exact":
            return f"{subject} were exact."
        how = "approximate"
        if self.params.neighbors == "pynndescent":
            how += " (nearest-neighbour descent; Dong et al., 2011)"
        return f"{subject} were {how}, with a measured recall of {self.search_recall:.2f}."

    def summary_lines(self) -> Iterator[str]:
        """On the new cells of a projection."""
        if self.genes_matched is not None:
            found, wanted = self.genes_matched
            yield f"The query has {found:,} of the reference's {wanted:,} variable genes"
        if self.summary is None:
            return
        for batch, row in self.summary[:_MOST_BATCHES_TOLD].iterrows():
            line = (
                f"  {batch}: {row['cells']:,.0f} cells, "
                f"at {row['distance']:.2f} times the usual distance"
            )
            shares = row.drop(["cells", "distance"]).sort_values(ascending=False, kind="stable")
            for label, share in shares[shares >= _LEAST_SHARE_TOLD].items():
                line += f"; {label} {share:.0%}"
            yield line


NO_RECORD = MapRecord(step="")


def map_record(study: Study, obsm_key: str) -> MapRecord:
    """Ours, scanpy's, or an empty one. Of two, ours counts only if it is of these coordinates."""
    keys = record_keys(study, obsm_key)
    records = [read_record(study, key, MapRecord) or NO_RECORD for key in keys]
    if _disagree(records):
        fitting = [each for each in records if not each.step or describes(each, study, obsm_key)]
        records = fitting or records
    if _disagree(records):
        raise InputError(
            "uns['X_tsne'] and uns['tsne'] name different matrices for one map. Delete the older."
        )
    return records[0] if records else NO_RECORD


def _disagree(records: list[MapRecord]) -> bool:
    return len({record.use_rep for record in records}) > 1


def describes(record: MapRecord, study: Study, obsm_key: str) -> bool:
    """Whether the coordinates are still the ones that the record is of."""
    return any(then.covers(study.fingerprint(obsm_key)) for then in record.matrices.values())


def check_map_key(study: Study, options: MapOptions, replaces_only_maps: bool = True) -> None:
    key = options.key_added
    if key is None:
        if "tsne" in study.obsm:
            say(
                "scanpy may plot the older obsm['tsne'] in place of this map. "
                "`key_added='tsne'` replaces that one"
            )
        return
    if study.is_coming(f"obsm/{key}") or study.is_coming(f"uns/{key}"):
        raise InputError(
            f"Another result of this run is saved under {key!r}. Give the map another `key_added`."
        )
    if not replaces_only_maps or is_map(study, key) or _looks_like_a_map(study, key):
        return
    for slot in ("obsm", "uns"):
        if study.has(f"{slot}/{key}"):
            raise InputError(
                f"`key_added={key!r}` would replace {slot}[{key!r}], which is no t-SNE map. "
                "Choose another key."
            )


def _looks_like_a_map(study: Study, key: str) -> bool:
    shape = getattr(study.obsm.get(key), "shape", ())
    return "tsne" in key.lower() and shape[1:] in ((2,), (3,))


def map_entries(
    study: Study, options: MapOptions, coordinates: np.ndarray, record: MapRecord
) -> Entries:
    """Of X_tsne's two records, neither may go on describing the map that was there before."""
    matrices = study.fingerprints_of({options.obsm_key: coordinates})
    record = record.replacing(n_cells=study.n_obs, matrices=matrices, methods=[])
    entries: Entries = {f"obsm/{options.obsm_key}": coordinates}
    for key in sorted({options.uns_key, *record_keys(study, options.obsm_key)}):
        entries |= record.entries(key)
    return entries
