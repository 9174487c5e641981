"""Which new cells get no label: absent types, and those of another model's space."""

import anndata as ad
import numpy as np
import pytest
from step_tools import says

import scale_tsne
from scale_tsne._errors import InputError
from scale_tsne._io.lazy import open_lazily
from scale_tsne.tl import project


def latent(n_cells, width=10, n_types=12, seed=0):
    """As scVI's, the whole is about a standard normal."""
    centres = np.random.default_rng(width).normal(0, 0.85, (n_types, width))
    types = np.arange(n_cells) % n_types
    values = centres[types] + np.random.default_rng(seed).normal(0, 0.5, (n_cells, width))
    return ad.AnnData(obs={"type": types.astype(str)}, obsm={"X_scVI": values.astype(np.float32)})


def with_a_map(adata):
    adata.obsm["X_tsne"] = adata.obsm["X_scVI"][:, :2].copy()
    adata.uns["tsne"] = {"params": {"use_rep": "X_scVI"}}
    return adata


def predicted(query, reference, label="type", **options):
    project(query := query.copy(), reference, labels=label, **options)
    return query.obs[f"{label}_predicted"].astype(str)


@pytest.mark.long
@pytest.mark.parametrize(("width", "n_types"), [(8, 6), (10, 25), (20, 12)])
@pytest.mark.parametrize("change", ["rotated", "permuted", "flipped"])
def test_another_models_space_gets_no_wrong_labels(width, n_types, change):
    axes = {
        "rotated": np.linalg.qr(np.random.default_rng(2).normal(size=(width, width)))[0],
        "permuted": np.roll(np.eye(width), 1, axis=0),
        "flipped": np.diag((-1) ** np.arange(width)),
    }[change]
    reference, query = with_a_map(latent(1500, width, n_types)), latent(900, width, n_types, 1)
    query.obsm["X_scVI"] = query.obsm["X_scVI"] @ axes
    with says("another model"):
        called = predicted(query, reference)
    assert ((called != "unknown") & (called != query.obs["type"])).mean() < 0.2


def test_without_labels_another_models_space_is_placed_only_on_request():
    reference, query = with_a_map(latent(1500)), latent(600, seed=1)
    query.obsm["X_scVI"] = query.obsm["X_scVI"][:, ::-1].copy()
    with pytest.raises(InputError, match=r"another model.*`unknown_below=0`"):
        project(query, reference)
    assert "X_tsne" not in query.obsm
    project(query, reference, unknown_below=0)
    assert np.isfinite(query.obsm["X_tsne"]).all()


@pytest.mark.parametrize("kind", ["one type", "two types", "few", "shifted", "mostly new"])
def test_the_same_models_space_is_labelled(kind):
    reference, query = with_a_map(latent(1500)), latent(1500, seed=1)
    types = query.obs["type"].astype(int).to_numpy()
    if kind == "shifted":
        query.obsm["X_scVI"] += 0.15
    if kind == "mostly new":
        query.obsm["X_scVI"][types > 3] *= 4
    chosen = {"one type": types == 0, "two types": types < 2, "few": np.arange(1500) < 70}
    query = query[chosen.get(kind, slice(None))]
    is_right = predicted(query, reference) == query.obs["type"]
    assert is_right[query.obs["type"].astype(int) <= 3].mean() > 0.8


def mapped(cells, n_pcs=None, **options):
    scale_tsne.pp.pca_from_counts(reference := cells.copy(), **options)
    scale_tsne.tl.tsne(reference, max_iter=1, n_pcs=n_pcs)
    return reference


@pytest.fixture(scope="module")
def counts():
    return scale_tsne.datasets.simulated_counts(900, 400, n_batches=2)


@pytest.mark.parametrize("options", [{}, {"n_comps": 8}, {"n_pcs": 12}])
def test_a_references_own_cells_land_on_themselves(counts, options, tmp_path):
    reference = mapped(counts, **options)
    reference[100:].copy().write_h5ad(tmp_path / "part.h5ad")
    named = ad.AnnData(obs=counts.obs, obsm={"X_pca": reference.obsm["X_pca"]})
    for query, known, how in [
        (counts.copy(), reference, {}),
        (counts.copy(), open_lazily(tmp_path / "part.h5ad"), {}),
        (named, reference, {"use_rep": "X_pca"}),
    ]:
        project(query, known, labels="cell_type", **how)
        np.testing.assert_allclose(
            query.obsm["X_pca_unit"], reference.obsm["X_pca_unit"], atol=1e-5
        )
        assert (query.obs["cell_type_predicted"] == "unknown").mean() < 0.1


@pytest.mark.parametrize("options", [{}, {"n_comps": 8}])
def test_a_corrected_query_is_as_long_as_the_reference(counts, options):
    reference = mapped(counts, correct="batch", **options)
    project(query := counts.copy(), reference)
    own, theirs = query.obsm["X_pca_harmony"], reference.obsm["X_pca_harmony"]
    ratios = np.linalg.norm(own, axis=1) / np.linalg.norm(theirs, axis=1)
    assert np.median(ratios) == pytest.approx(1, abs=0.02)
    assert np.median(np.linalg.norm(own - theirs, axis=1)) < 0.25


@pytest.mark.slow
@pytest.mark.parametrize("absent", ["acinar", "ductal", "alpha", "beta", "delta", "gamma"])
def test_a_type_of_the_pancreas_that_the_reference_lacks_is_unknown(shared_data, absent):
    cells = ad.read_h5ad(shared_data / "baron.h5ad")
    is_new, is_absent = cells.obs["sample"] == "human3", cells.obs["label"] == absent
    is_unknown = predicted(cells[is_new], mapped(cells[~is_new & ~is_absent]), "label") == "unknown"
    assert is_unknown[is_absent[is_new]].mean() >= 0.8
    assert is_unknown[~is_absent[is_new]].mean() <= 0.1


@pytest.mark.slow
def test_stimulated_cells_find_their_types_among_resting_ones(shared_data):
    cells = ad.read_h5ad(shared_data / "kang.h5ad")[::2]
    is_new = cells.obs["condition"] == "stimulated"
    query, reference = cells[is_new], mapped(cells[~is_new])
    with says("moved back as a whole"):
        called = predicted(query, reference, "label", unknown_below=0)
    unmoved = predicted(query, reference, "label", unknown_below=0, correct=False)
    assert (called == query.obs["label"]).mean() > 0.8 > (unmoved == query.obs["label"]).mean()

    # A sorted type lies to one side too, and stays there.
    sorted_cells = cells[~is_new & (cells.obs["label"] == "NK")].copy()
    sorted_cells.obs["sample"] = "sorted"
    project(sorted_cells, reference)
    own = reference[sorted_cells.obs_names].obsm["X_pca_unit"]
    np.testing.assert_allclose(sorted_cells.obsm["X_pca_unit"], own, atol=1e-5)
