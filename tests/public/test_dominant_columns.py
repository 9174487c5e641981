import anndata
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import homogeneity_score

import scale_tsne
from scale_tsne import pp, tl
from scale_tsne._errors import InputError
from scale_tsne._methods.counts import pca

N = 6000  # more than one block
KINDS = np.arange(N) % 5
RNG = np.random.default_rng(0)
DAPI = RNG.normal(9000, 2000, N)
REFUSAL = "of X lies in 'DAPI', which would decide.*`exclude_columns`.*`cofactor`.*`use_rep='X'`"


def table(width=10, **others):
    markers = np.random.default_rng(1).normal(2, 0.4, (N, width)) + 3 * np.eye(width)[KINDS]
    adata = anndata.AnnData(np.column_stack([*others.values(), markers]).astype(np.float32))
    adata.var_names = [*others, *(f"CD{number}" for number in range(width))]
    adata.obs["batch"] = np.where(np.arange(N) < N // 2, "a", "b")
    return adata


@pytest.mark.parametrize("width", [10, 60], ids=["itself", "through a PCA"])
@pytest.mark.parametrize(
    "call",
    [tl.tsne, tl.leiden, pp.neighbors, pp.affinities, lambda a: pp.neighbors(a, correct="batch")],
)
def test_every_step_refuses_and_names_the_column(call, width):
    adata = table(width, DAPI=DAPI)
    with pytest.raises(InputError, match=REFUSAL):
        call(adata)
    assert not adata.obsm and not adata.obsp


@pytest.mark.long
@pytest.mark.parametrize("width", [10, 60])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, sp.csc_matrix])
@pytest.mark.parametrize("order", [np.argsort(DAPI), RNG.permutation(N)], ids=["sorted", "mixed"])
def test_the_refusal_is_the_same_in_any_layout(tmp_path, monkeypatch, order, form, width):
    adata = table(width, DAPI=DAPI / 200)
    with pytest.raises(InputError, match=REFUSAL) as usual:
        pp.neighbors(adata)
    adata = adata[order].copy()
    adata.X = form(adata.X)
    scale_tsne.write(tmp_path / "cells.h5ad", adata)
    monkeypatch.setattr(pca, "MAX_LOADED", 0)  # so that a file counts as large
    for cells in (adata, scale_tsne.read(tmp_path / "cells.h5ad")):
        with pytest.raises(InputError) as refusal:
            pp.neighbors(cells)
        assert str(refusal.value) == str(usual.value)


def test_several_large_columns_are_all_named():
    with pytest.raises(InputError, match="lies in 'DAPI' and 'area', which"):
        tl.leiden(table(area=RNG.normal(9000, 1900, N), DAPI=DAPI))


def test_a_wild_value_hides_no_other_column():
    adata = table(DAPI=DAPI)
    adata.X[7, 3] = 1e7
    with pytest.raises(InputError, match="'DAPI'"):
        pp.neighbors(adata)


def test_only_the_genes_of_the_pca_count():
    adata = table(60, DAPI=DAPI, area=DAPI[::-1])
    adata.var["highly_variable"] = adata.var_names != "DAPI"
    with pytest.raises(InputError, match="lies in 'area', which"):
        pp.neighbors(adata)
    adata.var["highly_variable"] = adata.var_names.str.startswith("CD")
    tl.leiden(adata)
    assert homogeneity_score(KINDS, adata.obs["leiden"]) > 0.99


@pytest.mark.parametrize(
    "column",
    [RNG.normal(0, 0.4, N) + 20 * (KINDS < 2), np.where(np.arange(N) == 7, 1e7, 0.5)],
    ids=["a clean marker", "one wild value"],
)
def test_a_column_that_only_parts_the_cells_in_two_is_no_fault(column, caplog):
    adata = table(strong=column)
    tl.leiden(adata)
    assert homogeneity_score(KINDS, adata.obs["leiden"]) > 0.99
    assert "lies in 'strong'" in caplog.text


def test_empty_columns_do_not_make_the_others_dominant(caplog):
    pp.neighbors(table(**{f"empty{number}": np.full(N, 0.1) for number in range(30)}))
    assert "lies in" not in caplog.text


def test_what_is_named_is_taken_as_it_is(caplog):
    adata = table(DAPI=DAPI)[:500].copy()
    adata.obsm["latent"] = adata.X
    tl.tsne(adata, use_rep="latent", max_iter=1)
    places = scale_tsne.TSNE(max_iter=1, random_state=0).fit_transform(adata.X)
    assert "lies in" not in caplog.text
    tl.tsne(adata, use_rep="X", max_iter=1)
    assert "lies in 'DAPI'" in caplog.text
    np.testing.assert_array_equal(adata.obsm["X_tsne"], places)
    pp.neighbors(adata, use_rep="X")
    tl.leiden(adata)
    assert "leiden" in adata.obs


def test_a_real_panel_passes_until_a_column_of_noise_outweighs_it(shared_data):
    adata = anndata.read_h5ad(shared_data / "bendall20k.h5ad")[::4].copy()
    pp.neighbors(adata)
    noise = RNG.normal(size=adata.n_obs) * np.sqrt(2 * adata.X.var(axis=0).sum())
    with pytest.raises(InputError, match="lies in '13'"):
        pp.neighbors(anndata.AnnData(np.column_stack([adata.X, noise])))
