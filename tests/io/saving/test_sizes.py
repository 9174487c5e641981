"""The room that a save needs is known beforehand, and never overestimated."""

import anndata as ad
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from saving_tools import rich, write

import scale_tsne
from scale_tsne._engine.matrix import chunks
from scale_tsne._engine.matrix.containers import as_dask, unwrap
from scale_tsne._io.lazy import open_lazily
from scale_tsne._io.saving.annotated import save_anndata
from scale_tsne._io.saving.targets import bytes_to_write
from scale_tsne._study.anndata.selection import take_cells

COUNTS = np.random.default_rng(0).poisson(0.5, (1500, 600)).astype(np.float32)
FORMS = [np.asarray, sp.csr_matrix, sp.csc_matrix]
PACKED = 0.5  # the least share that is foreseen of what is compressed


def share_foreseen(adata, folder):
    """Of the bytes of the matrices' arrays in the h5ad. All sizes are checked against the bound."""
    bound = bytes_to_write(adata, target := folder / "out.h5ad")
    save_anndata(adata, target)
    sizes = []

    def note(name, element):
        if isinstance(element, h5py.Dataset) and not name.startswith(("obs/", "var", "uns/")):
            size = element.id.get_storage_size() if element.compression else element.nbytes
            sizes.append(size if element.dtype.kind != "O" else 0)

    with h5py.File(target) as file:
        file.visititems(note)
    assert type(bound) is int and 0 <= bound <= sum(sizes) <= target.stat().st_size
    return bound / max(sum(sizes), 1)


def sample(form, genes=slice(None)):
    names = pd.Index([f"gene{number}" for number in range(COUNTS.shape[1])], object)
    return ad.AnnData(form(COUNTS[:, genes]), var=pd.DataFrame(index=names[genes]))


def read_together(samples, folder, **options):
    for number, adata in enumerate(samples):
        adata.write_h5ad(folder / f"sample{number}.h5ad", compression="gzip")
    return scale_tsne.read(str(folder / "sample*.h5ad"), **options)


@pytest.mark.parametrize("form", FORMS)
def test_every_slot_counts_in_memory_and_on_disk(form, tmp_path):
    adata = sample(form)
    adata.layers["wide"] = form(COUNTS.astype(np.float64))
    adata.obsm["X_pca"] = COUNTS[:, :50]
    adata.obsp["distances"] = sp.random(1500, 1500, 0.001, "csr", np.float32, 0)
    adata.raw = adata
    path = write(adata, tmp_path, "h5ad")
    assert share_foreseen(open_lazily(path), tmp_path) == 1
    for each in (adata, adata[100:900], ad.read_h5ad(path, backed="r")):
        assert share_foreseen(each, tmp_path) > (PACKED if form is sp.csr_matrix else 0.99)


@pytest.mark.parametrize("form", FORMS)
def test_many_files_are_measured_and_not_read(form, tmp_path, monkeypatch):
    adata = read_together([sample(form), sample(form, slice(None, None, -1))], tmp_path)
    assert share_foreseen(adata, tmp_path) >= (1 if form is np.asarray else PACKED)
    monkeypatch.setattr(chunks, "read_chunked_rows", None)
    assert bytes_to_write(adata, tmp_path / "out.h5ad") > 0


def test_files_that_were_loaded_to_be_stacked(tmp_path):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", COUNTS)
    assert share_foreseen(scale_tsne.read(str(tmp_path / "*.npy")), tmp_path) == 1


@pytest.mark.parametrize(
    ("join", "form", "least_share"),
    [
        ("outer", sp.csr_matrix, PACKED),
        ("inner", sp.csr_matrix, PACKED),
        ("outer", np.asarray, 0.3),
    ],
)
def test_files_of_different_genes(join, form, least_share, tmp_path):
    samples = [sample(sp.csr_matrix, slice(590)), sample(form, slice(10, None))]
    assert share_foreseen(read_together(samples, tmp_path, join=join), tmp_path) >= least_share


@pytest.mark.parametrize("form", FORMS)
def test_chosen_cells_and_genes(form, tmp_path):
    lazy = open_lazily(write(sample(form), tmp_path, "h5ad"))
    stored = unwrap(lazy.X)
    rows = np.arange(0, 1500, 7)
    share = share_foreseen(take_cells(lazy, rows), tmp_path)
    assert share == 1 or form is sp.csc_matrix
    for part in (
        stored.take(slice(None, None, -2)),
        stored.take(slice(0)),
        stored.take(np.array([5, 5, 2])),
        stored.take_columns(np.array([7, 7, 2])),
        stored.take(rows).take_columns(slice(500)),
    ):
        share_foreseen(ad.AnnData(as_dask(part)), tmp_path)


def test_later_steps_on_a_stack_may_leave_any_number_of_entries(tmp_path):
    adata = read_together([sample(sp.csr_matrix)] * 2, tmp_path)
    share_foreseen(take_cells(adata, np.arange(5)), tmp_path)
    emptied = adata.X.map_blocks(lambda block: sp.csr_matrix(block.shape), meta=adata.X._meta)
    share_foreseen(ad.AnnData(emptied), tmp_path)


def test_tables_text_and_other_libraries_arrays(tmp_path):
    adata = rich()
    adata.obsm["flags"] = pd.DataFrame({"a": True, "b": np.int8(1)}, adata.obs_names)
    adata.obsm["text"] = np.full((6, 2), "a long word")
    adata.obsm["foreign"] = da.ones((6, 3))
    path = write(adata, tmp_path, "h5ad")
    for each in (adata, open_lazily(path), open_lazily(path, [])):
        share_foreseen(each, tmp_path)
    assert bytes_to_write(ad.AnnData(obs=adata.obs), path) == 0


def test_indices_that_anndata_narrows(tmp_path):
    setting = "write_csr_csc_indices_with_min_possible_dtype"
    if not hasattr(ad.settings, setting):
        pytest.skip("this anndata never narrows them")
    with ad.settings.override(**{setting: True}):
        assert share_foreseen(sample(sp.csc_matrix), tmp_path) > 0.8


def test_a_zarr_store_may_take_next_to_nothing(tmp_path):
    adata = ad.AnnData(np.ones((1500, 600)))
    bound = bytes_to_write(adata, target := tmp_path / "out.zarr")
    save_anndata(adata, target)
    size = sum(path.stat().st_size for path in (target / "X").rglob("*") if path.is_file())
    assert bound <= size < adata.X.nbytes / 100
