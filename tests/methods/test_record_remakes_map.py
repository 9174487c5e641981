"""The options in a map's record make the same map again, to the bit."""

import json

import anndata
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from truth import annotated, clusters

import scale_tsne
from scale_tsne._options.maps import MapOptions

pytestmark = pytest.mark.filterwarnings("ignore:Perplexity .* is too high")
slow = pytest.mark.slow

SMALL, BETWEEN, LARGE = 300, 3500, 10_500
SIZES = [SMALL, pytest.param(BETWEEN, marks=slow), pytest.param(LARGE, marks=slow)]


def cells(n):
    return annotated(clusters(n)[0])


def assert_remade(fresh, **options):
    """Map a copy of the cells, and another on one thread by its record. Gives that record."""
    first, again = fresh.copy(), fresh.copy()
    scale_tsne.tl.tsne(first, **options)
    record = first.uns["tsne"]
    scale_tsne.tl.tsne(again, n_jobs=1, **options_in(record))
    np.testing.assert_array_equal(again.obsm["X_tsne"], first.obsm["X_tsne"])
    assert options_in(again.uns["tsne"]) == options_in(record)
    return record


def options_in(record):
    params = record["params"]
    return {name: value for name, value in params.items() if name in MapOptions.model_fields}


@pytest.mark.parametrize(
    ("n", "schedule", "thinned"),
    [(SMALL, "classic", False), (BETWEEN, "auto", True), (LARGE, "fast", True)],
)
def test_the_default_map(n, schedule, thinned):
    record = assert_remade(cells(n), use_rep="rep")
    assert record["params"]["schedule"] == schedule
    assert record["thinned"] is thinned


@pytest.mark.long
@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(
    "options",
    [
        {"schedule": "fast"},
        {"schedule": "classic"},
        {"learning_rate": 200},
        {"init": "random", "random_state": None},
        {"init": "spectral"},
        {"recipe": "atlas"},
        {"perplexity": (40, 10, 40)},
        {"neighbors": "exact"},
        {"neighbors": "buckets", "metric": "cosine"},
        {"distance_weight": 0.3},
        {"exaggeration": 2, "n_pcs": 4},
        {"early_exaggeration": 6},
        pytest.param({"n_components": 3, "dof": 0.8}, marks=slow),
        {"max_iter": 1},
        {"max_iter": 75},
    ],
    ids=str,
)
def test_each_option(n, options):
    assert_remade(cells(n), use_rep="rep", **options)


@slow
def test_pynndescent():
    assert_remade(cells(SMALL), use_rep="rep", neighbors="pynndescent")


def test_a_bucket_search_that_is_exact_for_so_few_cells():
    record = assert_remade(cells(100), use_rep="rep", neighbors="buckets")
    assert record["params"]["neighbors"] == "exact"


@pytest.mark.parametrize("n_distinct", SIZES)
def test_copies_that_take_the_cells_past_a_size(n_distinct):
    X = np.resize(clusters(n_distinct)[0], (LARGE + 100, 10))
    assert assert_remade(annotated(X), use_rep="rep")["n_distinct"] == n_distinct


@pytest.mark.parametrize(("asked", "used"), [(80, 33), ([10, 80, 90], [10, 33])])
def test_a_perplexity_that_is_too_high(asked, used):
    whole = assert_remade(cells(100), use_rep="rep", perplexity=asked)
    assert whole["params"]["perplexity"] == used
    assert "perplexity_used" not in whole

    # How much of P is kept follows from the perplexity that was asked for.
    thinned = assert_remade(cells(100), use_rep="rep", perplexity=asked, schedule="fast")
    assert thinned["params"]["perplexity"] == asked
    assert thinned["perplexity_used"] == used


def test_a_start_in_obsm():
    assert_remade(cells(SMALL), use_rep="rep", init="rep")


def test_a_record_that_was_saved(tmp_path):
    first, again = cells(SMALL), cells(SMALL)
    scale_tsne.tl.tsne(first, use_rep="rep", perplexity=(10, 40), schedule="fast")
    first.write_h5ad(tmp_path / "map.h5ad")
    scale_tsne.tl.tsne(again, **options_in(anndata.read_h5ad(tmp_path / "map.h5ad").uns["tsne"]))
    np.testing.assert_array_equal(again.obsm["X_tsne"], first.obsm["X_tsne"])


def test_a_checkpoint_that_called_the_blended_schedule_fast(tmp_path):
    """As those of 0.3 do."""
    options = {"use_rep": "rep", "max_iter": 20, "checkpoint": tmp_path}
    scale_tsne.tl.tsne(cells(BETWEEN), **options)
    (path,) = tmp_path.glob("p-*.npz")
    with np.load(path) as saved:
        arrays = dict(saved)
    facts = json.loads(str(arrays["facts"])) | {"schedule": "fast"}
    del facts["thinned"]
    np.savez(path, **arrays | {"facts": json.dumps(facts)})

    record = assert_remade(cells(BETWEEN), **options)
    assert record["continued_from_step"] == 20
    assert record["thinned"]


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("options", [{}, {"max_iter": 60}, {"early_exaggeration": 1}], ids=str)
def test_a_map_that_continues_a_finished_one(n, options):
    adata = cells(n)
    scale_tsne.tl.tsne(adata, use_rep="rep", key_added="earlier", max_iter=100)
    params = assert_remade(adata, use_rep="rep", init="earlier", **options)["params"]
    assert params.get("early_exaggeration") == options.get("early_exaggeration")


def test_a_continued_map_counts_as_finished_too():
    adata = cells(SMALL)
    scale_tsne.tl.tsne(adata, use_rep="rep", key_added="first", max_iter=100)
    scale_tsne.tl.tsne(adata, use_rep="rep", key_added="second", init="first", max_iter=20)
    assert assert_remade(adata, use_rep="rep", init="second")["n_iter"] == 500


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("graph", [{}, {"metric": "cosine"}, {"n_pcs": 4}], ids=str)
def test_a_stored_graph(n, graph):
    adata = cells(n)
    scale_tsne.pp.neighbors(adata, use_rep="rep", n_neighbors=40, **graph)
    record = assert_remade(adata, neighbors_key="neighbors", perplexity=10)
    assert record["params"]["neighbors"] == "stored"


def test_a_stored_graph_whose_values_are_gone():
    adata = cells(SMALL)
    scale_tsne.pp.neighbors(adata, use_rep="rep", n_neighbors=40)
    del adata.obsm["rep"]
    record = assert_remade(adata, neighbors_key="neighbors", perplexity=10)
    assert record["params"]["init"] == "spectral"


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(
    "options", [{}, {"schedule": "fast"}, {"schedule": "fast", "perplexity": 20}], ids=str
)
def test_stored_affinities(n, options):
    adata = cells(n)
    scale_tsne.pp.affinities(adata, use_rep="rep", perplexity=50, metric="cosine")
    assert assert_remade(adata, affinities_key="affinities", **options)["perplexity_used"] == 50


def test_precomputed_distances():
    X, _ = clusters(SMALL)
    record = assert_remade(annotated(cdist(X, X)), use_rep="rep", metric="precomputed")
    assert record["params"]["init"] == "spectral"
