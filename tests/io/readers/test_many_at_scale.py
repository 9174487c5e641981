"""Work and memory for a list of genes do not grow with the files that have it."""

import gzip
import tracemalloc
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

from scale_tsne import read
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError
from scale_tsne._io.readers import count_matrices, find_inputs, matrix_files, read_inputs
from scale_tsne._options.reading import ReadOptions

N_GENES = 4000
N_ANTIBODIES = 3
GENES = np.array([f"GENE{at}" for at in range(N_GENES)], object)
COUNTS = np.random.default_rng(0).poisson(0.1, (5, N_GENES)).astype(np.float32)
CELLS = [f"AAAC{row}-1" for row in range(len(COUNTS))]
TYPES = ["Gene Expression"] * (N_GENES - N_ANTIBODIES) + ["Antibody Capture"] * N_ANTIBODIES


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_h5(number, order=slice(None), counts=COUNTS, **packing):
    counts = sp.csr_matrix(counts[:, order])
    with h5py.File(path := Path(f"s{number}.h5"), "w") as file:
        for name in ("data", "indices", "indptr"):
            file.create_dataset(f"matrix/{name}", data=getattr(counts, name), **packing)
        file["matrix/shape"] = counts.shape[::-1]
        file["matrix/barcodes"] = np.arange(counts.shape[0]).astype("S")
        file["matrix/features/name"] = GENES[order].astype("S")
        file["matrix/features/feature_type"] = np.array(TYPES, "S")[order]
    return path


def write_mtx(prefix, number, order):
    scipy.io.mmwrite(path := Path(f"{prefix}matrix.mtx"), sp.coo_matrix(COUNTS[:, order].T))
    lines = np.array([f"{gene}\t{gene}\t{kind}" for gene, kind in zip(GENES, TYPES, strict=True)])
    packed = gzip.compress("\n".join(lines[order]).encode(), mtime=number)
    Path(f"{prefix}features.tsv.gz").write_bytes(packed)
    Path(f"{prefix}barcodes.tsv").write_text("\n".join(CELLS))
    return path


def write_folder(number, order=slice(None)):
    Path(f"s{number}").mkdir()
    return write_mtx(f"s{number}/", number, order).parent


def write_geo(number, order=slice(None)):
    return write_mtx(f"GSM{number}_s{number}_", number, order)


def write_h5ad(number, order=slice(None)):
    var = pd.DataFrame({"gene_ids": GENES[order] + "_id"}, GENES[order])
    adata = anndata.AnnData(sp.csr_matrix(COUNTS[:, order]), pd.DataFrame(index=CELLS), var)
    adata.write_h5ad(path := Path(f"s{number}.h5ad"))
    return path


def write_table(number):
    table = pd.DataFrame(COUNTS.T.astype(int), GENES, CELLS)
    table.to_csv(path := Path(f"s{number}.csv"))
    return path


def detected_by(number):
    """Each file lacks another tenth of the genes."""
    return np.flatnonzero(np.random.default_rng(number).random(N_GENES) < 0.9)


def calls_of(module, name, monkeypatch):
    calls = []
    original = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or original(*given))
    return calls


def peak_of_reading(paths, **options):
    tracemalloc.start()
    try:
        read(paths, n_jobs=1, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def bytes_for_each_gene_of_a_file(paths, **options):
    """Of the files in the second half."""
    half = len(paths) // 2
    read(paths[:2], **options)  # the imports
    fewer = peak_of_reading(paths[:half], **options)
    # In any one reading, Python may enlarge its table of interned names.
    more = min(peak_of_reading(paths, **options) for _ in range(2))
    return (more - fewer) / (half * N_GENES)


@pytest.mark.parametrize(
    ("write", "decoder"),
    [(write_h5, "_h5_features"), (write_folder, "_read_features"), (write_geo, "_read_features")],
)
def test_each_list_of_genes_is_decoded_and_checked_once(write, decoder, monkeypatch):
    orders = [slice(None), slice(None, None, -1)]
    paths = [write(number, orders[number % 2]) for number in range(10)]
    decoded = calls_of(count_matrices, decoder, monkeypatch)
    checked = calls_of(count_matrices, "_choose_features", monkeypatch)
    source = read_inputs(find_inputs(paths), ReadOptions(), run=Run(4))
    assert (len(decoded), len(checked)) == (2, 2)
    expected = np.tile(COUNTS[:, :-N_ANTIBODIES], (10, 1))
    np.testing.assert_array_equal(source.adata.X.compute().toarray(), expected)
    assert source.decisions == ("Features left out (see `modality`): 3 Antibody Capture",)


def test_a_flat_folder_is_listed_once_for_each_reading(monkeypatch):
    paths = [write_geo(number) for number in range(6)]
    listings = calls_of(matrix_files, "_visible_in", monkeypatch)
    read(paths)
    assert len(listings) == 1
    Path("GSM3_s3_barcodes.tsv").rename("GSM3_s3_barcodes.txt")
    assert read(paths).n_obs == 6 * len(CELLS)


@pytest.mark.parametrize("write", [write_h5, write_folder, write_geo, write_h5ad, write_table])
@pytest.mark.slow
def test_one_list_of_genes_is_kept_once(write):
    options = {"transpose": True} if write is write_table else {}
    paths = [write(number) for number in range(24)]
    # A file's own objects come to about 4; one array of columns would add 8, and names over 60.
    assert bytes_for_each_gene_of_a_file(paths, **options) < 8


@pytest.mark.slow
def test_lists_that_differ_take_a_few_bytes_for_each_gene():
    paths = [write_h5ad(number, detected_by(number)) for number in range(24)]
    assert bytes_for_each_gene_of_a_file(paths, join="outer") < 24


def test_lists_that_waited_on_disk_are_joined_like_the_others():
    expected = np.zeros((9, *COUNTS.shape))
    for number in range(9):
        genes = detected_by(number)
        expected[number][:, genes] = COUNTS[:, genes]
        adata = anndata.read_h5ad(write_h5ad(number, genes))
        adata.var["length"] = genes
        adata.var["mean"] = np.where(genes == genes[-1], number, 0)
        if number != 6:
            adata.var["in_most"] = True
        adata.write_h5ad(f"s{number}.h5ad")
    adata = read("*.h5ad", join="outer")
    genes = adata.var["length"].to_numpy()
    assert list(adata.var) == ["gene_ids", "length"]
    assert list(adata.var_names) == list(GENES[genes]) and len(genes) == N_GENES
    np.testing.assert_array_equal(adata.X.compute().toarray(), np.vstack(expected)[:, genes])
    assert not list(Path().glob(".scale-tsne-*/*.features"))


def test_each_file_is_a_step_of_the_progress():
    events = []
    read([write_h5(number) for number in range(3)], progress=events.append)
    steps = [(event.stage, event.done, event.total) for event in events]
    of_the_files = [("files", done, 3) for done in range(4)]
    assert steps == [*of_the_files, ("joining", 0, 1), ("joining", 1, 1)]


def test_a_large_packed_file_is_known_again_on_another_host(monkeypatch):
    counts = np.random.default_rng(0).integers(1, 9, (300, N_GENES))
    paths = [write_h5(number, counts=counts, compression=1) for number in range(2)]
    matrix = read(paths).X
    monkeypatch.setattr("socket.gethostname", lambda: "a worker")
    paths[0].touch()
    np.testing.assert_array_equal(matrix.compute().toarray()[:300], counts[:, :-N_ANTIBODIES])
    write_h5(0, counts=counts[::-1], compression=1)
    with pytest.raises(InputError, match="has changed"):
        matrix.compute()
