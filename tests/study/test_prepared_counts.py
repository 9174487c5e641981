"""Real counts, as users prepare, filter, join and store them, give one result or one refusal."""

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from layouts import LAYOUTS, stored

from scale_tsne import pp, tl
from scale_tsne._errors import InputError

TOTAL = 1000


def normalised(adata):
    sc.pp.normalize_total(adata, target_sum=TOTAL)


def logged(adata, base=None):
    normalised(adata)
    sc.pp.log1p(adata, base=base)


def logged_to_base_2(adata):
    logged(adata, 2)


def scaled(adata):
    logged(adata)
    adata.X = adata.X.toarray()
    sc.pp.scale(adata, max_value=10)


def without_x(adata):
    adata.X = None


def as_it_is(adata):
    pass


TRANSFORMS = [as_it_is, normalised, logged, logged_to_base_2, scaled]
GIVE_MARKERS = {as_it_is, normalised, logged, logged_to_base_2}
GIVE_PCS = {as_it_is, normalised}


def prepared(counts, rng):
    """A study, its plain counts, and whether PCs and markers must come of it."""
    counts = counts[rng.random(counts.n_obs) < 0.4, rng.random(counts.n_vars) < 0.3].copy()
    sc.pp.filter_cells(counts, min_genes=5)
    sc.pp.filter_genes(counts, min_cells=int(rng.integers(1, 10)))
    kept_in = rng.choice(["nowhere", "nowhere", "layer", "raw"])
    choices = TRANSFORMS if kept_in == "nowhere" else [*TRANSFORMS, without_x]
    transforms = [choices[rng.integers(len(choices))]] * 3
    if rng.random() < 0.4 and without_x not in transforms:
        transforms[1] = TRANSFORMS[rng.integers(len(TRANSFORMS))]

    samples = {}
    for number, transform in enumerate(transforms):
        sample = samples[f"s{number}"] = counts[number::3].copy()
        if kept_in == "layer":
            sample.layers["counts"] = sample.X.copy()
        if kept_in == "raw":
            sample.raw = sample.copy()
        if transform is not without_x:
            transform(sample)
    study = ad.concat(samples, label="sample", uns_merge=rng.choice([None, "same"]))
    if without_x in transforms:
        without_x(study)

    alike = transforms[0] if len(set(transforms)) == 1 else None
    has_counts = kept_in != "nowhere"
    must = {pcs: has_counts or alike in GIVE_PCS, markers: has_counts or alike in GIVE_MARKERS}
    return study, counts[study.obs_names].copy(), must, alike


def pcs(adata):
    pp.pca_from_counts(adata, 4, target_sum=TOTAL, n_top_genes=adata.n_vars)
    return np.asarray(adata.obsm["X_pca"])[np.argsort(adata.obs_names)]


def markers(adata):
    tl.markers(adata, "cell_type")
    found = adata.uns["rank_genes_groups"]
    if "target_sum" in found["params"]:
        tl.markers(adata, "cell_type", target_sum=TOTAL)
    table = sc.get.rank_genes_groups_df(adata, None).sort_values(["group", "names"])
    return table[["scores", "logfoldchanges"]].to_numpy()


def outcome(step, adata):
    try:
        return step(adata)
    except InputError as error:
        return str(error).partition(" (")[0]  # the samples are named in their order


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(24))
def test_the_result_is_that_of_the_counts_or_the_same_refusal(seed, shared_data, tmp_path):
    rng = np.random.default_rng(seed)
    counts = ad.read_h5ad(shared_data / "pbmc_three_chemistries.h5ad")
    study, plain, must, alike = prepared(counts, rng)
    for step in (pcs, markers):
        if step is markers and alike is scaled and not must[step]:
            continue  # they are tested as they are, which test_kinds.py checks
        truth = step(plain.copy())
        outcomes = []
        for layout in LAYOUTS:
            shuffled = study[rng.permutation(study.n_obs)].copy()
            outcomes.append(outcome(step, stored(shuffled, layout, tmp_path)))
        if must[step]:
            for found in outcomes:
                assert not isinstance(found, str), found
                np.testing.assert_allclose(found, truth, atol=2e-2)
        else:
            assert {type(found) for found in outcomes} == {str}
            assert len(set(outcomes)) == 1
