"""A lazy matrix never gives the values of a file that has taken its own file's place."""

import copy
import gc
import pickle
import subprocess
import sys

import anndata as ad
import numpy as np
import pytest
import scipy.sparse as sp

import scale_tsne
from scale_tsne._engine.storage.scratch import Scratch
from scale_tsne._io.saving.annotated import save_with_input


def counts(n_cells, sparse):
    values = np.random.default_rng(0).poisson(1, (n_cells, 1000)).astype(np.float32)
    return ad.AnnData(sp.csr_matrix(values) if sparse else values)


@pytest.mark.parametrize("name", ["s.h5ad", "s.zarr"])
@pytest.mark.parametrize(
    ("n_cells", "sparse"), [(200, True), (200, False), (3000, True), (3000, False)]
)
def test_two_swapped_cells_are_noticed(name, n_cells, sparse, tmp_path):
    scale_tsne.write(path := tmp_path / name, counts(n_cells, sparse))
    adata, order = scale_tsne.read(path), np.arange(n_cells)
    order[[101, 102]] = 102, 101
    scale_tsne.write(path, scale_tsne.read(path, backed=False)[order].copy())
    with pytest.raises(ValueError, match="has changed since it was opened"):
        adata.X.compute()


@pytest.mark.parametrize("name", ["s.h5ad", "s.zarr"])
def test_maps_that_are_added_in_place_break_nothing(name, tmp_path):
    scale_tsne.write(path := tmp_path / name, original := counts(3000, False))
    adata = scale_tsne.read(path)
    for key in "ab":
        save_with_input(path, path, {f"obsm/{key}": np.ones((3000, 2))})
    assert np.array_equal(adata.X.compute(), original.X)


def test_a_copied_study_outlives_the_first_and_a_pickled_one_says_to_read_again(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        np.save(f"{name}.npy", np.eye(3))
    adata = scale_tsne.read("*.npy")
    pickled, other = pickle.dumps(adata), copy.deepcopy(adata)
    del adata
    gc.collect()
    assert other.X.compute().sum() == pickle.loads(pickled).X.compute().sum() == 6
    del other
    gc.collect()
    with pytest.raises(ValueError, match="Read the files again"):
        pickle.loads(pickled).X.compute()


def test_a_folder_is_in_use_exactly_while_its_process_lives(tmp_path):
    script = "import os, pathlib, sys; from scale_tsne._engine.storage.scratch import Scratch\n"
    script += "os.getpid = lambda: 2**30; kept = Scratch(pathlib.Path(sys.argv[1]))\n"
    script += "print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        Scratch(tmp_path).remove()
        assert len(list(tmp_path.iterdir())) == 1
        other.kill()
    Scratch(tmp_path).remove()
    assert list(tmp_path.iterdir()) == []
