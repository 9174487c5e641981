"""Each argument of the installed scanpy's tl.leiden is taken, or refused by name."""

import inspect

import anndata as ad
import numpy as np
import pytest
import scanpy as sc

from scale_tsne import tl


@pytest.fixture
def adata():
    return ad.AnnData(np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32))


def named_arguments(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name for each in parameters if each.kind != each.VAR_KEYWORD}


def test_none_is_missed(adata):
    lacking = named_arguments(sc.tl.leiden) - named_arguments(tl.leiden)
    for name in {*lacking, "use", "objective_function", "initial_membership"}:
        with pytest.raises(ValueError, match=rf"scanpy's `{name}` is not offered\. \w+"):
            tl.leiden(adata, **{name: "something"})
    assert "leiden" not in adata.obs


def test_rng_is_the_seed(adata):
    by_rng = tl.leiden(adata, rng=7, copy=True, objective_function="modularity", out=False)
    tl.leiden(adata, random_state=7)
    assert by_rng.uns["leiden"]["params"]["random_state"] == 7
    assert by_rng.obs["leiden"].equals(adata.obs["leiden"])
