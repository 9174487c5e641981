"""A job never holds a large .mtx or loom file whole."""

import gc
import gzip
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from scale_tsne import read
from scale_tsne._engine.matrix import blocks, by_columns
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, Stopped
from scale_tsne._io.readers import matrix_market, read_inputs, single_cell
from scale_tsne._options.reading import ReadOptions

COUNTS = np.random.default_rng(0).poisson(1, (300, 200))
GENES = ["Blank-1", *(f"G{at}" for at in range(1, 200))]


@pytest.fixture(autouse=True)
def small_pieces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(by_columns, "ENTRIES_PER_STRIP", 1000)
    monkeypatch.setattr(blocks, "_MOST_ELEMENTS", 2**15)
    monkeypatch.setattr(matrix_market, "_BYTES_PER_READ", 2**12)
    monkeypatch.setattr(matrix_market, "_BYTES_PER_PIECE", 2**16)
    monkeypatch.setattr(single_cell, "_VALUES_PER_BLOCK", 2**14)


def write_mtx(counts=COUNTS, name="a", edit=bytes):
    scipy.io.mmwrite(path := Path(f"{name}_matrix.mtx"), sp.coo_matrix(counts.T))
    path.write_bytes(edit(path.read_bytes()))
    Path(f"{name}_features.tsv").write_text("\n".join(GENES))
    Path(f"{name}_barcodes.tsv").write_text("\n".join(f"c{at}" for at in range(len(counts))))
    return path


def write_packed_mtx(counts=COUNTS, name="a"):
    return write_mtx(counts, name, gzip.compress).rename(f"{name}_matrix.mtx.gz")


def write_loom(counts=COUNTS, name="a"):
    with h5py.File(path := Path(f"{name}.loom"), "w") as file:
        file["matrix"] = counts.T
        file["layers/spliced"] = counts.T // 2
        file["row_attrs/Gene"] = GENES
    return path


def opened(*paths, run=None):
    return read_inputs(paths, ReadOptions(), scratch=Path("scratch"), run=run).adata


def peak_of_opening(path):
    tracemalloc.start()
    try:
        opened(path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


WRITERS = [write_mtx, write_packed_mtx, write_loom]


@pytest.mark.parametrize("write", WRITERS)
def test_the_values_are_those_of_a_loaded_file(write):
    loaded = read(path := write())
    np.testing.assert_array_equal(loaded.X.toarray(), COUNTS[:, 1:])
    for paths in ([path], [path, write(name="b")]):
        adata = opened(*paths)
        assert list(adata.var_names) == GENES[1:] and adata.X.dtype == np.float32
        assert (adata.X.compute() != sp.vstack([loaded.X] * len(paths))).nnz == 0
        for name, layer in loaded.layers.items():
            assert (adata.layers[name].compute() != sp.vstack([layer] * len(paths))).nnz == 0
    del adata
    gc.collect()
    assert not list(Path("scratch").iterdir())


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.slow
def test_it_takes_less_memory_than_its_values(write):
    counts = np.random.default_rng(0).integers(1, 9, (4000, len(GENES)))
    path = write(counts)
    # The first has the imports, and in any one Python may enlarge its table of interned names.
    peak = min(peak_of_opening(path) for _ in range(3))
    assert peak < 4 * counts.size  # loaded, they take 8 bytes each


@pytest.mark.parametrize("ending", [b"\r\n", b"\n\n", b" \n \t\n"])
def test_other_endings_of_lines(ending):
    def edit(text):
        banner, comment, rest = text.split(b"\n", 2)
        return b"\n".join([banner, comment, rest.replace(b"\n", ending).rstrip()])

    matrix = opened(write_mtx(edit=edit)).X
    np.testing.assert_array_equal(matrix.compute().toarray(), COUNTS[:, 1:])


LAST_LINE = 3 + np.count_nonzero(COUNTS)
DAMAGE = {
    "its header says": lambda text: text[: text.rindex(b"\n", 0, -1)],
    f"has {LAST_LINE - 2:,} entries": lambda text: text + b"1 1 1\n",
    f"Line {LAST_LINE + 1}: ": lambda text: text + b"201 1 1\n",
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_file_is_refused_and_nothing_stays(message):
    with pytest.raises(InputError, match=f"a_matrix.mtx cannot be read.*{message}"):
        opened(write_mtx(edit=DAMAGE[message]))
    assert not list(Path("scratch").iterdir())


def test_a_damaged_archive_is_not_taken_for_a_full_disk():
    path = write_packed_mtx()
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    with pytest.raises(InputError, match=r"cannot be read as a count matrix \(CRC"):
        opened(path)


def test_a_stop_ends_it_after_one_piece(monkeypatch):
    run = Run(1)
    pieces = []
    monkeypatch.setattr(
        by_columns, "_append_to_bands", lambda *_: pieces.append(run.stop.set()) or 0
    )
    with pytest.raises(Stopped):
        opened(write_mtx(), run=run)
    assert len(pieces) == 1 and not list(Path("scratch").iterdir())
