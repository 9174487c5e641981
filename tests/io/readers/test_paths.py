"""However a path is spelled, it gives the same object."""

import anndata
import numpy as np
import pandas as pd
import pytest

import scale_tsne

VALUES = np.random.default_rng(0).random((30, 4), np.float32)


@pytest.fixture
def data(tmp_path, monkeypatch):
    """A folder in the home folder, which is also the working folder."""
    folder = tmp_path.resolve() / "data [2]"
    (folder / "below").mkdir(parents=True)
    (tmp_path / "link").symlink_to(folder / "below")
    table = pd.DataFrame(VALUES, columns=["CD3", "CD4", "CD8", "CD19"])
    for name in ("a.csv", "b.csv"):
        table.to_csv(folder / name, index=False)
    for name in ("a.h5ad", "a.zarr"):
        scale_tsne.write(folder / name, anndata.AnnData(VALUES))
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.chdir(folder)
    return folder


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.obs, other.obs)
    np.testing.assert_array_equal(one.X, other.X)
    assert one.uns == other.uns


@pytest.mark.parametrize("name", ["a.csv", "a.h5ad", "a.zarr", "a.zarr/", "*.csv", "*.zarr/"])
@pytest.mark.parametrize("start", ["", "./", "below/../", "../link/../", "~/data [2]/"])
def test_the_spelling_of_a_path_changes_nothing(data, start, name):
    adata = scale_tsne.read(start + name, False)
    assert_same(adata, scale_tsne.read(f"{data}/{name}", False))
    assert ("sample" in adata.obs) == ("*" in name)


def test_the_working_folder_may_be_the_store(data, monkeypatch):
    monkeypatch.chdir(data / "a.zarr")
    assert_same(scale_tsne.read(".", False), scale_tsne.read(data / "a.zarr", False))
    assert set(scale_tsne.read(["."]).obs["sample"]) == {"a"}


def test_a_link_is_one_file_and_keeps_its_own_name(data):
    (data / "donor.h5ad").symlink_to("a.h5ad")
    assert_same(scale_tsne.read("donor.h5ad", False), scale_tsne.read("a.h5ad", False))
    assert set(scale_tsne.read(["donor.h5ad"]).obs["sample"]) == {"donor"}


def test_a_pattern_of_folders_in_the_home_folder_matches_no_files(data):
    assert scale_tsne.read("~/data [2]/a.*/").n_obs == len(VALUES)


def test_a_sheet_may_be_relative_and_name_relative_paths(data, monkeypatch):
    (data / "sheet.tsv").write_text("file\tdonor\n../a.csv\tD1\n../b.csv\tD2\n")
    monkeypatch.chdir(data / "below")
    adata = scale_tsne.read("../*.csv", False, samples="~/data [2]/sheet.tsv")
    assert list(adata.obs["donor"].unique()) == ["D1", "D2"]
    assert_same(adata, scale_tsne.read(data / "*.csv", False, samples="../sheet.tsv"))
