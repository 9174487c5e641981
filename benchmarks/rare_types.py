"""Whether rare types stay whole and beside their parents.

    python benchmarks/rare_types.py 4m scale_tsne

Ten common types hold nearly all cells, and each has nine rare relatives of 30 to 54 cells. The
further arguments are programs as peers.py takes them.
"""

import sys

import numpy as np
from anndata import AnnData
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

import scale_tsne

COMMON, RARE, WIDTH = 10, 90, 30


def cells(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Rare type r has the label COMMON + r, and the parent r % COMMON."""
    rng = np.random.default_rng(0)
    parents = rng.normal(size=(COMMON, WIDTH)) * 4
    centres = np.vstack(
        [parents, parents[np.arange(RARE) % COMMON] + rng.normal(size=(RARE, WIDTH)) * 1.8]
    )
    rare = COMMON + np.repeat(np.arange(RARE), rng.integers(30, 55, size=RARE))
    labels = np.concatenate([rng.integers(COMMON, size=n - len(rare)), rare])
    values = rng.standard_normal((n, WIDTH), np.float32)
    values *= np.geomspace(3, 0.1, WIDTH, dtype=np.float32)  # as the spread of PCs falls
    return values + centres.astype(np.float32)[labels], labels


def own_share(rows: np.ndarray, labels: np.ndarray) -> float:
    """Of the rare cells' ten nearest, in the data or in a map."""
    rare = labels >= COMMON
    nearest = NearestNeighbors().fit(rows).kneighbors(rows[rare], 11, return_distance=False)[:, 1:]
    return float(np.mean(labels[nearest] == labels[rare, None]))


def beside_their_parents(places: np.ndarray, labels: np.ndarray) -> int:
    middles, common = (
        [np.median(places[labels == COMMON + kind], axis=0) for kind in range(RARE)],
        labels < COMMON,
    )
    return int(
        np.sum(labels[common][KDTree(places[common]).query(middles)[1]] == np.arange(RARE) % COMMON)
    )


def recall(values: np.ndarray, rare: np.ndarray, k: int) -> float:
    """The share of these cells' k true neighbours that our search finds."""
    scale_tsne.pp.neighbors(
        adata := AnnData(obsm={"X_pca": values}), n_neighbors=k + 1, use_rep="X_pca"
    )
    true = (
        NearestNeighbors().fit(values).kneighbors(values[rare], k + 1, return_distance=False)[:, 1:]
    )
    return float(np.mean(adata.obsp["distances"][rare[:, None], true].toarray() > 0))


if __name__ == "__main__":
    import data
    from peers import embed, parse

    values, labels = cells(data.cell_count(sys.argv[1]))
    print(
        f"In the data, {own_share(values, labels):.3f} of the rare cells' neighbours "
        "are of their type."
    )
    for k in (14, 90):
        print(
            f"The search finds {recall(values, np.flatnonzero(labels >= COMMON), k):.3f} "
            f"of their {k} nearest."
        )
    for description in sys.argv[2:]:
        program, options = parse(description)
        places = np.asarray(embed(program, values, options))
        beside, own = beside_their_parents(places, labels), own_share(places, labels)
        print(
            f"| {description} | {beside} of {RARE} beside their parent "
            f"| {own:.3f} of their own type |",
            flush=True,
        )
