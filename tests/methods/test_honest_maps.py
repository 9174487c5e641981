"""Shortcuts that the usual scores miss, and that would change the biology.

Every tuning must pass these unchanged. Each shortcut is also taken once, to show that its test can
tell the two apart.
"""

from functools import partial

import anndata
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull, KDTree
from truth import branching, clusters, map_of, neighbors_kept, true_neighbors

from benchmarks import rare_types as rare_types_benchmark
from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.run import Run
from scale_tsne._methods.affinities.thinning import thin_rows
from scale_tsne._methods.embedding import cells, gather, starts
from scale_tsne._methods.layout import schedule
from scale_tsne._methods.neighbors import shards
from scale_tsne._methods.neighbors.buckets import Buckets
from scale_tsne._methods.neighbors.points import read_points
from scale_tsne._methods.projection.placing import nearest
from scale_tsne._options import sizes
from scale_tsne._options.maps import MapOptions

pytestmark = pytest.mark.usefixtures("share_of_cores")

THINNEST = {1: min(sizes.KEPT_OF_90.values())}
slow = pytest.mark.slow


def quick_and_slow(name, quick, *others):
    return pytest.mark.parametrize(
        name, [quick, *(pytest.param(each, marks=slow) for each in others)]
    )


@pytest.fixture(params=["usual", pytest.param("thinnest", marks=slow)])
def each_thinning(request, monkeypatch):
    if request.param == "thinnest":
        monkeypatch.setattr(sizes, "KEPT_OF_90", THINNEST)


def empty_share(Y):
    """How much of the map's inner disc is far from every cell."""
    radius = np.quantile(np.linalg.norm(Y, axis=1), 0.7)
    places = np.random.default_rng(0).uniform(-radius, radius, (20_000, 2))
    gaps = KDTree(Y).query(places[np.linalg.norm(places, axis=1) < radius])[0]
    return (gaps > 2 * radius / np.sqrt(0.7 * len(Y))).mean()


@quick_and_slow("n", 20_000, 40_000)
def test_noise_is_not_drawn_as_islands(monkeypatch, n):
    noise = np.random.default_rng(0).normal(size=(n, 50))
    # The floor on the probes must do it alone, without the aim for recall.
    monkeypatch.setattr(shards, "MEAN_RECALL", 0)
    monkeypatch.setattr(shards, "LOW_RECALL", 0)
    honest = empty_share(map_of(noise))
    with monkeypatch.context() as patch:
        patch.setattr(sizes, "KEPT_OF_90", THINNEST)
        assert max(honest, empty_share(map_of(noise))) < 0.08
    monkeypatch.setattr(shards, "least_probes", lambda n: 2)
    assert 2 * honest < empty_share(map_of(noise))


@quick_and_slow("case", (20_000, 12), (200_000, 20))
def test_easy_data_is_still_probed_widely(monkeypatch, case):
    (n, least), counts, probe = case, [], Buckets.probes_by_need
    monkeypatch.setattr(
        Buckets, "probes_by_need", lambda *given: counts.append(given[2]) or probe(*given)
    )
    map_of(np.random.default_rng(0).random((n, 2)), perplexity=3, max_iter=1)
    assert min(counts) == least


@pytest.mark.long
@quick_and_slow("n", 150_000, 500_000)
def test_rare_cells_get_their_true_neighbours(monkeypatch, n):
    X, labels = rare_types_benchmark.cells(n)
    rare = np.flatnonzero(labels >= rare_types_benchmark.COMMON)[::4]
    recall = partial(rare_types_benchmark.recall, X, rare, 14)
    honest = recall()
    monkeypatch.setattr(shards, "FAR_PROBES", 1)
    assert recall() < 0.95 <= honest, honest


def test_a_noisy_tenth_of_the_cells_keeps_its_neighbours(monkeypatch):
    rng = np.random.default_rng(0)
    X = np.zeros((190_000, 64), np.float32)
    X[:, :2] = rng.normal(size=(190_000, 2))
    X[:16_000] = rng.normal(size=(16_000, 64)) + 5
    true = true_neighbors(X[:16_000], 90, rows=500)[1]

    def recall_of_the_noisy():
        executor = Executor(Run(), "neighbors")
        points, _ = read_points(as_rows(X, "X"), "euclidean", executor, dense=True)
        found = nearest(
            points, points.subset(np.arange(500)), 91, "buckets", MapOptions(), executor
        )[0]
        return np.mean([np.isin(a, b).mean() for a, b in zip(true, found, strict=True)])

    honest = recall_of_the_noisy()
    monkeypatch.setattr(shards, "LOW_RECALL", 0)
    monkeypatch.setattr(shards, "FAR_PROBES", 1)
    monkeypatch.setattr(shards, "least_probes", lambda n: 12)
    assert recall_of_the_noisy() < 0.7 < honest, honest


def rare_types(offset):
    """A function that maps 90 rare types among 10 parents, and counts those beside their own."""
    rng = np.random.default_rng(0)
    parents, counts = rng.normal(size=(10, 30)) * 4, rng.integers(30, 55, size=90)
    common, parent_of = rng.integers(10, size=30_000), np.arange(90) % 10
    rare = np.repeat(np.arange(90), counts)
    X = np.vstack(
        [parents[common], (parents[parent_of] + rng.normal(size=(90, 30)) * offset)[rare]]
    )
    X += rng.normal(size=X.shape)

    def beside_their_parents(**options):
        Y = map_of(X, **options)
        centres = [np.median(Y[30_000:][rare == kind], axis=0) for kind in range(90)]
        return np.sum(common[KDTree(Y[:30_000]).query(centres)[1]] == parent_of)

    return beside_their_parents


def keep_the_heaviest(starts, columns, weights, first_row, thinning, share):
    rows = weights.reshape(len(starts) - 1, -1)
    cut = rows * (rows >= np.sort(rows, axis=1)[:, [-thinning.most]])
    return thin_rows(
        starts, columns, (cut / cut.sum(axis=1, keepdims=True)).ravel(), first_row, thinning, share
    )


@pytest.mark.long
@quick_and_slow("offset", 1.8, 3)
def test_rare_types_stay_beside_their_parents(monkeypatch, offset):
    beside_their_parents = rare_types(offset)
    classic, usual = beside_their_parents(schedule="classic"), beside_their_parents()
    monkeypatch.setattr(sizes, "KEPT_OF_90", THINNEST)
    assert 0.85 * classic <= min(usual, beside_their_parents())


@slow
def test_thinning_keeps_the_few_links_from_a_rare_type_to_its_parent(monkeypatch):
    """From a random start, only P can bring the two together."""
    beside_their_parents = rare_types(offset=1.8)
    monkeypatch.setattr(sizes, "KEPT_OF_90", THINNEST)

    def over_two_seeds(name):  # one seed moves the count by a tenth
        return sum(
            beside_their_parents(init="random", schedule=name, random_state=seed)
            for seed in range(2)
        )

    whole, thinned = over_two_seeds("classic"), over_two_seeds("fast")
    monkeypatch.setattr(gather, "thin_rows", keep_the_heaviest)
    assert over_two_seeds("fast") < 0.85 * whole <= thinned, (whole, thinned)


def pieces_of(Y):
    """How many groups of a hundredth of the cells are parted by gaps of a hundredth of the map."""
    pairs = KDTree(Y).query_pairs(np.ptp(Y, axis=0).max() / 100, output_type="ndarray")
    links = sp.coo_array((np.ones(len(pairs)), pairs.T), shape=(len(Y), len(Y)))
    return np.sum(np.bincount(connected_components(links, directed=False)[1]) >= len(Y) / 100)


@pytest.mark.long
@quick_and_slow("case", ("pca", [0]), ("pca", [1, 2]), ("spectral", [0, 1, 2]))
def test_a_large_tree_stays_whole(case):
    init, seeds = case
    assert {pieces_of(map_of(branching(100_000, seed), init=init)) for seed in seeds} == {1}


@slow
def test_untangling_prevents_most_tears_of_a_thin_tree(monkeypatch):
    """A thread this thin still snaps in about one map of four, so tears are counted over many."""

    def tears(**options):
        return sum(pieces_of(map_of(branching(20_000, seed), **options)) - 1 for seed in range(12))

    untangled = max(tears(), tears(init="spectral"))
    monkeypatch.setattr(starts, "HASTE", {1: 0})  # the plain PCA
    assert untangled <= 7 and 3 * untangled < tears(), untangled


def hollowness(Y, labels):
    """How much of its convex hull is far from all its cells, in the worst type."""
    shares = []
    for kind in np.unique(labels):
        own = Y[labels == kind]
        places = np.random.default_rng(0).uniform(own.min(axis=0), own.max(axis=0), (5000, 2))
        hull = ConvexHull(own)
        places = places[(places @ hull.equations[:, :2].T + hull.equations[:, 2] < 0).all(axis=1)]
        shares.append((KDTree(own).query(places)[0] > np.sqrt(hull.volume) / 40).mean())
    return max(shares)


@pytest.mark.long
@quick_and_slow("types", 5, 20)
def test_plain_types_unfold_without_cracks_or_spurs(monkeypatch, each_thinning, types):
    rng = np.random.default_rng(0)
    labels = rng.integers(types, size=15_000 * types)
    X = rng.normal(size=(types, 10))[labels] * 20 + rng.normal(
        size=(len(labels), 10)
    ) * np.geomspace(3, 1, 10)
    honest = hollowness(map_of(X), labels)
    monkeypatch.setattr(schedule, "FAST_EASING_STEPS", {1: 10})
    assert honest < 0.1 < hollowness(map_of(X), labels), honest


@pytest.mark.slow
def test_a_branching_trajectory_survives_a_random_start(monkeypatch, each_thinning):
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
    brief = schedule.CLASSIC_STEPS._replace(exaggerated=schedule.PLAIN_START_STEPS)
    monkeypatch.setattr(schedule, "CLASSIC_STEPS", brief)
    assert honest < 2 < pieces(), honest


@pytest.mark.long
@quick_and_slow("n", 4000, 12_600)
def test_many_copies_of_one_row_do_not_harm_the_rest(monkeypatch, each_thinning, n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 8)) + rng.normal(size=(6, 8))[rng.integers(6, size=n)] * 3
    with_copies = np.vstack([X, np.tile(X.mean(axis=0), (2 * n, 1))])
    alone, honest = (  # by one method, which the number of rows would otherwise choose
        neighbors_kept(X, map_of(rows, neighbors="buckets")[:n])
        for rows in (with_copies[: n + 1], with_copies)
    )
    monkeypatch.setattr(cells, "distinct_rows", lambda hashes: None)
    assert honest == pytest.approx(alone, abs=0.002 * 12_600 / n)
    assert neighbors_kept(X, map_of(with_copies)[:n]) < alone - 0.01, alone


@pytest.mark.long
def test_exaggerated_maps_are_not_torn_and_leave_no_cell_far_out(shared_data, each_thinning):
    values = anndata.read_h5ad(shared_data / "bendall20k.h5ad").X
    fast, classic = (map_of(values, exaggeration=4, schedule=name) for name in ("fast", "classic"))
    # A map that overshoots the classic one's size snaps the thin bridges between its lineages.
    assert np.sqrt(fast.var(axis=0).sum() / classic.var(axis=0).sum()) < 1.1
    for places in fast, map_of(values, recipe="atlas"):
        assert KDTree(places).query(places, 11)[0].max() < 3


@quick_and_slow("n", 10_000, 3000, 50_000, 60_000)
def test_one_more_cell_does_not_change_the_look_of_a_map(n):
    X = clusters(n + 1, width=4, types=8)[0]
    maps = [map_of(X[:count])[: n - 1] for count in (n - 1, n + 1)]
    for look in (
        np.std,
        lambda Y: np.median(KDTree(Y).query(Y, [11])[0]),
        partial(neighbors_kept, X[: n - 1]),
    ):
        assert look(maps[0]) == pytest.approx(look(maps[1]), rel=0.05)


@pytest.mark.parametrize("n", [3000, 10_000, 50_000, 60_000, 200_000, 3_000_000])
@pytest.mark.parametrize("thinness", [0, 1])
def test_the_steps_change_smoothly_with_the_size(n, thinness):
    below, above = (
        schedule.plan_steps(MapOptions(), count, "untangled", thinness) for count in (n - 1, n + 1)
    )
    assert abs(len(below) - len(above)) <= 1
    np.testing.assert_allclose(below.mean(axis=0), above.mean(axis=0), rtol=0.02, atol=1e-5)
