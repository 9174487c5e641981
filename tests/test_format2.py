"""Records of format 2, which every later release must open.

Nothing here depends on exact coordinates.

The files hold simulated counts of five types in two batches, and were made by the following, and
then compressed:

    scale-tsne embed first.h5ad -o study.h5ad --counts --min-genes 20 --n-top-genes 40 --n-comps 6
        --correct batch --perplexity 8 --leiden 1 --markers markers.csv --markers-n-genes 5
        --islands --quality
    scale-tsne project others.h5ad -o projected.h5ad --reference study.h5ad
        --labels cell_type,leiden
"""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import scale_tsne
from scale_tsne._study.islands import stored_islands
from scale_tsne._study.records.reading import our_records
from scale_tsne._study.study import Study

FIXTURES = Path(__file__).parent / "fixtures" / "format2"


@pytest.fixture(params=[anndata.read_h5ad, scale_tsne.read], ids=["loaded", "lazy"])
def study(request):
    return request.param(FIXTURES / "study.h5ad")


@pytest.fixture
def query():
    return anndata.read_h5ad(FIXTURES / "projected.h5ad")


def steps_of(adata):
    return {record.step for _, record in our_records(Study(adata))}


def test_every_record_opens(study, query):
    assert study.uns["tsne"]["format_version"] == query.uns["tsne"]["format_version"] == 2
    assert steps_of(study) == {
        "pcs",
        "correction",
        "graph",
        "clusters",
        "markers",
        "map",
        "islands",
        "quality",
    }
    assert steps_of(query) == {"query", "map"}
    assert stored_islands(Study(study), None).sizes.sum() == 99


def test_the_reports_tell_how_the_maps_were_made(study, query, tmp_path):
    scale_tsne.tl.report(study, tmp_path / "study.html")
    page = (tmp_path / "study.html").read_text(encoding="utf-8")
    for said in (
        "removed 1 of 100 cells",
        "with Harmony",
        "A graph of 15",
        "perplexity 8",
        "found 4 clusters",
        "Marker genes of each",
    ):
        assert said in page
    scale_tsne.tl.report(query, tmp_path / "query.html")
    assert "of 99 reference cells" in (tmp_path / "query.html").read_text(encoding="utf-8")


def test_the_query_arrives_where_it_did(study, query):
    """What it got then is known for ours, and so is replaced."""
    then = query.copy()
    scale_tsne.tl.project(query, study, labels="cell_type")
    assert query.obsm.keys() == then.obsm.keys() and query.uns["tsne"]["symphony"]
    np.testing.assert_allclose(query.obsm["X_pca_harmony"], then.obsm["X_pca_harmony"], atol=1e-4)
    assert (
        np.mean(
            query.obs["cell_type_predicted"].astype(str)
            == then.obs["cell_type_predicted"].astype(str)
        )
        > 0.9
    )


def test_the_map_is_scored_against_its_own_matrix(study):
    then = study.uns["tsne_quality"]["neighbors_kept"]
    scores = scale_tsne.tl.quality(study)
    assert scores["neighbors_kept"] == pytest.approx(then, abs=0.02) and "batch_mixing" in scores


def test_new_clusters_take_the_stored_graph(study):
    graph = study.obsp["connectivities"]
    scale_tsne.tl.leiden(study, 0.5)
    assert study.obsp["connectivities"] is graph and study.uns["neighbors"]["serial"] == 1


def test_its_labels_leave_with_the_map(study, tmp_path):
    scale_tsne.write(tmp_path / "map.csv", study)
    assert {*pd.read_csv(tmp_path / "map.csv")} == {
        "Barcode",
        "tSNE_1",
        "tSNE_2",
        "leiden",
        "tsne_island",
    }
