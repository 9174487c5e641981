"""A whole study in record formats 2 and 3, and a pickled estimator, as releases wrote them.

format2/scaled_study.h5ad is from 0.3.0. It and format3/study.h5ad hold simulated counts:

    scale-tsne embed counts.h5ad -o study.h5ad --counts --min-genes 20 --n-top-genes 40 --n-comps 6
        --scale --correct batch --perplexity 8 --leiden 1 --markers markers.csv --markers-n-genes 5
        --islands --quality

format2/estimator.pickle is `TSNE(perplexity=8, random_state=0, distance_weight=0.2)` of 0.3.0,
fitted to that study's PCs.

format3/stated_values.h5ad holds random values between 0 and 1:

    scale-tsne embed values.h5ad -o stated_values.h5ad --values log2 --perplexity 8

format3/balanced_study.h5ad holds simulated counts:

    scale-tsne embed counts.h5ad -o balanced_study.h5ad --counts --qc --doublets --n-top-genes 40
        --n-comps 6 --correct batch --correct-strength 2 --perplexity 8 --leiden 1
        --markers markers.csv --markers-n-genes 5 --islands --quality

format3/named_study.h5ad is from 0.4.0, with a table that calls the clusters 0 and 1 T and B:

    scale-tsne embed balanced_study.h5ad -o named_study.h5ad --names names.csv
        --leiden-restrict-to leiden=0 --markers markers.csv --markers-n-genes 5
"""

import pickle
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone

import scale_tsne
from scale_tsne import pl, pp, tl
from scale_tsne._errors import InputError
from scale_tsne._steps.report.groups import group_tables
from scale_tsne._study.current import why_stale
from scale_tsne._study.records.reading import our_records
from scale_tsne._study.study import Study

FIXTURES = Path(__file__).parent / "fixtures"
STUDIES = {2: "format2/scaled_study.h5ad", 3: "format3/study.h5ad"}


@pytest.fixture(params=STUDIES)
def study(request):
    study = ad.read_h5ad(FIXTURES / STUDIES[request.param])
    assert study.uns["tsne"]["format_version"] == request.param
    # 0.3.0 saved two types of index, which anndata 0.12 keeps and SciPy cannot slice.
    study.X.indptr = study.X.indptr.astype(study.X.indices.dtype)
    return study


def stale(adata):
    """The keys of its stale results. It checks that all eight records are read."""
    records = dict(our_records(Study(adata)))
    assert len(records) == 8
    return {key for key, record in records.items() if why_stale(Study(adata), record)}


def test_all_results_are_current_in_any_order_and_from_disk(study, tmp_path):
    scale_tsne.write(tmp_path / "study.zarr", study)
    assert not stale(study) | stale(study[::-1].copy())
    assert not stale(scale_tsne.read(tmp_path / "study.zarr"))


def test_new_pcs_make_all_stale_that_came_from_the_old(study):
    study.obsm["X_pca"] = 2 * study.obsm["X_pca"]
    from_the_pcs = {"tsne_harmony", "neighbors", "leiden", "tsne", "tsne_islands", "tsne_quality"}
    assert stale(study) == from_the_pcs


def test_its_markers_are_shown_until_there_are_new_clusters(study):
    best = pd.DataFrame(study.uns["rank_genes_groups"]["names"])
    shown = group_tables(Study(study))["leiden"].iloc[:, -1]
    assert [set(genes.split(", ")) for genes in shown] == [set(best[group]) for group in best]
    tl.leiden(study, 5)
    with pytest.raises(InputError, match=r"`tl\.markers`"):
        pl.dotplot(study)


def test_its_graph_is_known_to_be_cut(study):
    parts = [study[::2], study[1::2]]
    joined = ad.concat(parts, pairwise=True, uns_merge="first", merge="same")
    assert stale(joined) - {"leiden"} == {"neighbors"}  # format 2 does not tie clusters to a graph


def test_a_lineage_gets_its_recipe(study):
    part = study[:80].copy()
    by_name = ad.AnnData(part.X, part.obs[["batch"]], part.var[[]])
    pp.pca_from_counts(part)
    pp.pca_from_counts(by_name, 6, n_top_genes=40, scale=True, correct="batch")
    np.testing.assert_array_equal(part.obsm["X_pca_harmony"], by_name.obsm["X_pca_harmony"])


def test_the_pickled_estimator_places_rows_and_fits_again():
    estimator = pickle.loads((FIXTURES / "format2" / "estimator.pickle").read_bytes())
    rows = ad.read_h5ad(FIXTURES / STUDIES[2]).obsm["X_pca"]
    nearest = np.argsort(cdist(estimator.transform(rows), estimator.embedding_))[:, :3]
    assert np.mean((nearest == np.arange(len(rows))[:, None]).any(axis=1)) > 0.9
    again = clone(estimator).fit(rows)
    assert again.distance_weight == 0.2
    assert again.kl_divergence_ == pytest.approx(estimator.kl_divergence_, rel=0.15)


def test_the_stored_word_on_the_values_still_holds():
    adata = ad.read_h5ad(FIXTURES / "format3/stated_values.h5ad")[::2].copy()
    scale_tsne.tl.markers(adata, "group")
    assert adata.uns["rank_genes_groups"]["params"]["values"] == "log2"


def test_a_balanced_study_is_current_and_takes_new_cells(tmp_path):
    study = ad.read_h5ad(FIXTURES / "format3/balanced_study.h5ad")
    records = dict(our_records(Study(study)))
    assert {"tsne_unit_length", "tsne_doublets"} < set(records)
    assert not any(why_stale(Study(study), record) for record in records.values())

    query = ad.AnnData(study.X, study.obs[["batch"]], study.var[[]])
    tl.project(query, study)
    np.testing.assert_allclose(query.obsm["X_pca_unit"], study.obsm["X_pca_unit"], atol=1e-5)

    tl.report(study, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ("<h2>Doublets", "<h2>Cells kept", "at strength 2"))


def test_stored_names_are_known_as_a_tables_and_a_lineage_as_current():
    study = scale_tsne.read(FIXTURES / "format3/named_study.h5ad")
    records = dict(our_records(Study(study)))
    assert {"annotation_names", "leiden_R"} < set(records)
    assert not any(why_stale(Study(study), record) for record in records.values())

    tl.annotate(study, {"0": "NK"}, groupby="leiden")  # other names would be refused
    assert (study.obs["annotation"] == "NK").equals(study.obs["leiden"] == "0")
    assert list(study.obs["annotation"].cat.categories) == ["NK"]
