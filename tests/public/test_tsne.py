"""tl.tsne as an analyst calls it: scanpy's arguments, hard values, and bad arguments."""

import inspect

import anndata
import numpy as np
import pytest
import scanpy as sc
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.manifold import TSNE
from truth import (
    annotated,
    branching,
    clusters,
    distance_correlation,
    embedded,
    exact_kl,
    label_agreement,
    map_of,
    neighbors_kept,
)

import scale_tsne
from scale_tsne._errors import TSNEWarning
from scale_tsne._options.maps import MapOptions

X, LABELS = clusters(600)


@pytest.fixture(scope="module")
def usual():
    return neighbors_kept(X, map_of(X))


def test_every_argument_of_scanpy_is_taken():
    assert (
        inspect.signature(sc.tl.tsne).parameters.keys()
        <= inspect.signature(scale_tsne.tl.tsne).parameters.keys()
    )


def test_every_option_reaches_the_pipeline(monkeypatch):
    calls = [
        {
            "use_rep": "rep",
            "n_pcs": 3,
            "key_added": "k",
            "n_components": 3,
            "perplexity": (5, 9),
            "metric": "cosine",
        },
        {
            "neighbors": "exact",
            "schedule": "classic",
            "max_iter": 7,
            "learning_rate": 9,
            "early_exaggeration": 3,
        },
        {
            "exaggeration": 2,
            "dof": 0.7,
            "recipe": "atlas",
            "random_state": 4,
            "distance_weight": 0.3,
        },
        {"neighbors_key": "graph", "init": "random"},
        {"affinities_key": "p"},
    ]
    assert set().union(*calls) == set(MapOptions.model_fields)
    seen = []
    monkeypatch.setattr(
        "scale_tsne.tl._tsne.call", lambda _, steps, *__, **___: seen.extend(steps[-1].maps)
    )
    for call in calls:
        scale_tsne.tl.tsne(anndata.AnnData(X), **call)
    assert [options.model_dump(exclude_defaults=True) for options in seen] == calls


@pytest.mark.long
def test_the_map_is_as_good_as_scikit_learns():
    theirs = TSNE(random_state=0, max_iter=750).fit(X)
    assert embedded(X).uns["tsne"]["kl_divergence"] < 1.03 * theirs.kl_divergence_
    ours = np.mean([neighbors_kept(X, map_of(X, random_state=seed)) for seed in range(8)])
    # Rescaling gives it other draws. One alone varies by 0.01 with the CPU.
    draws = [
        theirs.embedding_,
        *(TSNE(random_state=0, max_iter=750).fit_transform(X * by) for by in (1.001, 1.004)),
    ]
    assert ours > np.mean([neighbors_kept(X, each) for each in draws]) - 0.015


@pytest.mark.parametrize(
    "options", [{}, {"schedule": "fast"}, {"n_components": 3}, {"dof": 0.5}], ids=str
)
def test_the_recorded_kl_is_that_of_the_full_p(options):
    adata = embedded(X, **options)
    scale_tsne.pp.affinities(adata, use_rep="rep")
    exact = exact_kl(
        adata.obsp["affinities"].toarray(), adata.obsm["X_tsne"], options.get("dof", 1)
    )
    assert adata.uns["tsne"]["kl_divergence"] == pytest.approx(exact, abs=0.005)
    assert label_agreement(adata.obsm["X_tsne"], LABELS) > 0.99


def test_scanpy_plots_it_and_the_record_survives_saving(tmp_path):
    adata = embedded(X, perplexity=(10, 40), max_iter=20)
    axes = sc.pl.tsne(adata, show=False)
    np.testing.assert_array_equal(axes.collections[0].get_offsets(), adata.obsm["X_tsne"])
    adata.write_h5ad(tmp_path / "a.h5ad")
    adata.write_zarr(tmp_path / "a.zarr")
    for read in (anndata.read_h5ad(tmp_path / "a.h5ad"), anndata.read_zarr(tmp_path / "a.zarr")):
        record = read.uns["tsne"]
        assert (record["format_version"], record["n_iter"], record["params"]["schedule"]) == (
            3,
            20,
            "classic",
        )
        assert list(record["params"]["perplexity"]) == [10, 40]
        assert set(record["seconds"]) == {"check", "neighbors", "affinities", "layout"}


def accessor(text):
    root = pytest.importorskip("anndata.acc", reason="this anndata has no accessors").A
    slot, _, key = text.partition(".")
    return getattr(root, slot)[key] if key else root.X


@pytest.mark.parametrize("name", [str, accessor])
def test_use_and_out_name_places_as_in_scanpy(name):
    matrices = {"X": X[:200], "obsm.a.b": X[200:400], "layers.c": X[400:600]}
    adata = anndata.AnnData(X[:200], obsm={"a.b": X[200:400]}, layers={"c": X[400:600]})
    for place, matrix in matrices.items():
        returned = scale_tsne.tl.tsne(adata, use=name(place), out=True, max_iter=20)
        np.testing.assert_array_equal(returned, map_of(matrix, max_iter=20))
    assert (list(adata.obsm), adata.uns) == (["a.b"], {})
    scale_tsne.tl.tsne(adata, use=name("layers.c"), out=name("obsm.mine"), max_iter=20)
    np.testing.assert_array_equal(adata.obsm["mine"], returned)
    assert adata.uns["mine"]["params"]["use_rep"] == "c"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"use": "both"}, "'obsm.KEY'"),
        ({"use": "obsm.layer"}, "no 'layer' in obsm"),
        ({"use": "layers.both"}, "hidden by"),
        ({"use": "X", "use_rep": "X"}, "only one"),
        ({"out": "layers.map"}, "'obsm.KEY'"),
        ({"out": "obsm.map", "key_added": "map"}, "only one"),
        ({"out": True, "copy": True}, "only one"),
    ],
)
def test_an_unclear_use_or_out_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        scale_tsne.tl.tsne(
            anndata.AnnData(X, obsm={"both": X}, layers={"both": X, "layer": X}), **arguments
        )


def test_copy_and_key_added():
    adata = annotated(X)
    result = scale_tsne.tl.tsne(adata, use_rep="rep", key_added="mine", copy=True, max_iter=10)
    assert (set(adata.obsm), set(adata.uns)) == ({"rep"}, set())
    assert (set(result.obsm), set(result.uns)) == ({"rep", "mine"}, {"mine"})


@pytest.mark.parametrize(
    "make", [lambda: 5, lambda: np.random.RandomState(5), lambda: np.random.default_rng(5)]
)
def test_seeds_repeat_and_leave_the_global_state_alone(make):
    before = np.random.get_state()[1].copy(), np.random.get_state()[2]
    first = embedded(X, random_state=make(), max_iter=20)
    np.testing.assert_array_equal(map_of(X, rng=make(), max_iter=20), first.obsm["X_tsne"])
    assert not np.array_equal(map_of(X, random_state=None, max_iter=20), first.obsm["X_tsne"])
    np.testing.assert_equal(np.random.get_state()[1:3], before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"perplexity": -1}, "perplexity=-1 should be greater than 0"),
        ({"perplexity": 1e6}, "10000"),
        ({"n_components": 4}, "2 or 3"),
        ({"perplexty": 5}, "Did you mean 'perplexity'"),
        ({"metric": "cosin"}, "Did you mean 'cosine'"),
        ({"schedule": "quick"}, "'auto', 'fast' or 'classic'"),
        ({"init": "umap"}, "'pca', 'random', 'spectral', 'rep'"),
        ({"init": np.zeros((5, 2))}, "600 rows and 2 columns"),
        ({"init": np.full((600, 2), np.nan)}, "row 0, column 0"),
        ({"n_jobs": 0}, "number of threads"),
        ({"client": "tcp://127.0.0.1:1"}, "not a distributed.Client"),
        ({"key_added": "a/b"}, "slashes"),
        ({"schedule": "fast", "learning_rate": 100}, "leave `learning_rate` out"),
        ({"neighbors": "buckets", "metric": "chebyshev"}, "cannot search"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(options, message):
    adata, events = annotated(X), []
    with pytest.raises(ValueError, match=message):
        scale_tsne.tl.tsne(adata, use_rep="rep", progress=events.append, **options)
    assert (events, set(adata.obsm), dict(adata.uns)) == ([], {"rep"}, {})


def test_too_many_cells_are_refused():
    from scale_tsne._methods.embedding.cells import check_size

    with pytest.raises(ValueError, match="limit of 250,000,000"):
        check_size(250_000_001)


@pytest.mark.parametrize("n", [1, 2])
def test_too_few_cells_are_refused(n):
    with pytest.raises(ValueError, match="at least 3"):
        map_of(X[:n])


@pytest.mark.parametrize(("n", "used"), [(3, 1), (5, 4 / 3), (31, 10), (90, 89 / 3)])
def test_perplexity_is_lowered_to_what_the_cells_allow(n, used):
    with pytest.warns(TSNEWarning, match=f"{used:.4g} is used"):
        adata = embedded(X[:n])
    assert adata.uns["tsne"]["params"]["perplexity"] == pytest.approx(used)
    assert len(np.unique(adata.obsm["X_tsne"], axis=0)) == n


def test_ninety_one_cells_allow_the_default():
    assert embedded(X[:91]).uns["tsne"]["params"]["perplexity"] == 30


@pytest.mark.parametrize("copies", [3, 260])
def test_copies_lie_together_and_change_nothing_else(copies):
    source = np.random.default_rng(0).integers(20, size=copies)
    Y = map_of(np.vstack([X, X[source]]))
    np.testing.assert_array_equal(Y[600:], Y[source])
    alone = map_of(X)
    np.testing.assert_allclose(Y[:600] - Y[0], alone - alone[0], atol=1e-4)


def test_four_distinct_rows():
    with pytest.warns(TSNEWarning, match="4 distinct"):
        Y = map_of(np.tile(X[:4], (5000, 1)))
    assert len(np.unique(Y, axis=0)) == 4


def test_constant_data_is_refused():
    with pytest.raises(ValueError, match="is constant"):
        map_of(np.ones((200, 5)))


@pytest.mark.parametrize(("width", "axes"), [(1, 2), (6, 2), (2, 3)])
def test_flat_data_uses_every_axis(width, axes):
    flat = X[:, :2] if axes == 3 else X[:, :1] * np.arange(1, width + 1)
    Y = map_of(flat, n_components=axes)
    spread = np.linalg.svd(Y - Y.mean(axis=0), compute_uv=False)
    assert spread[-1] > 0.01 * spread[0]
    assert neighbors_kept(flat, Y) > 0.7


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_the_first_value_that_is_not_finite_is_named(metric, value, name):
    bad = clusters(9000)[0]
    bad[5000, 7] = bad[8500, 1] = value
    with pytest.raises(ValueError, match=rf"obsm\['rep'\] has {name}.* row 5000, column 7"):
        map_of(bad, metric=metric)


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-6, 0), (1e6, 0), (1e-30, 0), (1e30, 0), (1, 1e4)]
)
def test_scale_and_offset_do_not_matter(usual, scale, offset):
    assert neighbors_kept(X, map_of(X * np.float32(scale) + np.float32(offset))) == pytest.approx(
        usual, abs=0.015
    )


def test_one_far_cell_leaves_the_rest_alone(usual):
    with pytest.warns(TSNEWarning, match="cell in row 600 .* holds 100% of its variance"):
        Y = map_of(np.vstack([X, np.full((1, 10), 1e7)]))[:600]
    assert neighbors_kept(X, Y) == pytest.approx(usual, abs=0.015)
    assert np.corrcoef(Y[:, 0], map_of(X)[:, 0])[0, 1] > 0.9


@pytest.mark.parametrize("mark", [3e38, -3.4e38, 9.97e36, 1e30])
def test_marks_for_missing_values_are_refused(mark):
    marked = X.copy()
    marked[7::50, 3] = mark
    with pytest.raises(ValueError, match=r"row 7, column 3.*missing value"):
        map_of(marked)


def test_too_many_perplexities_are_refused_with_the_limit():
    with pytest.raises(ValueError, match="at most 16 values"):
        map_of(X, perplexity=tuple(range(2, 19)))


@pytest.mark.parametrize("n", [100, 3000, 50_000])
def test_one_blob_does_not_collapse(n):
    adata = embedded(np.random.default_rng(0).normal(size=(n, 10)))
    Y = adata.obsm["X_tsne"]
    assert np.linalg.svd(Y, compute_uv=False).min() > np.sqrt(n) / 2
    assert len(np.unique(Y, axis=0)) == n
    assert 0 < adata.uns["tsne"]["kl_divergence"] < np.log(n / 30)


@pytest.mark.parametrize(("metric", "row"), [("cosine", 0), ("correlation", 3)])
def test_rows_with_no_direction_are_counted(metric, row):
    with pytest.warns(TSNEWarning, match="7 rows"):
        Y = map_of(np.vstack([X, np.full((7, 10), row)]), metric=metric)
    assert label_agreement(Y[:600], LABELS) > 0.99


@pytest.mark.parametrize(
    "start", [np.zeros((600, 2)), X[:, :2] * 1e9, np.sign(X[:, :2])], ids=["same", "wide", "few"]
)
def test_poor_starts_are_mended(usual, start):
    assert neighbors_kept(X, map_of(X, init=start)) == pytest.approx(usual, abs=0.03)


def test_a_high_learning_rate_is_a_warning_and_does_no_harm(usual):
    with pytest.warns(TSNEWarning, match="jump about"):
        assert neighbors_kept(X, map_of(X, learning_rate=2000)) == pytest.approx(usual, abs=0.03)


@pytest.mark.parametrize(("rate", "danger"), [(1e30, "jump about"), (0.01, "hardly unfold")])
def test_a_hopeless_learning_rate_is_refused(rate, danger):
    with pytest.raises(ValueError, match=danger):
        map_of(X, learning_rate=rate)


def test_a_numeric_rate_is_in_scanpys_units():
    options = {"early_exaggeration": 1, "max_iter": 30}
    np.testing.assert_array_equal(map_of(X, learning_rate=150, **options), map_of(X, **options))


def test_a_listener_sees_every_stage_and_can_end_the_descent():
    events = []
    adata = embedded(
        X,
        progress=lambda event: (
            events.append(event) or (event.stage == "layout" and event.done >= 100)
        ),
    )
    last = {event.stage: event for event in events}
    assert list(last) == ["check", "neighbors", "affinities", "layout"]
    assert all(event.done == event.total for event in last.values())
    assert (adata.uns["tsne"]["n_iter"], adata.uns["tsne"]["stopped_early"]) == (100, True)


@pytest.mark.filterwarnings("ignore::scale_tsne._errors.TSNEWarning")
@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    n=st.integers(3, 200),
    width=st.integers(1, 20),
    levels=st.sampled_from([2, 5, 10**6]),
    power=st.integers(-30, 30),
    seed=st.integers(0, 1000),
    options=st.fixed_dictionaries(
        {
            "metric": st.sampled_from(
                ["euclidean", "cosine", "correlation", "manhattan", "jaccard"]
            ),
            "perplexity": st.sampled_from([0.5, 2, 30, (3, 50)]),
            "init": st.sampled_from(["pca", "random", "spectral"]),
            "schedule": st.sampled_from(["fast", "classic"]),
            "n_components": st.sampled_from([2, 3]),
        }
    ),
)
def test_every_accepted_input_gives_a_finite_map(n, width, levels, power, seed, options):
    values = np.random.default_rng(seed).integers(levels, size=(n, width)) * 10.0**power
    try:
        adata = embedded(values, **options)
    except ValueError as refusal:
        assert "nothing to map" in str(refusal)
    else:
        assert np.isfinite(adata.obsm["X_tsne"]).all()
        assert 0 <= adata.uns["tsne"]["kl_divergence"] < np.inf


def test_a_few_far_cells_leave_the_untangled_start_of_the_rest_alone():
    values = branching(12_000)
    far = np.vstack([values, 1e6 + np.random.default_rng(0).normal(size=(100, 30))])
    assert distance_correlation(values, map_of(far, max_iter=1)[:12_000]) > 0.7


def test_a_continued_run_says_so_and_counts_its_own_steps(tmp_path, capsys, caplog):
    adata = anndata.AnnData(obsm={"X_pca": np.random.default_rng(0).normal(size=(200, 5))})
    options = {"use_rep": "X_pca", "max_iter": 100, "checkpoint": tmp_path}
    scale_tsne.tl.tsne(
        adata, **options, progress=lambda event: event.stage == "layout" and event.done >= 40
    )
    assert "continued_from_step" not in adata.uns["tsne"] and "Continued" not in caplog.text
    scale_tsne.tl.tsne(adata, **options, progress=True)
    log = capsys.readouterr().err
    assert "Layout: 40%, continued from step 40" in log and "at step 40, 60 more steps" in log
    assert "Continued from the checkpoint, which held the map so far" in caplog.text
