"""Files of format 1, which every later release must open.

Nothing here depends on exact coordinates.
"""

import pickle
import shutil
from pathlib import Path

import anndata
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from workflow_tools import command

import scale_tsne
from scale_tsne._engine.runtime.run import Run
from scale_tsne._run.workflow.workflow import load_workflow

FIXTURES = Path(__file__).parent / "fixtures" / "format1"


def shared_neighbors(first, second, k=10):
    """The share of each row's k nearest that are the same in both matrices.

    By chance it is about 0.1 here.
    """
    nearest = [np.argsort(cdist(values, values))[:, 1 : k + 1] for values in (first, second)]
    return np.mean([len(set(a) & set(b)) / k for a, b in zip(*nearest, strict=True)])


def share_beside_themselves(placed, fixed, rows):
    """The share of the placed cells that have their own old place among their three nearest.

    By chance it is 0.025.
    """
    nearest = np.argsort(cdist(placed, fixed))[:, :3]
    return np.mean((nearest == np.arange(len(fixed))[rows, None]).any(axis=1))


@pytest.fixture
def stored():
    return anndata.read_h5ad(FIXTURES / "result.h5ad")


def test_the_workflow_file_keeps_its_meaning():
    workflow = load_workflow(FIXTURES / "workflow.yaml")
    job, files, cluster = workflow.spec, workflow.files, workflow.spec.cluster
    assert (files.inputs, files.target) == ((FIXTURES / "counts.h5ad",), FIXTURES / "result.h5ad")
    assert job.output.color == "cell_type"
    assert (
        (job.input.cells.column, job.input.cells.values),
        job.counts.n_top_genes,
        job.counts.target_sum,
    ) == (
        ("batch", ("batch 1",)),
        40,
        10_000,
    )
    assert [(o.obsm_key, o.n_components, o.perplexity) for o in job.all_maps] == [
        ("X_tsne", 2, 5),
        ("solid", 3, 5),
    ]
    assert (cluster.walltime, cluster.memory, cluster.workers.memory) == (
        12 * 3600,
        8 * 2**30,
        8 * 10**9,
    )


def test_the_checkpoint_is_continued(tmp_path, monkeypatch, stored):
    """It holds the PCs, P, the first map finished, and the second past its middle."""
    shutil.copytree(
        FIXTURES, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("result.h5ad")
    )
    report, steps = Run.report, []

    def watch(run, stage, done, total, **details):
        assert stage != "neighbors" or done in (0, total)
        steps.extend([done / total] * (stage == "layout" and 0 < done < total))
        return report(run, stage, done, total, **details)

    monkeypatch.setattr(Run, "report", watch)
    command("run", tmp_path / "workflow.yaml")
    maps = anndata.read_h5ad(tmp_path / "result.h5ad").obsm
    assert min(steps) > 0.5
    np.testing.assert_array_equal(maps["X_pca"], stored.obsm["X_pca"])
    assert shared_neighbors(maps["X_tsne"], stored.obsm["X_tsne"]) > 0.99
    assert shared_neighbors(maps["solid"], stored.obsm["X_pca"]) > 0.5


def test_the_result_takes_new_counts(stored):
    assert stored.uns["X_tsne"]["format_version"] == 1
    query = anndata.read_h5ad(FIXTURES / "counts.h5ad")[
        ::-2, ::-1
    ].copy()  # its own cells and genes, in another order
    scale_tsne.tl.project(query, stored)
    assert (
        share_beside_themselves(query.obsm["X_tsne"], stored.obsm["X_tsne"], slice(None, None, -2))
        > 0.9
    )


def test_the_affinities_are_laid_out():
    adata = anndata.read_h5ad(FIXTURES / "affinities.h5ad")
    scale_tsne.tl.tsne(adata, affinities_key="affinities", key_added="again")
    assert adata.uns["again"]["n_distinct"] == 119
    assert adata.uns["again"]["kl_divergence"] == pytest.approx(
        adata.uns["tsne"]["kl_divergence"], rel=0.15
    )
    assert shared_neighbors(adata.obsm["again"], adata.obsm["X_tsne"]) > 0.7


def test_the_pickled_estimator_places_rows_and_fits_again():
    estimator = pickle.loads((FIXTURES / "estimator.pickle").read_bytes())
    rows, places = estimator._fitted.copy(), estimator.embedding_.copy()
    assert (
        share_beside_themselves(estimator.transform(rows[::-2]), places, slice(None, None, -2))
        > 0.9
    )
    assert shared_neighbors(clone(estimator).fit_transform(rows), places) > 0.7


def test_the_result_can_be_continued(stored):
    scale_tsne.tl.tsne(stored, init="X_tsne", perplexity=5, max_iter=50, key_added="further")
    assert shared_neighbors(stored.obsm["further"], stored.obsm["X_tsne"]) > 0.7


def test_a_checkpoint_keeps_the_total_that_was_its_default(tmp_path, stored):
    shutil.copytree(
        FIXTURES, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("result.h5ad")
    )
    (file := tmp_path / "workflow.yaml").write_text(
        file.read_text().replace(", target_sum: 1e4", "")
    )
    command("run", file)
    result = anndata.read_h5ad(tmp_path / "result.h5ad")
    np.testing.assert_array_equal(result.obsm["X_pca"], stored.obsm["X_pca"])
    assert result.uns["tsne_counts"]["params"]["target_sum"] == 10_000
