"""The records that later steps read. Each tells its own part of a paper's methods, from what was really used."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from scale_tsne._study.fingerprints import Array, Fingerprint, Stored
from scale_tsne._version import __version__

FORMAT_VERSION = 2  # of all records. Raise it when a field changes its meaning, and add a migration
RECIPE_KEY, CORRECTION_KEY, PROJECTED_KEY = "tsne_counts", "tsne_harmony", "tsne_projected"  # in uns

Texts = Annotated[list[str], BeforeValidator(lambda texts: [str(text) for text in np.ravel(texts)])]

_STARTS = {"pca": "a PCA start (Kobak and Berens, 2019)", "random": "a random start", "spectral": "a spectral start"}


class Origin(Stored):
    """The matrix that a result was made from."""

    key: str
    fingerprint: Fingerprint
    """Of the columns that were used."""
    history: Texts = Field(default_factory=list)
    """The steps that led to it, a sentence or two each."""
    corrected: bool = False

    def __str__(self) -> str:
        source = self.key.partition("_harmony")[0] if self.corrected else self.key
        what = "features" if source == "X" else f"columns of {source}"
        what = "principal components" if source.lower().removeprefix("x_") == "pca" else what
        return f"{self.fingerprint.width:,} {'corrected ' * self.corrected}{what}"


class Record(Stored):
    """Another tool's entry of uns is read as one too, with nothing but its `params`."""

    format_version: int = FORMAT_VERSION
    package_version: str = __version__
    step: str = ""
    """Empty for another tool's."""
    params: dict[str, Any] = Field(default_factory=dict)
    n_cells: int = 0
    made_from: Origin | None = None
    methods: Texts = Field(default_factory=list)
    matrices: dict[str, Fingerprint] = Field(default_factory=dict)
    """What the step left in obsm."""
    wrote: Texts = Field(default_factory=list)
    """All its other entries, such as "obs/leiden"."""
    older_graph: str | None = None
    """For a matrix that becomes the default: the signature of the graph that was there before it."""

    @property
    def history(self) -> list[str]:
        return self.made_from.history if self.made_from else []

    @property
    def use_rep(self) -> str | None:
        return self.params.get("use_rep", self.params.get("layer", self.made_from and self.made_from.key))

    def told(self) -> Iterator[str]:
        yield from self.methods

    def replacing(self, **fields: object) -> Self:
        return self.model_copy(update=fields)

    def entries(self, key: str, others: Mapping[str, object] = {}) -> dict[str, object]:
        """The step's other entries, with this record of them under uns[key]."""
        wrote = sorted({*self.wrote, *others} - {f"obsm/{name}" for name in self.matrices})
        whole = self.replacing(wrote=wrote, methods=self.methods or list(self.told()))
        return {**others, f"uns/{key}": whole.model_dump(exclude_none=True)}


class Recipe(Record):
    """How obsm["X_pca"] was made from counts: (log-normalised counts - means) / scales @ loadings."""

    genes: Array
    gene_names: Array | None = None
    means: Array
    scales: Array
    loadings: Array
    variance: Array | None = None
    variance_ratio: Array
    n_vars: int | None = None
    all_genes: Array | None = None
    shares: Array | None = None
    """The names of the genes that the totals were over, and each one's mean share of a cell's counts."""
    dropped: pd.DataFrame | None = None

    def told(self) -> Iterator[str]:
        params = self.params
        if self.dropped is not None:
            rules = [f"fewer than {params[key]:,} {key[4:]}" for key in ("min_genes", "min_counts") if params.get(key)]
            rules += [f"over {100 * params['max_mito']:g}% mitochondrial counts"] if "max_mito" in params else []
            lost, cells = (self.dropped[column].sum() for column in ("dropped", "cells"))
            among = f", leaving none with {' or '.join(rules)}" if rules else ""
            yield f"Filtering removed {lost:,} of {cells:,} cells{among}."
        if "mask" in params:
            genes = f"{params['n_top_genes']:,} given genes"
        elif params["n_top_genes"] == self.n_vars:
            genes = f"all {params['n_top_genes']:,} genes"
        else:
            within = f", ranked within each {params['batch_key']}" if params.get("batch_key") else ""
            genes = f"the {params['n_top_genes']:,} most variable genes (Satija et al., 2015){within}"
        yield (
            f"With scale_tsne {self.package_version}, the counts of {self.n_cells:,} cells were normalised to "
            f"{params['target_sum']:,.0f} each and transformed by log(1 + x), and {params['n_comps']} principal "
            f"components were computed from {genes}{', each scaled to unit variance' if params['scale'] else ''}."
        )


class Correction(Record):
    key: str
    """In obsm."""
    clusters: dict[str, Array]
    digest: str
    """Of the values and the batches."""
    harmonypy_version: str | None = None
    confounded: Texts | None = None
    """The other columns of obs that go with the batches."""

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(map(str, np.ravel(self.params["correct"])))

    @property
    def note(self) -> str:
        return f"Using obsm[{self.key!r}], which is corrected for {' and '.join(map(repr, self.columns))}"

    @property
    def caution(self) -> str:
        if not self.confounded:
            return ""
        return (
            f"The batches differ in {', '.join(map(repr, self.confounded))}, so such differences are evened out with "
            "them. Compare those groups by their genes or their shares of the clusters, and not by their places"
        )

    def told(self) -> Iterator[str]:
        version = f"harmonypy {self.harmonypy_version}; " if self.harmonypy_version else "in scale_tsne; "
        yield (
            f"Batch effects of {' and '.join(self.columns)} were corrected with Harmony "
            f"({version}Korsunsky et al., 2019)."
        )


class MapRecord(Record):
    kl_divergence: float | None = None
    search_recall: float | None = None
    n_iter: int | None = None
    stopped_early: bool | None = None
    untangled: bool | None = None
    n_distinct: int | None = None
    n_projected: int | None = None
    """The cells that were placed on a map of a sample."""
    n_reference: int | None = None
    """For a query, the cells of the map that it was placed on."""
    symphony: bool | None = None
    genes_matched: Array | None = None
    """How many of the PCA's genes the query has, and of how many."""
    summary: pd.DataFrame | None = None
    """For each batch of a query: its cells, their median distance from the reference, and the share of each label."""
    seconds: dict[str, float] = Field(default_factory=dict)
    continued_from_step: int | None = None
    """Set if a checkpoint held part of the work, whose time is not in `seconds`. 0 if that was before the descent."""
    warnings: Texts | None = None

    def told(self) -> Iterator[str]:
        params, program = self.params, f"scale_tsne {self.package_version}"
        name = f" ({params['key_added']})" if "key_added" in params else ""
        if self.n_reference:
            corrected = ", after correction by Symphony's method (Kang et al., 2021)" if self.symphony else ""
            yield (
                f"With {program}, {self.n_cells:,} cells were placed on a fixed map{name} of {self.n_reference:,} "
                f"reference cells, by their nearest neighbours among those{corrected}."
            )
            if "unknown" in params:
                yield f"Labels were a vote of those neighbours, and cells {params['unknown']} were called unknown."
            return
        start = _STARTS.get(params["init"], "a supplied start")
        start += ", untangled by stress descent on landmarks (Zheng et al., 2019)" if self.untangled else ""
        start = "a multi-scale map of a sample (Kobak and Berens, 2019)" if params.get("recipe") else start
        source = "stored affinities" if "affinities_key" in params else "stored distances between cells"
        cells = "cells" if self.n_distinct == self.n_cells - (self.n_projected or 0) else "distinct cells"
        yield (
            f"A {params['n_components']}-D t-SNE map{name} of {self.n_distinct:,} {cells} was computed from "
            f"{source if params['neighbors'] == 'stored' else self.made_from} with {program} (van der Maaten and "
            f"Hinton, 2008), with {', '.join(self._settings())} and seed {params['random_state']}. The descent began "
            f"at {start} and took {self.n_iter:,} steps{', ended early,' if self.stopped_early else ''} with "
            "Barnes-Hut forces (van der Maaten, 2014)"
            f"{', on a sample of the weak affinities' if params['schedule'] == 'fast' else ''}."
        )
        if weight := params.get("distance_weight"):
            yield (
                f"Unlike in plain t-SNE, landmarks among the cells were drawn, with weight {weight:g}, towards their "
                "distances in the data by stress majorisation (de Leeuw, 1977)."
            )
        if self.n_projected:
            yield f"Another {self.n_projected:,} cells were placed on that map by their nearest neighbours."
        if params["neighbors"] == "exact":
            yield f"Nearest neighbours by {params['metric']} distance were exact."
        elif params["neighbors"] != "stored":
            how = " (nearest-neighbour descent; Dong et al., 2011)" if params["neighbors"] == "pynndescent" else ""
            recall = f"with a measured recall of {self.search_recall:.2f}"
            yield f"Nearest neighbours by {params['metric']} distance were approximate{how}, {recall}."

    def summary_lines(self) -> Iterator[str]:
        if self.genes_matched is not None:
            yield "The query has {:,} of the reference's {:,} variable genes".format(*self.genes_matched)
        for batch, row in () if self.summary is None else self.summary[:100].iterrows():
            shares = row.iloc[2:].sort_values(ascending=False, kind="stable")
            labels = "".join(f"; {name} {share:.0%}" for name, share in shares.items() if share >= 0.005)
            yield f"  {batch}: {row['cells']:,.0f} cells, at {row['distance']:.2f} times the usual distance{labels}"

    def _settings(self) -> Iterator[str]:
        params = self.params
        if "perplexity" in params:
            yield f"perplexity {shown(params['perplexity']).replace(',', ' and')}"
        yield f"early exaggeration {params['early_exaggeration']:g}"
        if params["exaggeration"] != 1:
            yield f"final exaggeration {params['exaggeration']:g}"
        if params["dof"] != 1:
            yield f"a kernel of {params['dof']:g} degrees of freedom (Kobak et al., 2019)"
        if params["learning_rate"] != "auto":
            yield f"learning rate {params['learning_rate']:g}"


class GraphRecord(Record):
    distances_key: str | None = None
    connectivities_key: str | None = None
    search: str | None = None
    serial: int = 0
    """Tells this graph from an equal earlier one."""

    @property
    def signature(self) -> str:
        return f"{self.use_rep} {self.serial}"

    def told(self) -> Iterator[str]:
        yield (
            f"A graph of {self.params['n_neighbors']} nearest neighbours with UMAP's weights (McInnes et al., 2018) "
            f"was computed from {self.made_from} with scale_tsne {self.package_version}."
        )


class ClustersRecord(Record):
    modularity: float = 0.0
    n_clusters: int = 0

    def told(self) -> Iterator[str]:
        yield (
            f"The Leiden algorithm (Traag et al., 2019), at resolution {self.params['resolution']:g} and with seed "
            f"{self.params['random_state']}, found {self.n_clusters:,} clusters in the neighbour graph."
        )


class MarkersRecord(Record):
    group_sizes: Array | None = None
    """Rising. They tell whether the groups are still the same."""
    gene_rows: Array | None = None
    """With `pts`: for each group, the rows in it of the ranked genes, whose names may repeat."""

    def told(self) -> Iterator[str]:
        params = self.params
        against = "all other cells" if params["reference"] == "rest" else f"the group {params['reference']}"
        test = "Welch's t-test" if params["method"] == "t-test" else "Wilcoxon's rank-sum test"
        yield (
            f"Marker genes of each group of {params['groupby']} were ranked against {against} by {test}"
            f"{' on log-normalised counts' if 'target_sum' in params else ''}, with the "
            f"{params['corr_method'].title()} correction."
        )


class Judgement(Record):
    """Scores or islands of a map."""

    of_map: str = ""
    """The checksum of the map's fingerprint."""


KINDS: dict[str, type[Record]] = {
    "pcs": Recipe,
    "correction": Correction,
    "map": MapRecord,
    "graph": GraphRecord,
    "clusters": ClustersRecord,
    "markers": MarkersRecord,
}


def shown(value: object) -> str:
    return ", ".join(f"{each:g}" if isinstance(each, float) else str(each) for each in np.ravel([value]).tolist())
