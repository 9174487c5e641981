"""Shortcuts that the usual scores miss, and that would change the biology. Every tuning must pass these unchanged.

Each shortcut is also taken once, to show that its test can tell the two apart.
"""

import anndata
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from truth import map_of, neighbors_kept, true_neighbors

from scale_tsne._affinity import symmetrise
from scale_tsne._layout import schedule
from scale_tsne._matrix.rows import as_rows
from scale_tsne._neighbors import shards
from scale_tsne._neighbors.points import read_points
from scale_tsne._options.maps import Options
from scale_tsne._pipeline import cells
from scale_tsne._pipeline.projection import nearest
from scale_tsne._runtime.executor import Executor
from scale_tsne._runtime.run import Run

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The search finds")]


def empty_share(Y):
    """How much of the map's inner disc is far from every cell."""
    radius = np.quantile(np.linalg.norm(Y, axis=1), 0.7)
    places = np.random.default_rng(0).uniform(-radius, radius, (20_000, 2))
    gaps = KDTree(Y).query(places[np.linalg.norm(places, axis=1) < radius])[0]
    return (gaps > 2 * radius / np.sqrt(0.7 * len(Y))).mean()


def test_noise_is_not_drawn_as_islands(monkeypatch):
    noise = np.random.default_rng(0).normal(size=(40_000, 50))
    # The floor on the probes must do it alone, without the aim for recall.
    monkeypatch.setattr(shards, "MEAN_RECALL", 0)
    monkeypatch.setattr(shards, "LOW_RECALL", 0)
    honest = empty_share(map_of(noise))
    monkeypatch.setattr(shards, "least_probes", lambda n: 2)
    assert 2 * honest < empty_share(map_of(noise))
    assert honest < 0.08


@pytest.mark.parametrize(("n", "least"), [(20_000, 12), (200_000, 20)])
def test_easy_data_is_still_probed_widely(monkeypatch, n, least):
    counts, probe = [], shards._probe
    monkeypatch.setattr(
        shards, "_probe", lambda *inputs, span, count: counts.append(count) or probe(*inputs, span, count)
    )
    map_of(np.random.default_rng(0).random((n, 2)), perplexity=3, max_iter=1)
    assert min(counts) == least


def test_a_noisy_tenth_of_the_cells_keeps_its_neighbours(monkeypatch):
    rng = np.random.default_rng(0)
    X = np.zeros((190_000, 64), np.float32)
    X[:, :2] = rng.normal(size=(190_000, 2))
    X[:16_000] = rng.normal(size=(16_000, 64)) + 5
    true = true_neighbors(X[:16_000], 90, rows=500)[1]

    def recall_of_the_noisy():
        executor = Executor(Run(), "neighbors")
        points, _ = read_points(as_rows(X, "X"), "euclidean", executor, dense=True)
        found = nearest(points, points.subset(np.arange(500)), 91, "buckets", Options(), executor)[0]
        return np.mean([np.isin(a, b).mean() for a, b in zip(true, found, strict=True)])

    honest = recall_of_the_noisy()
    monkeypatch.setattr(shards, "LOW_RECALL", 0)
    assert recall_of_the_noisy() < 0.7 < honest, honest


def rare_types(offset):
    """A function that maps 90 rare types among their 10 parents, and counts those that lie beside their own."""
    rng = np.random.default_rng(0)
    parents, sizes = rng.normal(size=(10, 30)) * 4, rng.integers(30, 55, size=90)
    common, parent_of = rng.integers(10, size=30_000), np.arange(90) % 10
    rare = np.repeat(np.arange(90), sizes)
    X = np.vstack([parents[common], (parents[parent_of] + rng.normal(size=(90, 30)) * offset)[rare]])
    X += rng.normal(size=X.shape)

    def beside_their_parents(**options):
        Y = map_of(X, **options)
        centres = [np.median(Y[30_000:][rare == kind], axis=0) for kind in range(90)]
        return np.sum(common[KDTree(Y[:30_000]).query(centres)[1]] == parent_of)

    return beside_their_parents


def test_close_rare_types_stay_beside_their_parents():
    beside_their_parents = rare_types(offset=1.8)
    assert 0.85 * beside_their_parents(schedule="classic") <= beside_their_parents()


def test_distant_rare_types_stay_beside_their_parents(monkeypatch):
    beside_their_parents = rare_types(offset=3)
    classic, fast, thin = beside_their_parents(schedule="classic"), beside_their_parents(), symmetrise._thin

    def cut(starts, columns, weights, floor, *rest):
        some = weights[starts[rest[-2]] : starts[rest[-1]]]
        some[np.abs(some) < floor / 2] = 0
        thin(starts, columns, weights, floor / np.float32(2), *rest)

    monkeypatch.setattr(symmetrise, "_thin", cut)
    assert beside_their_parents() < 0.85 * classic <= fast, (classic, fast)


def test_a_branching_trajectory_survives_a_random_start(monkeypatch):
    rng, ends, parts = np.random.default_rng(0), [np.zeros(30)], []
    for branch in range(7):
        start, direction = ends[(branch + 1) // 2], rng.normal(size=30) * 6
        parts.append(start + rng.random((3000, 1)) * direction)
        ends.append(start + direction)
    X = np.vstack(parts) + rng.normal(size=(21_000, 30))

    def pieces():
        count = 0
        for seed in range(3):
            Y = map_of(X, init="random", random_state=seed)
            tree = KDTree(Y)
            pairs = tree.query_pairs(2 * np.median(tree.query(Y, [11])[0]), output_type="ndarray")
            links = sp.coo_array((np.ones(len(pairs)), pairs.T), shape=(len(Y), len(Y)))
            count += np.sum(np.bincount(connected_components(links, directed=False)[1]) > 50)
        return count / 3

    honest = pieces()
    monkeypatch.setattr(schedule, "ARBITRARY_START_STEPS", schedule.SCHEDULES["fast"].exaggerated)
    assert honest < 2 < pieces(), honest


def test_many_copies_of_one_row_do_not_harm_the_rest(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_600, 8)) + rng.normal(size=(6, 8))[rng.integers(6, size=12_600)] * 3
    with_copies = np.vstack([X, np.tile(X.mean(axis=0), (12_600, 1))])
    alone, honest = neighbors_kept(X, map_of(X)), neighbors_kept(X, map_of(with_copies)[:12_600])
    monkeypatch.setattr(cells, "distinct_rows", lambda hashes: None)
    assert honest == pytest.approx(alone, abs=0.002)
    assert neighbors_kept(X, map_of(with_copies)[:12_600]) < alone - 0.01, alone


def test_exaggerated_maps_are_not_torn_and_leave_no_cell_far_out(shared_data):
    values = anndata.read_h5ad(shared_data / "bendall20k.h5ad").X
    fast, classic = (map_of(values, exaggeration=4, schedule=name) for name in ("fast", "classic"))
    # A map that overshoots the classic one's size snaps the thin bridges between its lineages.
    assert np.sqrt(fast.var(axis=0).sum() / classic.var(axis=0).sum()) < 1.1
    for places in fast, map_of(values, recipe="atlas"):
        assert KDTree(places).query(places, 11)[0].max() < 3
