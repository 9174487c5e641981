"""Whether rare types stay whole and beside their parents: python benchmarks/rare_types.py 4m scale_tsne

Ten common types hold nearly all cells, and each has nine rare relatives of 30 to 54 cells. The further arguments are
programs as peers.py takes them.
"""

import sys

import data
import numpy as np
from peers import embed, parse
from scipy.spatial import KDTree

COMMON, RARE, WIDTH = 10, 90, 30


def cells(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Rare type r has the label COMMON + r, and the parent r % COMMON."""
    rng = np.random.default_rng(0)
    parents = rng.normal(size=(COMMON, WIDTH)) * 4
    centres = np.vstack([parents, parents[np.arange(RARE) % COMMON] + rng.normal(size=(RARE, WIDTH)) * 1.8])
    rare = COMMON + np.repeat(np.arange(RARE), rng.integers(30, 55, size=RARE))
    labels = np.concatenate([rng.integers(COMMON, size=n - len(rare)), rare])
    values = rng.standard_normal((n, WIDTH), np.float32)
    values *= np.geomspace(3, 0.1, WIDTH, dtype=np.float32)  # as the spread of PCs falls
    return values + centres.astype(np.float32)[labels], labels


def judge(places: np.ndarray, labels: np.ndarray) -> str:
    members = [places[labels == COMMON + kind] for kind in range(RARE)]
    middles, common = [np.median(each, axis=0) for each in members], labels < COMMON
    beside = labels[common][KDTree(places[common]).query(middles)[1]] == np.arange(RARE) % COMMON
    tree = KDTree(places)
    own = [np.mean(labels[tree.query(each, 11)[1][:, 1:]] == COMMON + kind) for kind, each in enumerate(members)]
    return f"{beside.sum()} of {RARE} beside their parent | {np.mean(own):.3f} of their neighbours their own"


if __name__ == "__main__":
    values, labels = cells(data.cell_count(sys.argv[1]))
    for description in sys.argv[2:]:
        program, options = parse(description)
        print(f"| {description} | {judge(np.asarray(embed(program, values, options)), labels)} |", flush=True)
