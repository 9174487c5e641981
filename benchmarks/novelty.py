"""Leave each cell type out of the reference in turn: python benchmarks/novelty.py DATA [LABEL [BATCH]]

A random 30% of the cells are the query. It gives the AUC with which three scores tell the absent type's cells from the
others: tsne_distance; the ratio of distances that release 0.1 used; and the plain mean distance to the 10 nearest
reference cells. An h5ad of counts gets new PCs for each reference, corrected for BATCH if that is given. Types with
under 5 query cells are not scored, and at most 20,000 cells are used.
"""

import sys
import warnings

import anndata
import data
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

import scale_tsne

MAX_CELLS = 20_000


def load(name: str, label: str) -> anndata.AnnData:
    if name.endswith(".h5ad"):
        return anndata.read_h5ad(name)
    values, labels = data.load(name)
    return anndata.AnnData(obs={label: labels}, obsm={"rep": values})


def without(absent: str, reference: anndata.AnnData, query: anndata.AnnData, label: str, batch: str | None) -> dict:
    reference, query = reference[reference.obs[label] != absent].copy(), query.copy()
    if reference.n_vars > 50:
        scale_tsne.pp.pca_from_counts(reference, correct=batch, progress=False)
    key = next((key for key in ("X_pca_harmony", "X_pca", "rep") if key in reference.obsm), "X")
    known = reference.obsm.get(key, reference.X)
    # No score depends on the map, so the first two columns stand in for one.
    reference.obsm["X_tsne"], reference.uns["tsne"] = known[:, :2].copy(), {"params": {"use_rep": key}}
    scale_tsne.tl.project(query, reference, labels=label, progress=False)

    index = NearestNeighbors(n_neighbors=10, algorithm="brute").fit(known)
    distances, neighbors = index.kneighbors(query.obsm.get(key, query.X))
    plain, spacing = distances.mean(axis=1), index.kneighbors()[0].mean(axis=1)
    scores = {"ours": query.obs["tsne_distance"], "0.1": plain / spacing[neighbors].mean(axis=1), "plain": plain}
    is_absent, confidence = query.obs[label] == absent, query.obs[f"{label}_confidence"]
    return {name: roc_auc_score(is_absent, score) for name, score in scores.items()} | {
        "confidence, absent": confidence[is_absent].mean(),
        "confidence, known": confidence[~is_absent].mean(),
        "under 0.5, absent": (confidence[is_absent] < 0.5).mean(),
        "under 0.5, known": (confidence[~is_absent] < 0.5).mean(),
    }


def main(name: str, label: str = "label", batch: str | None = None) -> None:
    warnings.simplefilter("ignore")
    rng, cells = np.random.default_rng(1), load(name, label)
    cells = cells[np.sort(rng.permutation(cells.n_obs)[:MAX_CELLS])].copy()
    cells.obs[label] = cells.obs[label].astype(str)
    new = rng.random(cells.n_obs) < 0.3
    sizes = cells.obs[label][new].value_counts()
    table = pd.DataFrame(
        {kind: without(kind, cells[~new], cells[new], label, batch) for kind in sizes.index[sizes >= 5]}
    )
    print(table.assign(mean=table.mean(axis=1), lowest=table.min(axis=1)).T.round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
