"""pp.doublets, and --doublets."""

import logging
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.metrics import average_precision_score

import scale_tsne
from scale_tsne._methods.doublets import kernels, products, samples
from scale_tsne._run.shell.app import main
from scale_tsne._steps.optional import doublets as step

COLUMNS = ["doublet_score", "predicted_doublet"]


def with_pairs(counts, kept=1.0, seed=0):
    """8% of the droplets are sums of two cells, which keep this share of their molecules."""
    rng = np.random.default_rng(seed)
    counts = sp.csr_matrix(counts, dtype=np.float32)
    n_pairs = int(0.075 * counts.shape[0])
    firsts, seconds, singles = np.split(rng.permutation(counts.shape[0]), [n_pairs, 2 * n_pairs])
    pairs = counts[firsts] + counts[seconds]
    pairs.data = rng.binomial(pairs.data.astype(int), kept).astype(np.float32)
    adata = ad.AnnData(sp.vstack([counts[singles], pairs], format="csr"))
    adata.obs["truth"] = np.arange(adata.n_obs) >= len(singles)
    return adata[rng.permutation(adata.n_obs)].copy()


def typed_cells(n_cells, seed=0, n_genes=600):
    rng = np.random.default_rng(seed)
    types = np.random.default_rng(0).lognormal(-0.5, 1, (6, n_genes))
    depths = rng.lognormal(0, 0.3, (n_cells, 1))
    return rng.poisson(depths * types[rng.integers(len(types), size=n_cells)])


@pytest.fixture
def study():
    parts = {name: with_pairs(typed_cells(n, n)) for name, n in {"a": 500, "<b>": 300}.items()}
    return ad.concat(parts, label="sample", index_unique="-")


def scored(adata, **options):
    adata = adata.copy()
    scale_tsne.pp.doublets(adata, **options)
    return adata.obs


def precision(obs):
    return average_precision_score(obs["truth"], obs["doublet_score"])


def embed(words, status=0):
    with pytest.raises(SystemExit) as end:
        main(words.split())
    assert end.value.code == status


@pytest.mark.parametrize("kept", [1.0, 0.5])
def test_pairs_are_called_whatever_their_depth(kept):
    obs = scored(with_pairs(typed_cells(1500), kept))
    assert obs["predicted_doublet"].dtype == bool and obs["doublet_score"].between(0, 1).all()
    assert precision(obs) > 0.75
    assert obs["predicted_doublet"][obs["truth"]].mean() > 0.6
    assert obs["predicted_doublet"][~obs["truth"]].mean() < 0.01


@pytest.mark.parametrize("kind", ["types", "noise", "copies", "few genes"])
def test_single_cells_get_few_calls(kind):
    rng = np.random.default_rng(0)
    counts = {
        "types": typed_cells(1000),
        "noise": rng.poisson(rng.lognormal(0, 0.4, (1000, 1)) * rng.lognormal(0, 1, 600)),
        "copies": np.tile(typed_cells(1), (200, 1)),
        "few genes": typed_cells(500, n_genes=40),
    }[kind]
    obs = scored(ad.AnnData(counts), values="counts")
    assert obs["doublet_score"].between(0, 1).all()
    assert obs["predicted_doublet"].mean() <= 0.02


def test_real_doublets_rank_higher_than_by_scrublet(shared_data):
    hashed = ad.read_h5ad(shared_data / "hashed_cell_lines.h5ad")
    hashed.obs["truth"] = hashed.obs["label"] == "Doublet"
    assert precision(scored(hashed)) > 0.34  # Scrublet has 0.32


def test_a_real_continuum_gets_few_calls(shared_data):
    assert scored(ad.read_h5ad(shared_data / "paul15.h5ad"))["predicted_doublet"].mean() < 0.02


def test_a_sample_depends_on_nothing_else(study, tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "MOST_FITTED", 350)  # one sample is then larger
    together = scored(study, n_jobs=1)[COLUMNS]
    assert precision(study.obs.join(together)) > 0.7
    alone = scored(study[study.obs["sample"] == "<b>"])[COLUMNS]
    pd.testing.assert_frame_equal(alone, together.loc[alone.index], check_exact=True)

    monkeypatch.setattr("scale_tsne._engine.matrix.blocks._USUAL_HEIGHTS", (64, 64))
    monkeypatch.setattr(samples, "_LEAST_IN_A_PART", 150)
    ranks = study.obs.groupby("sample", observed=True).cumcount().to_numpy()
    mixed = study[np.argsort(ranks, kind="stable")].copy()
    mixed.obs = mixed.obs.rename(columns={"sample": "lane"})
    scale_tsne.write(tmp_path / "mixed.h5ad", mixed)
    on_disk = ad.read_h5ad(tmp_path / "mixed.h5ad", backed="r")
    scale_tsne.pp.doublets(on_disk, batch_key="lane", n_jobs=3)
    pd.testing.assert_frame_equal(
        on_disk.obs.loc[together.index, COLUMNS], together, check_exact=True, check_index_type=False
    )


def test_spilled_counts_give_the_same_scores(study, disk, monkeypatch):
    expected = scored(study)
    monkeypatch.setattr(samples, "_BYTES_A_CELL", 2_000_000)
    spilled = []
    find = step.find_doublets

    def watched(*arguments):
        spilled.append(arguments[-1].run.spill is not None)
        return find(*arguments)

    monkeypatch.setattr(step, "find_doublets", watched)
    pd.testing.assert_frame_equal(scored(study, memory="1GB", scratch=disk), expected)
    assert spilled == [True]


@pytest.mark.slow
def test_workers_give_the_same_bits(study, worker_client, monkeypatch):
    monkeypatch.setattr(samples, "MOST_FITTED", 350)
    on_workers = scored(study, client=worker_client)
    pd.testing.assert_frame_equal(on_workers, scored(study), check_exact=True)


def test_the_rate_follows_the_size_unless_it_is_given():
    def rate_and_calls(adata, **options):
        scale_tsne.pp.doublets(adata, **options)
        return adata.uns["tsne_doublets"]["samples"].loc["all", ["rate", "called"]]

    rate, _ = rate_and_calls(ad.AnnData(typed_cells(2000)))
    assert rate == pytest.approx(0.016)
    crowded = with_pairs(typed_cells(1000))
    seen, n_called = rate_and_calls(crowded)
    given, n_fewer = rate_and_calls(crowded, expected_rate=0.001)
    assert 0.03 < seen <= 0.08 and given == 0.001 and n_fewer < n_called


def test_empty_cells_and_tiny_samples_score_zero_and_change_nothing(study, caplog):
    extra = ad.AnnData(sp.csr_matrix(np.vstack([np.zeros((5, 600)), typed_cells(20)])))
    extra.obs["sample"] = ["a"] * 5 + ["tiny"] * 20
    with caplog.at_level(logging.INFO, "scale_tsne"):
        obs = scored(ad.concat([extra, study]))
    assert not obs[COLUMNS][:25].to_numpy().any()
    np.testing.assert_array_equal(obs["doublet_score"][25:], scored(study)["doublet_score"])
    assert "5 cells have under 10 counts" in caplog.text and "In 1 of 3 samples" in caplog.text
    assert "tiny: 0 doublets in 20" in caplog.text


def test_antibodies_do_not_count(study):
    tags = np.random.default_rng(0).poisson(500, (study.n_obs, 3))
    both = ad.AnnData(sp.hstack([study.X, tags], format="csr"), study.obs)
    both.var["feature_types"] = ["Gene Expression"] * study.n_vars + ["Antibody Capture"] * 3
    pd.testing.assert_frame_equal(scored(both), scored(study))


def test_the_counts_are_found_or_missed(study):
    expected = scored(study)
    study.layers["counts"] = study.X.copy()
    study.X = sp.csr_matrix(study.X.multiply(1e4 / study.X.sum(axis=1)))
    pd.testing.assert_frame_equal(scored(study), expected)
    del study.layers["counts"]
    with pytest.raises(ValueError, match="simulated from raw counts"):
        scored(study)
    study.X = study.X.log1p()
    with pytest.raises(ValueError, match="raw counts are needed"):
        scored(study)


@pytest.mark.parametrize("value", [-1, np.nan])
def test_a_late_value_that_is_no_count_is_refused(study, value):
    study.X.data[-1] = value
    with pytest.raises(ValueError, match=r"counts are needed|has NaN at row"):
        scored(study)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"batch_key": "lane"}, "no column 'lane'"), ({"expected_rate": 8}, "expected_rate")],
)
def test_bad_options_are_refused(study, options, message):
    with pytest.raises(ValueError, match=message):
        scored(study, **options)


def test_an_object_without_cells_is_refused(study):
    with pytest.raises(ValueError, match="no cells"):
        scored(study[:0])


def test_the_shell_a_workflow_and_python_mark_the_same_cells(study, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scale_tsne.write("in.h5ad", study)
    embed("embed in.h5ad --counts --min-counts 450 --doublets --max-iter 1 -o out.csv")
    Path("flow.yaml").write_text(
        "version: 1\ninput: in.h5ad\ncounts: {min_counts: 450}\ndoublets: true\n"
        "tsne: {max_iter: 1}\noutput: {path: small.h5ad, small: true}"
    )
    embed("run flow.yaml")
    passing = scored(study[np.ravel(study.X.sum(axis=1) >= 450)])
    assert 0 < passing["predicted_doublet"].sum() < len(passing) < study.n_obs
    for obs in (pd.read_csv("out.csv"), ad.read_h5ad("small.h5ad").obs):
        assert obs["predicted_doublet"].tolist() == passing["predicted_doublet"].tolist()
        np.testing.assert_allclose(obs["doublet_score"], passing["doublet_score"], 1e-6)
    of_a = passing["predicted_doublet"][passing["sample"] == "a"]
    assert f"a: {of_a.sum()} doublets in {len(of_a)}" in capsys.readouterr().out


def test_dropped_doublets_are_in_no_pcs_and_are_reported(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scale_tsne.write("in.h5ad", study)
    options = "--counts --min-counts 450 --doublets-drop --max-iter 1"
    embed(f"embed in.h5ad {options} -o out.h5ad --report report.html")
    passing = study[np.ravel(study.X.sum(axis=1) >= 450)].copy()
    n_passing = passing.n_obs
    scale_tsne.pp.doublets(passing, drop=True)
    scale_tsne.pp.pca_from_counts(passing)
    saved = ad.read_h5ad("out.h5ad")
    assert saved.obs_names.tolist() == passing.obs_names.tolist() and saved.n_obs < n_passing
    np.testing.assert_array_equal(saved.obsm["X_pca"], passing.obsm["X_pca"])
    page = Path("report.html").read_text()
    assert f"Filtering removed {study.n_obs - n_passing} of {study.n_obs} cells" in page
    assert f"{n_passing - saved.n_obs} of {n_passing} cells scored over 0.25" in page
    assert "were removed as doublets" in page
    assert "Dropped as doublets" in page and "<b>" not in page.split("<h2>Warnings")[0]
    assert "Scrublet: computational" in page

    embed(f"embed in.h5ad {options} --in-place", status=2)
    embed("embed in.h5ad --doublets-drop -o other.h5ad", status=2)


def test_the_report_tells_of_doublets_after_later_filters(study, tmp_path):
    scale_tsne.pp.doublets(study)
    scale_tsne.pp.pca_from_counts(study, min_counts=450)
    scale_tsne.tl.tsne(study, max_iter=1)
    scale_tsne.tl.report(study, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "as doublets, but not removed" in page and "Coloured by predicted_doublet" in page


def test_products_are_those_of_numpy():
    rng = np.random.default_rng(0)
    left = rng.random((301, 48), np.float32)
    right, beside = rng.random((48, 16), np.float32), rng.random((301, 32), np.float32)
    np.testing.assert_allclose(products.times(left, right), left @ right, 1e-5)
    np.testing.assert_allclose(products.times(left[:3], right), left[:3] @ right, 1e-5)
    np.testing.assert_allclose(products.transposed_times(left, beside), left.T @ beside, 1e-5)


def test_halving_is_binomial():
    rng = np.random.default_rng(0)
    counts = np.tile(np.uint16([0, 1, 8, 1001]), (4000, 1))
    words = rng.integers(2**32, size=4004, dtype=np.uint32)
    kernels.halve(counts, words, np.arange(4000))
    np.testing.assert_allclose(counts.mean(axis=0), [0, 0.5, 4, 500.5], 0.05)
    np.testing.assert_allclose(counts.var(axis=0)[:3], [0, 0.25, 2], 0.1)


def test_empty_droplets_are_not_taken_for_cells(shared_data):
    adata = ad.read_h5ad(shared_data / "unfiltered_brain.h5ad")
    is_cell = np.ravel(adata.X.sum(axis=1)) > 1000
    obs = scored(adata)
    assert np.count_nonzero(obs["doublet_score"]) < 2 * is_cell.sum()
    assert obs["predicted_doublet"][is_cell].mean() < 0.05
