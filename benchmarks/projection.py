"""Place 30% of the cells on a map of the rest, beside openTSNE.

    python benchmarks/projection.py fashion

Both programs place them on the same map. A cell's label is the vote of its 10 nearest reference
cells there.
"""

import sys
import time

import anndata
import data
import numpy as np
from openTSNE import TSNEEmbedding, affinity
from peers import CORES
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

import scale_tsne


def annotated(values: np.ndarray) -> anndata.AnnData:
    return anndata.AnnData(shape=(len(values), 0), obsm={"rep": values})


def main() -> None:
    values, labels = data.load(sys.argv[1])
    new = np.random.default_rng(0).random(len(values)) < 0.3
    reference, query = annotated(values[~new]), annotated(values[new])
    scale_tsne.tl.tsne(reference, use_rep="rep")
    places = reference.obsm["X_tsne"]
    vote = KNeighborsClassifier(10).fit(places, labels[~new])

    scale_tsne.tl.project(annotated(values[:10]), reference)
    began = time.perf_counter()
    scale_tsne.tl.project(query, reference)
    ours = time.perf_counter() - began
    print(f"scale_tsne {ours:.2f} s, accuracy {vote.score(query.obsm['X_tsne'], labels[new]):.3f}")

    # openTSNE's index is built outside its time; ours is inside.
    affinities = affinity.PerplexityBasedNN(values[~new], n_jobs=CORES, random_state=0)
    embedding = TSNEEmbedding(
        places.astype(float),
        affinities,
        n_jobs=CORES,
        random_state=0,
        negative_gradient_method="auto",
    )
    began = time.perf_counter()
    placed = np.asarray(embedding.transform(values[new]))
    theirs = time.perf_counter() - began
    print(
        f"openTSNE {theirs:.2f} s ({theirs / ours:.1f} x), "
        f"accuracy {vote.score(placed, labels[new]):.3f}"
    )

    for absent in np.argsort(-np.bincount(labels))[:5]:
        kept = labels[~new] != absent
        scale_tsne.tl.project(query, reference[kept].copy())
        distance, is_absent = query.obs["tsne_distance"].to_numpy(), labels[new] == absent
        auc = roc_auc_score(is_absent, distance)
        medians = np.median(distance[is_absent]), np.median(distance[~is_absent])
        print(f"without {absent}: AUC {auc:.2f}, median {medians[0]:.2f} to {medians[1]:.2f}")


if __name__ == "__main__":
    main()
