"""pl.explore from Python. The browser's side is in picture/test_page.py and progress/test_jupyterlab.py."""

import base64
import gzip
import json
import re
import sys

import anndata as ad
import numpy as np
import pytest
from viewer_driver import LABELS, square_of_cells

from scale_tsne import pl
from scale_tsne._errors import InputError
from scale_tsne._files.lazy import open_lazily, read_cell_names
from scale_tsne._picture.saving import check_picture, save_picture


def contents(path):
    """The names of the cells in a page, and each colouring's label for each of them."""
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text(), re.S)[1])
    names, found = json.loads(gzip.decompress(base64.b64decode(data["names"]))), {}
    for each in data["colorings"]:
        packed = each["codes"]
        codes = np.frombuffer(gzip.decompress(base64.b64decode(packed["bytes"])), packed["type"][:-5].lower())
        found[each["title"]] = [each["labels"][code] for code in codes] if each["labels"] else None
    return names, found


def test_a_page_holds_only_the_named_columns_and_says_that_it_is_a_sample(tmp_path):
    adata = square_of_cells()
    adata.obsm["X_tsne"][10:20] = np.nan
    adata.obs["score"] = [np.nan, *np.linspace(0, 1.5, adata.n_obs - 1)]
    explorer = pl.explore(adata, ["kind", "score"], max_cells=500)
    explorer.color = "donor"
    explorer.save(page := tmp_path / "map.html")
    names, found = contents(page)
    assert len(names) == 500 and "cell10" not in names and list(found) == ["kind", "score"]
    assert found["kind"] == adata.obs["kind"][names].tolist() and set(found["kind"]) == set(LABELS)
    scores = [float(label.replace("NA", "nan")) for label in found["score"]]
    np.testing.assert_allclose(scores, adata.obs["score"][names], atol=0.0005)
    assert "A sample of 500 of 2,990 cells" in page.read_text() and "private one" not in page.read_text()


@pytest.mark.parametrize("colors", [[], ["UPPER"]])
def test_a_page_of_a_file_that_stays_on_disk(tmp_path, colors):
    (adata := square_of_cells(50)).write_h5ad(path := tmp_path / "a.h5ad")
    lazy = open_lazily(path, [])
    save_picture(tmp_path / "a.html", lazy, ["X_tsne"], colors, names=lambda rows: read_cell_names(path, rows))
    pl.explore(ad.experimental.read_lazy(path), colors).save(tmp_path / "b.html")
    for names, found in map(contents, [tmp_path / "a.html", tmp_path / "b.html"]):
        assert sorted(names) == sorted(adata.obs_names)
        assert found == ({"UPPER": list(map(str, adata[names].X[:, 0]))} if colors else {"density": None})


def test_a_selection_is_stored_without_replacing_the_users_columns():
    explorer = pl.explore(adata := square_of_cells(50))
    with pytest.raises(InputError, match="No cell is selected"):
        explorer.store("mine")
    with pytest.raises(InputError, match="True or False for each of the 50 cells"):
        explorer.selection = np.arange(50)
    for label in LABELS[:2]:
        explorer.selection = adata.obs["kind"] == label
        explorer.store("mine")
        assert adata.obs["mine"].tolist() == (adata.obs["kind"] == label).tolist()
    with pytest.raises(InputError, match="already has a column 'donor'"):
        explorer.store("donor")


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "bokeh", None)
    for call in lambda: pl.explore(square_of_cells(50)), lambda: check_picture(tmp_path / "map.html"):
        with pytest.raises(InputError, match=r"needs bokeh.*'explore'"):
            call()
