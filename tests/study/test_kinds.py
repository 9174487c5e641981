"""What a matrix holds: by the user's word, our records, the format, and all of its values."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from layouts import LAYOUTS, stored
from sklearn.datasets import load_digits, load_wine
from workflow_tools import command

import scale_tsne
from scale_tsne import pl, pp, tl
from scale_tsne._display.pictures.color_names import GeneSource, find_column
from scale_tsne._display.pictures.expression import read_genes
from scale_tsne._engine.matrix.containers import unwrap
from scale_tsne._engine.matrix.facts import facts_of
from scale_tsne._errors import InputError
from scale_tsne._study.features.matrix import feature_matrix
from scale_tsne._study.study import Study

RNG = np.random.default_rng(0)
SIMULATED = scale_tsne.datasets.simulated_counts(600, 300, n_batches=2)
COUNTS = SIMULATED.X.toarray()
SHARES = COUNTS / COUNTS.sum(axis=1, keepdims=True)
LOGS = np.log1p(1e4 * SHARES)
SCALED = (LOGS - LOGS.mean(axis=0)) / LOGS.std(axis=0)
CORRECTED = 5 * COUNTS * RNG.uniform(0.8, 1, COUNTS.shape)  # less the ambient ones
FAINT = CORRECTED * 20 / CORRECTED.max()
PER_LENGTH = COUNTS / RNG.uniform(0.5, 6, 300)
TPM = 1e6 * PER_LENGTH / PER_LENGTH.sum(axis=1, keepdims=True)
READS = RNG.poisson(3, (600, 200)) + 1
QUICK = {"max_iter": 10}


def among_counts(values, rows=slice(220, 280)):
    """These rows are neither the first, nor in the middle, nor the last."""
    mixed = COUNTS.copy()
    mixed[rows] = values[rows]
    return mixed


KINDS = {
    "raw": ("counts", COUNTS),
    "thin": ("counts", RNG.binomial(COUNTS.astype(int), 0.1)),
    "shared reads": ("counts", COUNTS + 0.5 * (COUNTS > 0) * (RNG.random(COUNTS.shape) < 0.2)),
    "back from logs": ("counts", np.expm1(np.log1p(COUNTS.astype("f4")))),
    "corrected": ("unsure", CORRECTED),
    "CPM": ("normalised", 1e6 * SHARES),
    "TPM": ("normalised", TPM),
    "logs": ("log", LOGS),
    "logs of some genes": ("log", LOGS[:, :100]),
    "rounded logs of some genes": ("log", LOGS[:, :100].round(3)),
    "logs, not normalised": ("log", np.log1p(COUNTS)),
    "scran's": ("log2", np.log2(1 + COUNTS / RNG.uniform(0.5, 2, (600, 1)))),
    "log2, not normalised": ("log2", np.log2(1 + COUNTS)),
    "log10": ("log10", LOGS / np.log(10)),
    "rounded logs of TPM": ("log2", np.log2(1 + TPM).round(3)),
    "some of those": ("other", np.log2(1 + TPM).round(3)[:, :200]),
    "square roots": ("other", np.sqrt(RNG.binomial(COUNTS.astype(int), 0.5))),
    "scaled": ("scaled", SCALED),
    "pixels": ("levels", load_digits().data),
    "present or not": ("levels", COUNTS > 0),
    "channel values": ("levels", RNG.integers(100, 900, (600, 12))),
    "measurements": ("amounts", load_wine().data),
    "methylation": ("other", RNG.binomial(READS, RNG.beta(0.5, 0.5, 200)) / READS),
    "shares": ("other", SHARES),
    "noise": ("other", RNG.random((200, 80))),
    "some logged": ("mixed", among_counts(LOGS)),
    "one cell logged": ("mixed", among_counts(LOGS, slice(431, 432))),
    "some of unknown logs": ("mixed", among_counts(np.log1p(CORRECTED))),
    "some scaled": ("mixed", among_counts(SCALED)),
}


def cells(values, **slots):
    obs = SIMULATED.obs if len(values) == 600 else None
    return ad.AnnData(np.asarray(values, np.float32), obs=obs, **slots)


def kind_of(adata, layer=None):
    return feature_matrix(Study(adata), layer).kind


@pytest.mark.parametrize("layout", LAYOUTS)
def test_facts_are_those_of_brute_force(layout, tmp_path, monkeypatch):
    monkeypatch.setattr("scale_tsne._engine.matrix.scanning._ENTRIES_IN_CACHE", 999)
    values = among_counts(SCALED).astype(np.float32)
    values[[0, 7, 599]] = 0
    is_wanted = np.arange(300) % 7 > 0
    facts = facts_of(unwrap(stored(cells(values), layout, tmp_path).X), is_wanted)
    wanted = pd.DataFrame(values[:, is_wanted]).replace(0, np.nan)
    np.testing.assert_array_equal(facts.n_values, wanted.count(axis=1))
    np.testing.assert_array_equal(facts.least, wanted.min(axis=1))
    np.testing.assert_array_equal(facts.largest, wanted.max(axis=1))
    np.testing.assert_allclose(facts.totals, wanted.astype(float).sum(axis=1), atol=1e-9)
    fractions = (wanted - wanted.round()).abs() > 4e-6 * wanted.abs()
    np.testing.assert_array_equal(facts.n_fractions, fractions.sum(axis=1))


@pytest.mark.parametrize("name", KINDS)
def test_the_kind_is_the_same_in_any_layout_order_and_size(name, tmp_path):
    kind, values = KINDS[name]
    for layout in ("dense", "csr", "csc h5ad"):
        assert kind_of(stored(ad.AnnData(values.astype("f4")), layout, tmp_path)) == kind
    shuffled = np.random.default_rng(1).permutation(np.tile(values, (3, 1)))
    assert kind_of(cells(shuffled)) == kind


@pytest.mark.parametrize(
    ("first", "second"),
    [(COUNTS, 1e4 * SHARES), (TPM, np.log2(1 + TPM)), (LOGS, LOGS / np.log(2)), (LOGS, SCALED)],
)
def test_samples_that_were_prepared_differently_are_named(first, second):
    is_second = (np.arange(600) % 5 == 3)[:, None]
    adata = cells(np.where(is_second, second, first))
    adata.obs["sample"] = np.where(is_second[:, 0], "odd one", "usual")
    for call in (pp.pca_from_counts, tl.tsne, lambda adata: tl.markers(adata, "batch")):
        with pytest.raises(InputError, match=r"different kinds .* in 'odd one'"):
            call(adata)
    assert not adata.uns


def test_records_come_before_the_values_until_those_change():
    faint = cells(FAINT)
    with pytest.raises(InputError, match="values='counts'"):
        pp.pca_from_counts(faint, 5)
    pp.pca_from_counts(faint, 5, values="counts")
    assert faint.uns["tsne_counts"]["values"]["largest"] == pytest.approx(20)
    for part in (faint[::2].copy(), faint[::-1].copy(), faint[:, 10:].copy()):
        assert kind_of(part) == "counts"
        sc.pp.log1p(part)
        assert kind_of(part) == "log"
    faint.X = np.log1p(faint.X)
    assert kind_of(faint) == "other"
    faint.uns["log1p"] = {"base": 2}
    assert kind_of(faint) == "log2"
    faint.X = COUNTS
    assert kind_of(faint) == "counts"
    faint.uns["arcsinh"] = {"cofactor": np.ones(300)}
    assert kind_of(faint) == "intensities"


def test_one_word_settles_it_from_python_the_shell_and_a_workflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells(CORRECTED).write_h5ad("in.h5ad")
    for call in (tl.tsne, pp.neighbors, tl.leiden, lambda adata: tl.markers(adata, "batch")):
        with pytest.raises(InputError, match=r"values='counts'.*values='other'"):
            call(scale_tsne.read("in.h5ad"))

    pp.pca_from_counts(truth := cells(CORRECTED))
    tl.tsne(truth, **QUICK)
    tl.markers(truth, "batch")
    tl.tsne(told := cells(CORRECTED), values="counts", **QUICK)
    tl.leiden(clustered := cells(CORRECTED), values="counts")
    np.testing.assert_array_equal(clustered.obsm["X_pca"], truth.obsm["X_pca"])
    tl.tsne(read := scale_tsne.read("in.h5ad", values="counts"), **QUICK)
    command("embed", "in.h5ad", "-o", "shell.h5ad", "--values", "counts", "--max-iter", "10")
    (tmp_path / "w.yaml").write_text(
        "version: 1\ninput: {path: in.h5ad, values: counts}\ntsne: {max_iter: 10}\noutput: w.h5ad\n"
    )
    command("run", "w.yaml")
    for other in (told, read, ad.read_h5ad("shell.h5ad"), ad.read_h5ad("w.h5ad")):
        np.testing.assert_array_equal(other.obsm["X_tsne"], truth.obsm["X_tsne"])
        tl.markers(other, "batch")
        assert (
            other.uns["rank_genes_groups"]["scores"] == truth.uns["rank_genes_groups"]["scores"]
        ).all()

    command("embed", "in.h5ad", "-o", "other.h5ad", "--values", "other", "--max-iter", "10")
    assert kind_of(as_they_are := scale_tsne.read("other.h5ad")) == "other"
    assert "tsne_counts" not in as_they_are.uns
    command("plot", "other.h5ad", "--color", "7", "--values", "counts", "-o", "a.png")
    command("plot", "other.h5ad", "--color", "7", "-o", "b.png")
    assert (tmp_path / "a.png").read_bytes() != (tmp_path / "b.png").read_bytes()


def test_a_word_that_cannot_be_true_is_refused():
    with pytest.raises(InputError, match="holds no logarithms"):
        tl.markers(cells(SCALED), "batch", values="log")
    with pytest.raises(InputError, match="holds no raw counts"):
        pp.pca_from_counts(cells(SCALED), values="counts")
    with pytest.raises(InputError, match="should be 'counts'"):
        tl.tsne(cells(COUNTS), values="count")


def test_the_first_cells_do_not_decide_how_a_map_is_made():
    pixels = COUNTS.copy()
    pixels[250:, 0] = COUNTS.max()  # most cells reach the ceiling, but none of the first
    for rows in (slice(None), slice(None, None, -1)):
        tl.tsne(adata := cells(pixels[rows]), **QUICK)
        assert "tsne_pca" in adata.uns and "tsne_counts" not in adata.uns
    for values in (among_counts(LOGS), among_counts(LOGS, slice(400))):
        with pytest.raises(InputError, match="different kinds"):
            tl.tsne(cells(values), **QUICK)
        pp.pca_from_counts(beside := cells(values, layers={"umis": COUNTS}), 5)
        assert beside.uns["tsne_counts"]["params"]["layer"] == "umis"


@pytest.mark.parametrize("values", [COUNTS, LOGS])
def test_the_facts_cost_no_pass(values):
    values, reads = np.tile(values, (20, 1)).astype("f4"), []

    def read(block, block_id):
        reads.append(block_id[0])
        return block

    matrix = da.from_array(values, (1000, -1)).map_blocks(read, meta=values[:0])
    adata = ad.AnnData(matrix, {"half": np.arange(len(values)) % 2})
    tl.markers(adata, "half", target_sum=100 if values.max() > 20 else None)
    assert reads.count(11) == 1


@pytest.mark.parametrize("place", ["counts", "umis", "raw"])
@pytest.mark.parametrize("in_x", [None, SCALED])
def test_counts_beside_x_serve_every_step(place, in_x):
    def study(**slots):
        return ad.AnnData(obs=SIMULATED.obs.copy(), var=SIMULATED.var[[]], **slots)

    parts = RNG.multinomial(COUNTS.astype(int), [0.7, 0.25, 0.05]).transpose(2, 0, 1)
    layers = dict(zip(["spliced", "unspliced", "ambiguous"], parts, strict=True))
    plain = study(X=COUNTS)
    if place == "raw":
        adata = study(X=in_x, layers=layers, raw=plain.copy())
    else:
        adata = study(X=in_x, layers=layers | {place: COUNTS})
    query = adata[:100].copy()

    gene = plain.var_names[7]
    for each in (plain, adata):
        tl.markers(each, "batch")
    assert (
        adata.uns["rank_genes_groups"]["scores"] == plain.uns["rank_genes_groups"]["scores"]
    ).all()
    np.testing.assert_array_equal(colour_of(adata, gene), colour_of(plain, gene))
    for each in (plain, adata):
        if in_x is not None:
            pp.pca_from_counts(each)
        tl.tsne(each, **QUICK)
    np.testing.assert_array_equal(adata.obsm["X_tsne"], plain.obsm["X_tsne"])
    tl.project(query, plain)
    np.testing.assert_allclose(query.obsm["X_pca"], plain.obsm["X_pca"][:100], atol=1e-3)
    pl.dotplot(adata, show=False)


def colour_of(adata, gene):
    return read_genes([find_column(adata, gene, GeneSource())], GeneSource())[0][0]


def test_parts_of_the_counts_are_never_taken_and_a_choice_is_named():
    with pytest.raises(InputError, match=r"Name them with `layer`\.$"):
        pp.pca_from_counts(cells(LOGS, layers={"spliced": COUNTS, "ambiguous": COUNTS // 9}))
    with pytest.raises(InputError, match=r"layers\['a'\] and layers\['b'\] hold different"):
        pp.pca_from_counts(cells(LOGS, layers={"a": COUNTS, "b": COUNTS // 2}))
    pp.pca_from_counts(twice := cells(LOGS, layers={"a": COUNTS, "b": COUNTS}), 5)
    np.testing.assert_array_equal(twice.obs["total_counts"], COUNTS.sum(axis=1))


def test_each_files_counts_make_the_study(tmp_path):
    var = SIMULATED.var[[]]
    whole = ad.AnnData(sp.csr_matrix(COUNTS), SIMULATED.obs, var)
    files = [
        whole[:150].copy(),
        ad.AnnData(SCALED[150:300, :60], whole.obs[150:300], var[:60], raw=whole[150:300].copy()),
        ad.AnnData(LOGS[300:450], whole.obs[300:450], var, layers={"counts": COUNTS[300:450]}),
        ad.AnnData(None, whole.obs[450:], var, layers={"UMI": sp.csc_matrix(COUNTS[450:])}),
    ]
    for number, adata in enumerate(files):
        adata.write_h5ad(tmp_path / f"{number}.h5ad")
    study = scale_tsne.read(tmp_path / "*.h5ad", backed=False)
    np.testing.assert_array_equal(study.X.toarray(), COUNTS)


@pytest.mark.parametrize("name", ["scaled", "channel values", "methylation", "some of those"])
def test_where_there_is_no_ratio_the_table_has_means(name, tmp_path):
    values = KINDS[name][1]
    tl.markers(adata := cells(values), "batch", save=tmp_path / "m.csv")
    table = pd.read_csv(tmp_path / "m.csv", dtype={"cluster": str})
    assert not table.filter(regex="share|fold").size
    first = table.iloc[0]
    is_inside = adata.obs["batch"].astype(str) == first["cluster"]
    inside, outside = (values[side, first["gene"]].mean() for side in (is_inside, ~is_inside))
    found = first[["mean_inside", "mean_outside", "mean_difference"]].astype(float)
    np.testing.assert_allclose(found, [inside, outside, inside - outside], rtol=1e-3)


def test_fold_changes_follow_the_kind():
    def folds(matrix, **options):
        tl.markers(adata := cells(matrix), "batch", **options)
        table = sc.get.rank_genes_groups_df(adata, adata.obs["batch"].cat.categories[0])
        return table.set_index("names")["logfoldchanges"][adata.var_names].to_numpy()

    some = np.log1p(TPM)[:, :200]
    np.testing.assert_allclose(
        folds(some / np.log(2), values="log2"), folds(some, values="log"), atol=1e-4
    )
    is_first = SIMULATED.obs["batch"].cat.codes == 0
    for counts in (COUNTS.clip(max=29), COUNTS):
        means = [counts[side].mean(axis=0) + 1e-9 for side in (is_first, ~is_first)]
        np.testing.assert_allclose(
            folds(counts, normalize=False), np.log2(means[0] / means[1]), atol=1e-3
        )


def test_a_cytometers_table_is_never_counts_and_says_so_after_saving(tmp_path):
    names = ["FSC-A", "SSC-A", *(f"Comp-V{450 + 50 * at}-A :: CD{at}" for at in range(6))]
    for tube in "ab":
        table = pd.DataFrame(COUNTS[:, :8].astype(int), columns=names)
        table.to_csv(tmp_path / f"{tube}.csv", index=False)
    for paths in (tmp_path / "a.csv", tmp_path / "*.csv"):
        scale_tsne.write(tmp_path / "tube.h5ad", scale_tsne.read(paths))
        assert kind_of(ad.read_h5ad(tmp_path / "tube.h5ad")[::2, :4]) == "intensities"


def test_spike_ins_are_no_markers_of_logarithms_either():
    var = pd.DataFrame(index=[*map(str, range(298)), "ERCC-00002", "ERCC-00003"])
    for method in ("t-test", "wilcoxon"):
        tl.markers(adata := cells(LOGS, var=var), "batch", method=method)
        tl.markers(without := cells(LOGS[:, :298]), "batch", method=method)
        for key in ("names", "scores"):
            assert (
                adata.uns["rank_genes_groups"][key] == without.uns["rank_genes_groups"][key]
            ).all()


def test_a_marker_that_was_left_out_of_the_map_is_compared_and_drawn(tmp_path):
    values = RNG.lognormal(3, 1, (600, 4)) * np.where(np.arange(600) < 300, 9, 1)[:, None] ** [
        0,
        0,
        0,
        1,
    ]
    table = pd.DataFrame(values, columns=["142Nd_CD3", "145Nd_CD4", "147Sm_CD20", "172Yb_pS6"])
    table.assign(state=np.repeat(["on", "off"], 300)).to_csv(tmp_path / "t.csv", index=False)
    whole = scale_tsne.read(tmp_path / "t.csv", cofactor=5)
    lineage = scale_tsne.read(tmp_path / "t.csv", cofactor=5, columns="*CD*")
    assert lineage.n_vars == 3
    for method in ("t-test", "wilcoxon"):
        tl.markers(whole, "state", method=method, save=tmp_path / "whole.csv")
        tl.markers(lineage, "state", method=method, save=tmp_path / "lineage.csv")
        assert (tmp_path / "whole.csv").read_text() == (tmp_path / "lineage.csv").read_text()
    axes = pl.dotplot(lineage, n_genes=1, show=False)
    assert "172Yb_pS6" in [label.get_text() for label in axes.get_xticklabels()]


@pytest.mark.parametrize("layout", ["csr h5ad", "csc h5ad", "csr zarr"])
def test_scanpy_normalises_what_was_read(layout, tmp_path):
    adata = stored(cells(COUNTS), layout, tmp_path).to_memory()
    assert isinstance(adata.X, sp.csr_matrix)
    sc.pp.normalize_total(adata, target_sum=1)
    np.testing.assert_allclose(adata.X.toarray(), SHARES, rtol=1e-5)


def test_the_fold_changes_of_scanpys_own_example_are_scanpys(shared_data):
    adata = ad.read_h5ad(shared_data / "formats" / "pbmc68k_reduced_rewritten.h5ad")
    tl.markers(adata, "bulk_labels", key_added="ours")
    sc.tl.rank_genes_groups(adata, "bulk_labels", method="t-test")
    ours, theirs = (
        sc.get.rank_genes_groups_df(adata, "CD19+ B", key=key).set_index("names").sort_index()
        for key in ("ours", "rank_genes_groups")
    )
    np.testing.assert_allclose(ours["logfoldchanges"], theirs["logfoldchanges"], atol=1e-3)


def test_counts_that_were_normalised_since_have_new_totals():
    pp.pca_from_counts(adata := cells(COUNTS), 5, target_sum=100)
    fewer = adata[:, 100:].copy()
    sc.pp.normalize_total(fewer, target_sum=100)
    np.testing.assert_allclose(colour_of(fewer, "107"), np.log1p(fewer.X[:, 7]), rtol=1e-5)


def test_the_whole_matrix_is_judged_also_after_an_earlier_one_was_hashed():
    pp.neighbors(adata := cells(LOGS), use_rep="X")
    adata.X = among_counts(LOGS, slice(400)).astype(np.float32)
    with pytest.raises(InputError, match="different kinds"):
        tl.tsne(adata, **QUICK)
