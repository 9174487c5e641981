"""In how many pieces programs draw a connected tree.

    python benchmarks/tears.py 100k 20 scale_tsne opentsne

The arguments are the cells, the number of trees, and programs as peers.py takes them. A piece holds
a hundredth of the cells or more, and a gap is a hundredth of the map's width.
"""

import sys

import data
import numpy as np
import scipy.sparse as sp
from peers import embed, parse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import Delaunay


def pieces(places: np.ndarray) -> int:
    starts, others = Delaunay(places).vertex_neighbor_vertices
    own = np.repeat(np.arange(len(places)), np.diff(starts))
    near = np.linalg.norm(places[own] - places[others], axis=1) < np.ptp(places, axis=0).max() / 100
    links = sp.coo_array((np.ones(near.sum()), (own[near], others[near])), shape=(len(places),) * 2)
    return int(
        np.sum(np.bincount(connected_components(links, directed=False)[1]) >= len(places) / 100)
    )


if __name__ == "__main__":
    n, draws = data.cell_count(sys.argv[1]), int(sys.argv[2])
    for description in sys.argv[3:]:
        program, options = parse(description)
        counts = [
            pieces(np.asarray(embed(program, data.branches(n, seed)[0], options)))
            for seed in range(draws)
        ]
        print(
            f"| {description} | {sum(count > 1 for count in counts)} of {draws} torn | {counts} |",
            flush=True,
        )
