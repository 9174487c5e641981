"""Maps and their records."""

import anndata
import numpy as np
import pytest

import scale_tsne
from scale_tsne._errors import InputError
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.map_records import check_map_key, map_record
from scale_tsne._study.maps import map_key
from scale_tsne._study.study import Study

PLACES = np.arange(20, dtype=np.float32).reshape(10, 2)


def write(adata, key_added, use_rep):
    adata.obsm[use_rep] = np.random.default_rng(len(adata.obsm)).random((10, 5))
    scale_tsne.tl.tsne(adata, use_rep=use_rep, key_added=key_added, perplexity=2, max_iter=5)


def params_of(adata, key):
    return map_record(Study(adata), map_key(adata, key)).params.as_dict()


def check_key(adata, key):
    check_map_key(Study(adata), MapOptions(key_added=key))


@pytest.mark.parametrize("keys", [["X_tsne"], [None, "X_tsne"], ["X_tsne", None]])
def test_x_tsne_is_read_with_its_latest_record(keys):
    adata = anndata.AnnData(shape=(10, 0))
    for turn, key in enumerate(keys):
        write(adata, key, f"rep{turn}")
    assert {params_of(adata, key)["use_rep"] for key in (None, "X_tsne", "tsne")} == {
        f"rep{len(keys) - 1}"
    }


def test_a_map_under_tsne_keeps_its_own_record():
    adata = anndata.AnnData(shape=(10, 0))
    write(adata, "tsne", "first")
    assert params_of(adata, None)["use_rep"] == "first"
    write(adata, "X_tsne", "second")
    assert [params_of(adata, key)["use_rep"] for key in ("tsne", "X_tsne")] == ["first", "second"]


def test_two_records_that_other_tools_left_for_one_map_are_refused():
    uns = {"tsne": {"params": {"use_rep": "a"}}, "X_tsne": {"params": {"use_rep": "b"}}}
    with pytest.raises(InputError, match="different matrices"):
        params_of(anndata.AnnData(obsm={"X_tsne": PLACES}, uns=uns), None)


def test_only_a_tsne_map_may_be_replaced():
    obsm = {
        "X_pca": np.ones((10, 5)),
        "spatial": PLACES,
        "X_umap": PLACES,
        "X_TSNE": PLACES,
        "X_tsne": PLACES,
    }
    adata = anndata.AnnData(
        obsm=obsm, uns={"neighbors": {"params": {}}, "pca": {}, "type_colors": ["red"]}
    )
    write(adata, "mine", "X_pca")
    for key in (None, "X_tsne", "X_TSNE", "mine", "new"):
        check_key(adata, key)  # which would raise
    for key in ("X_pca", "spatial", "X_umap", "neighbors", "pca", "type_colors"):
        with pytest.raises(InputError, match=rf"would replace (obsm|uns)\['{key}'\]"):
            check_key(adata, key)
