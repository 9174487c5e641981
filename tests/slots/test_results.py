"""Maps and their records."""

import anndata
import numpy as np
import pytest

from scale_tsne._errors import InputError, TSNEWarning
from scale_tsne._options.maps import Options
from scale_tsne._slots.results import check_key, no_map_under, read_map, write_map

PLACES = np.arange(20, dtype=np.float32).reshape(10, 2)


def write(adata, key_added, use_rep):
    params = {"use_rep": use_rep, "early_exaggeration": 12.0} | ({"key_added": key_added} if key_added else {})
    write_map(adata, Options(key_added=key_added), PLACES, {"params": params})


@pytest.mark.parametrize("keys", [["X_tsne"], [None, "X_tsne"], ["X_tsne", None]])
def test_x_tsne_is_read_with_its_latest_record(keys):
    adata = anndata.AnnData(shape=(10, 0))
    for turn, key in enumerate(keys):
        write(adata, key, f"rep{turn}")
    assert {read_map(adata, key)[1]["use_rep"] for key in (None, "X_tsne", "tsne")} == {f"rep{len(keys) - 1}"}


def test_a_map_under_tsne_keeps_its_own_record():
    adata = anndata.AnnData(shape=(10, 0))
    write(adata, "tsne", "first")
    assert read_map(adata, None)[1]["use_rep"] == "first"
    write(adata, "X_tsne", "second")
    assert [read_map(adata, key)[1]["use_rep"] for key in ("tsne", "X_tsne")] == ["first", "second"]


def test_two_records_that_other_tools_left_for_one_map_get_a_warning():
    uns = {"tsne": {"params": {"use_rep": "a"}}, "X_tsne": {"params": {"use_rep": "b"}}}
    with pytest.warns(TSNEWarning, match="different matrices"):
        read_map(anndata.AnnData(obsm={"X_tsne": PLACES}, uns=uns), None)


def test_only_a_tsne_map_may_be_replaced():
    obsm = {"X_pca": np.ones((10, 5)), "spatial": PLACES, "X_umap": PLACES, "X_TSNE": PLACES, "X_tsne": PLACES}
    adata = anndata.AnnData(obsm=obsm, uns={"neighbors": {"params": {}}, "pca": {}, "type_colors": ["red"]})
    write(adata, "mine", "X_pca")
    for key in (None, "X_tsne", "X_TSNE", "mine", "new"):
        assert no_map_under(adata, key) is None
    for key in ("X_pca", "spatial", "X_umap", "neighbors", "pca", "type_colors"):
        with pytest.raises(InputError, match=rf"would replace (obsm|uns)\['{key}'\]"):
            check_key(adata, key)
