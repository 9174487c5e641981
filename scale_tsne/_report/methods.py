"""A paragraph for a paper. Each sentence comes from the record of a step that led to the map, and none is a default."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from anndata import AnnData

from .._slots.corrected import CORRECTION_KEY, corrected_key, same_pca
from .._slots.representation import RECIPE_KEY, recorded_key
from .._slots.results import read_record
from .findings import Findings, shown

REFERENCES = {
    "Dong et al., 2011": "Dong, Charikar and Li (2011). Efficient k-nearest neighbor graph construction for generic "
    "similarity measures. Proceedings of the 20th International Conference on World Wide Web.",
    "Kang et al., 2021": "Kang et al. (2021). Efficient and precise single-cell reference atlas mapping with Symphony. "
    "Nature Communications 12.",
    "Kobak and Berens, 2019": "Kobak and Berens (2019). The art of using t-SNE for single-cell transcriptomics. "
    "Nature Communications 10.",
    "Kobak et al., 2019": "Kobak, Linderman, Steinerberger, Kluger and Berens (2019). Heavy-tailed kernels reveal a "
    "finer cluster structure in t-SNE visualisations. ECML PKDD.",
    "Korsunsky et al., 2019": "Korsunsky et al. (2019). Fast, sensitive and accurate integration of single-cell data "
    "with Harmony. Nature Methods 16.",
    "McInnes et al., 2018": "McInnes, Healy and Melville (2018). UMAP: Uniform Manifold Approximation and Projection "
    "for dimension reduction. arXiv:1802.03426.",
    "Satija et al., 2015": "Satija, Farrell, Gennert, Schier and Regev (2015). Spatial reconstruction of single-cell "
    "gene expression data. Nature Biotechnology 33.",
    "van der Maaten, 2014": "van der Maaten (2014). Accelerating t-SNE using tree-based algorithms. JMLR 15.",
    "van der Maaten and Hinton, 2008": "van der Maaten and Hinton (2008). Visualizing data using t-SNE. JMLR 9.",
    "Zheng et al., 2019": "Zheng, Pawar and Goodman (2019). Graph drawing by stochastic gradient descent. "
    "IEEE Transactions on Visualization and Computer Graphics 25.",
}
_STARTS = {"pca": "a PCA start (Kobak and Berens, 2019)", "random": "a random start", "spectral": "a spectral start"}

Record = Mapping[str, Any]


class Methods:
    def __init__(self, adata: AnnData, maps: Sequence[Findings]) -> None:
        sentences = [sentence for each in maps for sentence in _preparation(adata, each)]
        for each in maps:
            sentences += [*_map(adata, each, named=len(maps) > 1), *_checks(each)]
        self.paragraph = " ".join(dict.fromkeys([*sentences, *_other_steps(adata)]))
        self.references = [entry for name, entry in REFERENCES.items() if name in self.paragraph]


def _program(record: Record) -> str:
    return f"scale_tsne {record['package_version']}"


def _correction(adata: AnnData, key: str | None) -> Record:
    return read_record(adata, CORRECTION_KEY) if key is not None and key == corrected_key(adata) else {}


def _recipe(adata: AnnData, key: str | None) -> Record:
    recipe = read_record(adata, RECIPE_KEY)
    return recipe if key == "X_pca" and same_pca(adata, recipe.get("variance", ())) else {}


def _preparation(adata: AnnData, found: Findings) -> Iterator[str]:
    key = recorded_key(found.record.get("params", {}))
    correction = _correction(adata, key)
    key = correction["params"]["use_rep"] if correction else key
    if key == "X" and "compensation" in adata.uns:
        yield "Values were compensated with each file's spillover matrix."
    if key == "X" and "arcsinh" in adata.uns:
        cofactors = np.unique(read_record(adata, "arcsinh")["cofactor"])
        how = f"cofactor {shown(cofactors)}" if len(cofactors) == 1 else "a cofactor for each channel"
        yield f"Values were transformed by the inverse hyperbolic sine, with {how}."
    if "n_reference" in found.record:  # a query's PCs and their correction are the reference's
        return
    if recipe := _recipe(adata, key):
        yield from _counts(recipe, correction)
    if correction:
        version = f"harmonypy {correction['harmonypy_version']}; " if "harmonypy_version" in correction else ""
        columns = " and ".join(map(str, correction["params"]["correct"]))
        yield f"Batch effects of {columns} were corrected with Harmony ({version}Korsunsky et al., 2019)."


def _counts(recipe: Record, correction: Record) -> Iterator[str]:
    params = recipe["params"]
    if "dropped" in recipe:
        rules = [f"fewer than {params['min_genes']:,} genes"] if params.get("min_genes") else []
        rules += [f"over {100 * params['max_mito']:g}% mitochondrial counts"] if "max_mito" in params else []
        lost, cells = (recipe["dropped"][column].sum() for column in ("dropped", "cells"))
        among = f", leaving none with {' or '.join(rules)}" if rules else ""
        yield f"Filtering removed {lost:,} of {cells:,} cells{among}."
    if "mask" in params:
        genes = f"{params['n_top_genes']:,} given genes"
    elif params["n_top_genes"] == recipe.get("n_vars"):
        genes = f"all {params['n_top_genes']:,} genes"
    else:
        batches = [params["batch_key"]] if "batch_key" in params else correction.get("params", {}).get("correct", ())
        within = f", ranked within each {' and '.join(map(str, batches))}" if len(batches) else ""
        genes = f"the {params['n_top_genes']:,} most variable genes (Satija et al., 2015){within}"
    yield (
        f"With {_program(recipe)}, counts were normalised to {params['target_sum']:,.0f} for each cell and transformed "
        f"by log(1 + x), and {params['n_comps']} principal components were computed from {genes}"
        f"{', each scaled to unit variance' if params['scale'] else ''}."
    )


def _map(adata: AnnData, found: Findings, named: bool) -> Iterator[str]:
    record, params, name = found.record, found.record.get("params", {}), f" ({found.key})" if named else ""
    if "n_reference" in record:
        corrected = ", after correction by Symphony's method (Kang et al., 2021)" if record.get("symphony") else ""
        yield (
            f"With {_program(record)}, {adata.n_obs:,} cells were placed on a fixed map{name} of "
            f"{record['n_reference']:,} reference cells, by their nearest neighbours among those{corrected}."
        )
        return
    if "n_iter" not in record:
        yield f"[The map {found.key} has no record of scale_tsne's: describe how it was made.]"
        return
    start = _STARTS.get(params["init"], "a supplied start")
    if record.get("untangled"):
        start += ", untangled by stress descent on landmarks (Zheng et al., 2019)"
    if params.get("recipe") == "atlas":
        start = "a multi-scale map of a sample (Kobak and Berens, 2019)"
    settings = [f"perplexity {shown(params['perplexity']).replace(',', ' and')}"] if "perplexity" in params else []
    settings += [f"early exaggeration {params['early_exaggeration']:g}"]
    settings += [f"final exaggeration {params['exaggeration']:g}"] if params["exaggeration"] != 1 else []
    settings += [f"a kernel of {params['dof']:g} degrees of freedom (Kobak et al., 2019)"] if params["dof"] != 1 else []
    settings += [f"learning rate {params['learning_rate']:g}"] if params["learning_rate"] != "auto" else []
    cells = "cells" if record["n_distinct"] == adata.n_obs else "distinct cells"
    yield (
        f"A {params['n_components']}-D t-SNE map{name} of {record['n_distinct']:,} {cells} was computed from "
        f"{_source(adata, params)} with {_program(record)} (van der Maaten and Hinton, 2008), with "
        f"{', '.join(settings)} and seed {params['random_state']}. The descent began at {start} and took "
        f"{record['n_iter']:,} steps{', ended early,' if record['stopped_early'] else ''} with Barnes-Hut forces "
        f"(van der Maaten, 2014){', on a sample of the weak affinities' if params['schedule'] == 'fast' else ''}."
    )
    if record.get("n_projected"):
        yield f"Another {record['n_projected']:,} cells were placed on that map by their nearest neighbours."
    if params["neighbors"] == "exact":
        yield f"Nearest neighbours by {params['metric']} distance were exact."
    elif params["neighbors"] != "stored":
        how = " (nearest-neighbour descent; Dong et al., 2011)" if params["neighbors"] == "pynndescent" else ""
        recall = f"with a measured recall of {record['neighbor_recall']:.2f}"
        yield f"Nearest neighbours by {params['metric']} distance were approximate{how}, {recall}."


def _source(adata: AnnData, params: Record) -> str:
    if params["neighbors"] == "stored":
        return "stored affinities" if "affinities_key" in params else "stored distances between cells"
    key, width = str(params["use_rep"]), params["n_features"]
    correction = _correction(adata, key)
    origin = correction["params"]["use_rep"] if correction else key
    what = "features" if origin == "X" else f"columns of {origin}"
    what = "principal components" if origin.lower().removeprefix("x_") == "pca" else what
    return f"{width:,} {'corrected ' if correction else ''}{what}"


def _checks(found: Findings) -> Iterator[str]:
    if scores := found.scores:
        yield (
            f"The map keeps {scores['neighbors_kept']:.0%} of each cell's ten nearest neighbours, and its distances "
            f"have a Spearman correlation of {scores['distance_correlation']:.2f} with those in the data."
        )


def _other_steps(adata: AnnData) -> Iterator[str]:
    graph, markers = (read_record(adata, key) for key in ("neighbors", "rank_genes_groups"))
    if "package_version" in graph:
        yield (
            f"A graph of {graph['params']['n_neighbors']} nearest neighbours with UMAP's weights "
            f"(McInnes et al., 2018) was computed with {_program(graph)}."
        )
    if "package_version" in markers:
        params = markers["params"]
        against = "all other cells" if params["reference"] == "rest" else f"the group {params['reference']}"
        yield (
            f"Marker genes of each group of {params['groupby']} were ranked against {against} by Welch's t-test"
            f"{' on log-normalised counts' if 'target_sum' in params else ''}, with the "
            f"{params['corr_method'].title()} correction."
        )
