"""Random orders of our steps and of ordinary work in scanpy never give an untrue result."""

import re

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from step_tools import contents

import scale_tsne
from scale_tsne import pl, pp, tl
from scale_tsne._errors import InputError
from scale_tsne._steps.map_records import map_record
from scale_tsne._steps.report import write
from scale_tsne._steps.report.findings import Findings
from scale_tsne._steps.report.methods import methods_paragraph
from scale_tsne._study.representation import recorded_matrix
from scale_tsne._study.study import Study

pytestmark = pytest.mark.filterwarnings("ignore")

QUICK = {"max_iter": 10, "perplexity": 5}


class Analyst:
    """Works at random, and keeps an account of what each result was made from, by obs["cell"]."""

    def __init__(self, seed, folder):
        self.rng = np.random.default_rng(seed)
        self.folder = folder
        self.adata = scale_tsne.datasets.simulated_counts(300, 120, n_batches=2)
        self.adata.obs["day"] = pd.Categorical(np.arange(300) % 3)
        self.adata.obs["cell"] = np.arange(300)
        self.progress = False
        self.maps = {}  # the values, the number of genes, and whether they were corrected
        self.markers = None  # each group's ranked genes, by its cells
        self.n_genes = 100
        pp.pca_from_counts(self.adata, 6, n_top_genes=100)
        self.clusters()
        self.find_markers()

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def correct(self):
        return self.pick(None, None, False, "batch", "day")

    def interrupt(self, event):
        if self.rng.random() < 0.2:
            raise KeyboardInterrupt

    def groups(self):
        cells = self.adata.obs.groupby("leiden", observed=True)["cell"]
        return {label: frozenset(members) for label, members in cells}

    # Our steps.

    def pcs(self):
        n_genes = int(self.rng.integers(30, 60))
        how = {"n_top_genes": n_genes, "correct": self.correct(), "progress": self.progress}
        pp.pca_from_counts(self.adata, 6, min_genes=self.pick(None, 25, 30), **how)
        self.n_genes = n_genes

    def map(self, key=None):
        key = key or self.pick("a", "b")
        adata = self.adata
        tl.tsne(adata, key_added=key, correct=self.correct(), progress=self.progress, **QUICK)
        use_rep = adata.uns[key]["params"]["use_rep"]
        values = pd.DataFrame(adata.obsm[use_rep].copy(), adata.obs["cell"])
        self.maps[key] = values, self.n_genes, "harmony" in use_rep

    def graph(self):
        pp.neighbors(self.adata, correct=self.correct(), progress=self.progress)

    def clusters(self):
        """They are those of a whole graph of the present matrix."""
        adata, resolution = self.adata, self.pick(0.3, 1)
        tl.leiden(adata, resolution, progress=self.progress)
        key = adata.uns["leiden"]["of_graph"]["key"]
        use_rep = adata.uns["leiden"]["made_from"]["key"]
        assert "earlier" not in use_rep
        fresh = ad.AnnData(obsm={"values": adata.obsm[use_rep]})
        pp.neighbors(fresh, use_rep="values")
        assert abs(fresh.obsp["connectivities"] - adata.obsp[key]).max() < 0.02

    def find_markers(self):
        if self.adata.obs["leiden"].nunique() < 2:  # as on PCs of noise
            tl.leiden(self.adata, 2)
        tl.markers(self.adata, "leiden", progress=self.progress)
        entry = self.adata.uns["rank_genes_groups"]
        ranked = pd.DataFrame(entry["specific"].T, columns=entry["names"].dtype.names)
        groups = self.groups()
        self.markers = {cells: ranked.get(label) for label, cells in groups.items()}

    def refused(self):
        before = contents(self.adata)
        with pytest.raises(InputError, match="no known start"):
            tl.tsne(self.adata, correct="day", init="typo")
        assert contents(self.adata) == before

    # Work in scanpy.

    def subset(self):
        self.adata = self.adata[np.sort(self.rng.permutation(self.adata.n_obs)[10:])].copy()

    def shuffle(self):
        self.adata = self.adata[self.rng.permutation(self.adata.n_obs)].copy()

    def rename(self):
        labels = self.adata.obs["leiden"].cat.categories
        names = [str(number) for number in self.rng.permutation(len(labels))]
        if self.rng.random() < 0.5:
            self.adata.obs["leiden"] = self.adata.obs["leiden"].cat.rename_categories(names)
        else:  # this one also renames the markers' fields
            self.adata.rename_categories("leiden", names)

    def merge(self):
        labels = self.adata.obs["leiden"].astype(str)
        if labels.nunique() > 2:
            self.adata.obs["leiden"] = pd.Categorical(labels.replace(*labels.unique()[:2]))

    def concatenate(self):
        parts = [self.adata[first::2].copy() for first in range(2)]
        self.adata = ad.concat(
            parts,
            pairwise=self.pick(True, False),
            uns_merge=self.pick("same", "first"),
            merge="same",
        )

    def drop_genes(self):
        self.adata = self.adata[:, np.sort(self.rng.permutation(self.adata.n_vars)[3:])].copy()

    def filter_genes(self):
        sc.pp.filter_genes(self.adata, min_cells=5)

    def pcs_by_hand(self):
        self.adata.obsm["X_pca"] = self.rng.normal(size=(self.adata.n_obs, 6)).astype(np.float32)
        self.n_genes = None

    def save_and_read(self):
        scale_tsne.write(self.folder / "study.h5ad", self.adata)
        self.adata = ad.read_h5ad(self.folder / "study.h5ad")

    def work(self):
        ours = (self.pcs, self.map, self.map, self.graph, self.clusters, self.find_markers)
        in_scanpy = (self.subset, self.shuffle, self.rename, self.merge, self.concatenate)
        others = (self.drop_genes, self.filter_genes, self.pcs_by_hand, self.save_and_read)
        action = self.pick(*ours, *in_scanpy, *others, self.refused)
        self.progress = self.interrupt if self.rng.random() < 0.25 else False
        before = contents(self.adata)
        try:
            action()
        except KeyboardInterrupt:
            assert contents(self.adata) == before
        self.progress = False

    # What must hold.

    def check_maps(self):
        adata = self.adata
        for key, (values, n_genes, is_corrected) in self.maps.items():
            values = values.loc[adata.obs["cell"]].to_numpy()
            record = map_record(Study(adata), key)
            told = methods_paragraph(Study(adata), [Findings(key, record)])
            genes_told = re.findall(r"the (\d+) most variable", told)
            assert genes_told == ([str(n_genes)] if n_genes else [])
            assert ("Harmony" in told) == is_corrected
            try:
                found = recorded_matrix(Study(adata), record).matrix
            except InputError:
                assert not any(np.array_equal(values, each) for each in adata.obsm.values())
            else:
                np.testing.assert_array_equal(found, values)

    def true_markers(self):
        """By today's labels, if the groups are still the same."""
        groups = self.groups()
        if set(groups.values()) != self.markers.keys():
            return None
        ranked = {label: self.markers[cells] for label, cells in groups.items()}
        return {label: genes for label, genes in ranked.items() if genes is not None}

    def check_report(self):
        if not self.maps:
            self.map("a")
        page = self.folder / "report.html"
        tl.report(self.adata, page, key=list(self.maps), progress=False)
        text = page.read_text(encoding="utf-8")
        row = r"<tr>\s*<td>(\d+)</td>\s*<td[^>]*>\d+</td>\s*<td>[\d.]+%</td>\s*<td>([^<,]*)"
        shown = {label: gene for label, gene in re.findall(row, text) if gene != "not tested"}
        truth = self.true_markers()
        assert shown == {label: genes[0] for label, genes in (truth or {}).items()}
        assert ("tl.markers" in text) == (truth is None)

    def check_dotplot(self, drawn):
        if self.true_markers() is None:
            with pytest.raises(InputError, match=r"Run `tl\.markers` again"):
                pl.dotplot(self.adata, show=False)
            self.find_markers()  # the remedy that it names must do
        pl.dotplot(self.adata, n_genes=1, show=False)
        genes_left = set(self.adata.var_names)
        best = {
            label: [next(gene for gene in genes if gene in genes_left)]
            for label, genes in self.true_markers().items()
        }
        assert drawn[-1] == best


def work_at_random(seed, folder, monkeypatch):
    from scale_tsne.pl import _dotplot

    drawn, draw = [], _dotplot.draw_dots

    def draw_dots(adata, sets, *others):
        drawn.append(sets)
        return draw(adata, sets, *others)

    monkeypatch.setattr(_dotplot, "draw_dots", draw_dots)
    monkeypatch.setattr(write, "picture_png", lambda *_: b"")  # pl.tsne draws below
    analyst = Analyst(seed, folder)
    for turn in range(1, 25):
        analyst.work()
        analyst.check_maps()
        if turn % 6 == 0:
            analyst.check_report()
            analyst.check_dotplot(drawn)
    colors = ["leiden", analyst.adata.var_names[0]]
    pl.tsne(analyst.adata, colors, key=next(iter(analyst.maps)), show=False)
    plt.close("all")


@pytest.mark.long
@pytest.mark.parametrize("seed", range(2))
def test_no_order_of_work_gives_an_untrue_result(seed, tmp_path, monkeypatch):
    work_at_random(seed, tmp_path, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 24))
def test_nor_do_more_orders(seed, tmp_path, monkeypatch):
    work_at_random(seed, tmp_path, monkeypatch)
