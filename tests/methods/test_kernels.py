"""The kernels against brute force and scikit-learn.

CI runs this file once more with bounds checking on.
"""

from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.manifold._t_sne import _joint_probabilities_nn
from sklearn.neighbors import kneighbors_graph
from truth import clusters, exact_kl, exact_repulsion

from scale_tsne._engine.jit.sort_keys import NONE
from scale_tsne._engine.runtime.executor import Executor, constant
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._methods.affinities.matrices import Conditional
from scale_tsne._methods.affinities.perplexity import conditional_weights
from scale_tsne._methods.affinities.symmetrise import slice_starts, symmetrise, weight_coding
from scale_tsne._methods.affinities.thinning import Thinning, thin_rows
from scale_tsne._methods.embedding.gather import RowRule, gather
from scale_tsne._methods.layout.barnes_hut.repulsion import accuracy
from scale_tsne._methods.layout.barnes_hut.steps import Stepper
from scale_tsne._methods.layout.descent import kl_divergence
from scale_tsne._methods.layout.new_points import place_cells
from scale_tsne._methods.neighbors.centres import nearest_centres
from scale_tsne._methods.neighbors.found import Found
from scale_tsne._methods.neighbors.scan import scan
from scale_tsne._methods.neighbors.tiles import make_tiles
from scale_tsne._options.maps import MAX_CELLS

seeded = settings(derandomize=True, deadline=None, max_examples=30, database=None)
seeds = st.integers(0, 2**32 - 1)
VARIANTS = [(2, 1.0), (3, 1.0), (2, 0.5)]


def joint(conditional, most=None, seed=0, threads=2):
    with Threads(threads) as pool:
        return symmetrise(
            Conditional.from_matrix(conditional, Thinning(most, seed)), pool, thinned=bool(most)
        )


def calibrated(X, perplexity):
    k = min(3 * perplexity, len(X) - 1)
    graph = sp.csr_array(kneighbors_graph(X, k, mode="distance"))
    graph.data = conditional_weights(
        np.square(graph.data, dtype=np.float32).reshape(-1, k), [perplexity]
    ).ravel()
    return graph


def ring(n):
    return sp.csr_array((np.ones(n), (np.arange(n), (np.arange(n) + 1) % n)))


def one_step(p, Y, dof, step, coarse=False):
    """The repulsion, the move and Z of a single step, in the order of Y."""
    with Threads(2) as threads:
        stepper = Stepper(p, Y[p.order], dof, threads)
        z = stepper.advance(np.array([[*step, 0]]), coarse)
    back = np.argsort(p.order)
    return stepper.pushes[back], stepper.velocity[back] / stepper.gains[back], z


def cloud(kind, n, axes, width, rng):
    Y = rng.normal(size=(n, axes)) * width
    if kind == "clusters":
        Y = Y / 15 + rng.normal(size=(12, axes))[rng.integers(12, size=n)] * width
    elif kind == "line":
        Y[:, 1:] = 0
    elif kind == "copies":
        Y = Y[rng.integers(max(n // 40, 2), size=n) % n]
    elif kind == "outlier":
        Y[0] = 1e6
    elif kind == "heavy":
        Y *= rng.lognormal(sigma=1.5, size=(n, 1))
    return Y.astype(np.float32)


@pytest.mark.long
@pytest.mark.parametrize(("axes", "dof"), VARIANTS)
@pytest.mark.parametrize("kind", ["blob", "clusters", "line", "copies", "outlier", "heavy"])
def test_tree_forces_match_the_exact_sums(axes, dof, kind):
    rng, errors = np.random.default_rng(0), []
    for n, width in product([3, 16, 17, 100, 1000], [1e-4, 0.3, 3, 30, 300]):
        Y = cloud(kind, n, axes, width, rng)
        pushes, _, z = one_step(joint(ring(n)), Y, dof, (0, 0, 0))
        exact, exact_z = exact_repulsion(Y, dof)
        # The added terms allow for float32's rounding where the true sums are next to nothing.
        force_error = np.linalg.norm(pushes - exact) / (np.linalg.norm(exact) + 1e-5 * n)
        errors.append([force_error, abs(z - exact_z) / (exact_z + 1e-5 * n)])
    # The worst case is a few points half a unit apart, which act as one node even on each other.
    assert (np.max(errors, axis=0) < [0.2, 0.03]).all(), np.max(errors, axis=0)
    assert (np.median(errors, axis=0) < [0.01, 0.002]).all(), np.median(errors, axis=0)


@pytest.mark.parametrize("kind", ["blob", "clusters"])
def test_the_fast_schedules_coarse_forces_are_within_a_few_percent(kind):
    Y = cloud(kind, 3000, 2, 30, np.random.default_rng(0))
    (pushes, _, z), (exact, exact_z) = (
        one_step(joint(ring(len(Y))), Y, 1.0, (0, 0, 0), True),
        exact_repulsion(Y),
    )
    assert np.linalg.norm(pushes - exact) < 0.04 * np.linalg.norm(exact) and z == pytest.approx(
        exact_z, rel=0.01
    )


@pytest.mark.parametrize(("axes", "dof"), VARIANTS)
def test_the_step_follows_the_finite_difference_gradient(axes, dof):
    X, _ = clusters(60)
    p, Y = (
        joint(calibrated(X, 8)),
        np.random.default_rng(0).normal(size=(60, axes)).astype(np.float32) * 4,
    )
    P, gradient = p.to_matrix().toarray(), np.zeros(Y.shape)
    for index in np.ndindex(Y.shape):
        nudge = np.zeros(Y.shape)
        nudge[index] = 1e-4
        gradient[index] = (exact_kl(P, Y + nudge, dof) - exact_kl(P, Y - nudge, dof)) / 2e-4
    _, move, z = one_step(p, Y, dof, (1, 4, 0))
    assert np.linalg.norm(move + gradient) < 0.005 * np.linalg.norm(gradient)
    assert kl_divergence(p, Y[p.order], z, dof) == pytest.approx(exact_kl(P, Y, dof), rel=2e-3)


def test_a_wild_step_is_taken_again_on_a_new_tree():
    Y = np.random.default_rng(0).normal(size=(20_000, 2)).astype(np.float32)
    with Threads(2) as threads:
        stepper = Stepper(joint(ring(len(Y))), Y / 4, 1.0, threads)
        stepper.velocity[:] = Y[::-1]
        assert stepper._on_one_tree(np.float32([[0, 0, 1, 0], [0, 0, 1, 0]]), accuracy(2))[0] == 1
    np.testing.assert_allclose(stepper.positions, Y / 4 + Y[::-1], atol=1e-6)


@pytest.mark.parametrize("steps", [4, 5])
def test_a_repulsion_serves_for_two_steps(steps):
    Y = np.random.default_rng(0).normal(size=(500, 2)).astype(np.float32) * 5
    with Threads(2) as threads:
        stepper = Stepper(joint(ring(len(Y))), Y, 1.0, threads)
        stepper.advance(np.tile([0, 0, 0, 0.1], (steps, 1)), reuse=2)  # the map only grows
    np.testing.assert_allclose(stepper.positions, Y * 1.1**steps, rtol=1e-5)
    offsets = (Y[:, None] - Y) * 1.1 ** ((steps - 1) // 2 * 2)
    exact = (offsets / (1 + np.square(offsets).sum(axis=2, keepdims=True)) ** 2).sum(axis=1)
    assert np.linalg.norm(stepper.pushes - exact) < 0.02 * np.linalg.norm(exact)


def test_a_hub_settles_where_a_plain_step_would_throw_it_ever_farther():
    n = 2000
    star = sp.csr_array((np.ones(n), (np.arange(n), np.r_[1, np.zeros(n - 1, int)])), shape=(n, n))
    with Threads(2) as threads:
        stepper = Stepper(
            joint(star), np.random.default_rng(0).normal(size=(n, 2)) / 100, 1.0, threads
        )
        stepper.advance(np.tile([12, n / 12, 0.8, 0], (40, 1)))
    assert np.abs(stepper.velocity).max() < 0.01


def test_p_equals_scikit_learns():
    X, _ = clusters(800)
    graph = kneighbors_graph(X, 90, mode="distance")
    graph.data **= 2
    theirs = _joint_probabilities_nn(graph, 30, 0).toarray()
    assert np.abs(joint(calibrated(X, 30)).to_matrix().toarray() - theirs).sum() < 1e-3


@seeded
@given(
    k=st.integers(4, 200),
    share=st.floats(0.05, 0.9),
    scale=st.sampled_from([1e-12, 1, 1e12]),
    seed=seeds,
)
def test_rows_sum_to_one_at_the_asked_perplexity(k, share, scale, seed):
    rng = np.random.default_rng(seed)
    spread = [
        rng.random(k),
        rng.lognormal(sigma=3, size=k),
        1 + 1e-3 * rng.random(k),
        np.r_[rng.random(k - 1), 1e12],
    ]
    perplexity = max(1.5, share * (k - 1))
    p = conditional_weights((np.array(spread) * scale).astype(np.float32), [perplexity]).astype(
        float
    )
    np.testing.assert_allclose(p.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(
        np.exp(-np.sum(p * np.log(p + 1e-300), axis=1)), perplexity, rtol=1e-3
    )


def test_equal_distances_and_missing_neighbours_give_even_rows():
    squared = np.array([[2] * 6, [0] * 6, [1, 1, 1, 5, 5, 5], [3, 3, *[np.inf] * 4]], np.float32)
    expected = [[1 / 6] * 6, [1 / 6] * 6, [1 / 3] * 3 + [0] * 3, [0.5, 0.5, 0, 0, 0, 0]]
    np.testing.assert_allclose(conditional_weights(squared, [2]), expected, atol=1e-5)


@seeded
@given(n=st.integers(3, 700), density=st.floats(0.005, 0.5), seed=seeds)
def test_p_is_symmetric_and_sums_to_one_for_any_graph(n, density, seed):
    graph = sp.csr_array(sp.random_array((n, n), density=density, random_state=seed) + ring(n))
    graph.setdiag(0)
    graph.eliminate_zeros()
    P, expected = joint(graph).to_matrix().toarray(), (graph + graph.T).toarray()
    np.testing.assert_array_equal(P, P.T)
    np.testing.assert_allclose(P, expected / expected.sum(), rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("most", [5, 12])
def test_thinning_bounds_p_and_keeps_its_expectation(most):
    conditional = calibrated(clusters(300)[0], 15)
    full = joint(conditional).to_matrix().toarray()
    thinned = np.array(
        [joint(conditional, most, seed).to_matrix().toarray() for seed in range(100)]
    )
    assert 300 * most < np.count_nonzero(thinned[0]) < 600 * most
    np.testing.assert_array_equal(thinned[0], thinned[0].T)
    light = (full > 0) & (full < np.median(full[full > 0]))
    assert thinned.mean(axis=0)[light].sum() == pytest.approx(full[light].sum(), rel=0.03)


@seeded
@given(most=st.integers(1, 40), power=st.sampled_from([1, 5, 40]), seed=seeds)
def test_a_thinned_row_keeps_its_sum_and_its_heavy_entries(most, power, seed):
    rng = np.random.default_rng(seed)
    starts = np.cumsum([0, *rng.integers(1, 80, size=30)])
    weights = (rng.random(starts[-1]) ** power * (rng.random(starts[-1]) < 0.9)).astype(np.float32)
    weights[weights < 1e-20] = 0
    thin = thin_rows(
        starts, np.arange(starts[-1], dtype=np.uint32), weights, 0, Thinning(most, seed), 1.0
    )
    kept = np.zeros(len(weights))
    kept[thin.columns[thin.weights > 0]] = thin.weights[thin.weights > 0]
    for before, after in zip(
        np.split(weights, starts[1:-1]), np.split(kept, starts[1:-1]), strict=True
    ):
        assert np.count_nonzero(after) == min(most, np.count_nonzero(before))
        assert after.sum() == pytest.approx(before.sum(), rel=1e-4)
        heavy = before > before.sum() / most
        np.testing.assert_array_equal(after[heavy], before[heavy])
    assert len(thin.sample) == np.count_nonzero(weights)


def test_offsets_and_weight_codes_hold_at_the_largest_size():
    assert slice_starts(np.full(20, 2**27, np.int32))[-1] == 20 * 2**31
    column_bits, step, base = map(int, weight_coding(MAX_CELLS, 0.01, 2.0))
    heaviest = (int(np.float32(2).view(np.uint32)) - base + 2**step - 1) >> step
    assert 2**column_bits > MAX_CELLS + 16
    assert 8 <= heaviest < 2 ** (32 - column_bits)


@seeded
@given(
    n=st.integers(2, 900),
    width=st.sampled_from([1, 3, 16, 50]),
    k=st.integers(1, 120),
    kind=st.sampled_from(["smooth", "ties", "far"]),
    manhattan=st.booleans(),
    seed=seeds,
)
def test_scan_equals_brute_force(n, width, k, kind, manhattan, seed):
    rng = np.random.default_rng(seed)
    buckets, centres = rng.integers(3, size=n), np.zeros((3, width), np.float32)
    X = (
        rng.integers(3, size=(n, width)) if kind == "ties" else rng.normal(size=(n, width))
    ).astype(np.float32)
    if kind == "far":
        centres += np.float32([[0], [1e4], [1e6]])
        X += centres[buckets]
    ids, squared = scan(
        X,
        np.tile(np.arange(3), (n, 1)),
        make_tiles(X, buckets, centres, np.arange(n)),
        k,
        np.arange(n),
        manhattan=manhattan,
    )
    exact = (cdist(X, X, "cityblock") ** 2 if manhattan else cdist(X, X, "sqeuclidean")) + np.diag(
        np.full(n, np.inf)
    )
    real = min(k, n - 1)
    assert (ids[:, real:] == NONE).all()
    np.testing.assert_allclose(squared[:, :real], np.sort(exact)[:, :real], rtol=1e-5, atol=1e-4)
    found = np.take_along_axis(exact, ids[:, :real].astype(int), axis=1)
    np.testing.assert_allclose(found, squared[:, :real], rtol=1e-5, atol=1e-4)
    if kind == "ties":
        np.testing.assert_array_equal(ids[:, :real], np.argsort(exact, kind="stable")[:, :real])


def centres_in_regions(n, width, rng):
    """Centres, their tiles, and for 100 rows three of the five regions each."""
    centres, rows = np.split(rng.normal(size=(n + 100, width)).astype(np.float32) + 50, [n])
    region_of = rng.integers(5, size=n)
    regions = rng.normal(size=(5, width)).astype(np.float32) + 50
    probes = cdist(rows, regions).argsort(axis=1)[:, :3]
    return centres, region_of, make_tiles(centres, region_of, regions, np.arange(n)), rows, probes


@seeded
@given(
    n=st.integers(1, 400), width=st.sampled_from([1, 8, 17, 50]), k=st.integers(1, 40), seed=seeds
)
def test_nearest_centres_equal_brute_force(n, width, k, seed):
    rng = np.random.default_rng(seed)
    centres, region_of, tiles, rows, probes = centres_in_regions(n, width, rng)
    probes[::7, 2] = NONE
    ids, squared = nearest_centres(rows, probes, tiles, k)
    is_probed = (probes[:, :, None] == region_of).any(axis=1)
    exact = np.where(is_probed, cdist(rows, centres, "sqeuclidean"), np.inf)
    exact = np.pad(exact, ((0, 0), (0, k)), constant_values=np.inf)  # for the empty places
    np.testing.assert_allclose(squared, np.sort(exact)[:, :k], rtol=1e-5, atol=1e-4)
    found = np.take_along_axis(exact, np.minimum(ids, n).astype(int), axis=1)
    np.testing.assert_allclose(found, squared, rtol=1e-5, atol=1e-4)
    np.testing.assert_array_equal(ids == NONE, np.isinf(squared))


def test_a_rows_nearest_centres_do_not_depend_on_the_rows_beside_it():
    _, _, tiles, rows, probes = centres_in_regions(300, 8, np.random.default_rng(0))
    together = nearest_centres(rows, probes, tiles, 4, reach=0.5)
    alone = [nearest_centres(rows[[i]], probes[[i]], tiles, 4, reach=0.5) for i in range(100)]
    for ours, theirs in zip(together, zip(*alone, strict=True), strict=True):
        np.testing.assert_array_equal(ours, np.vstack(theirs))
    assert (together[0] != nearest_centres(rows, probes, tiles, 4)[0]).any()  # some were skipped


@pytest.mark.parametrize("most", [25, 32, 33, None])
def test_rows_in_the_order_of_a_search_are_joined_with_their_mutual_entries(most):
    rng, n, k = np.random.default_rng(0), 300, 90
    ids = np.uint32([(i + 1 + rng.permutation(n - 1)[:k]) % n for i in range(n)])
    part = constant("part", (ids, rng.random((n, k), np.float32)))
    found = Found([part], np.array([0, n]), np.arange(n), np.arange(n), "exact", 1.0)
    (rows,) = gather(found, k, [RowRule((30,), Thinning(most))], Executor(Run(), "neighbors"))
    graph = rows.to_matrix().toarray()
    with Threads(2) as threads:
        p = symmetrise(rows, threads, thinned=False)
    expected = (graph + graph.T) / (2 * n)
    np.testing.assert_allclose(p.to_matrix().toarray(), expected, rtol=1e-4, atol=1e-9)
    assert np.count_nonzero(p.entries >> p.coding[0]) <= np.count_nonzero(expected)  # none twice


def test_a_placed_cell_joins_the_heavier_of_two_groups_of_neighbours():
    places = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    places[100:] += 50
    neighbors = np.array([[0, 1, 100, 101, 102]] * 2)
    weights = np.float32([[0.4, 0.3, 0.1, 0.1, 0.1], [0.2, 0.1, 0.3, 0.2, 0.2]])
    np.testing.assert_allclose(
        place_cells(places, neighbors, weights, 1.0, Run()), [[0, 0], [50, 50]], atol=3
    )
