"""A stop ends reading in every format and phase, and leaves no working files."""

import _thread
import threading
import time
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

from scale_tsne._engine.matrix import by_columns
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, Stopped
from scale_tsne._io.lazy import open_anndata
from scale_tsne._io.readers import matrix_market, read_inputs, text
from scale_tsne._io.readers.formats import TEXT, explained, read_file
from scale_tsne._options.reading import ReadOptions

COUNTS = np.random.default_rng(0).poisson(3, (2000, 4)).astype(np.float32)
GENES = ["CD3E", "MS4A1", "NKG7", "LYZ"]
CELLS = [f"AAAC{row}-1" for row in range(len(COUNTS))]
TABLE = pd.DataFrame(COUNTS, CELLS, GENES)
READERS = "scale_tsne._io.readers"


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scratch").mkdir()


@pytest.fixture
def run():
    return Run(2)


def write_mtx(path):
    scipy.io.mmwrite(path, sp.coo_matrix(COUNTS.T))
    Path("features.tsv").write_text("\n".join(GENES))
    Path("barcodes.tsv").write_text("\n".join(CELLS))


def write_h5(path):
    counts = sp.csr_matrix(COUNTS)
    with h5py.File(path, "w") as file:
        for name in ("data", "indices", "indptr"):
            file[f"matrix/{name}"] = getattr(counts, name)
        file["matrix/shape"] = COUNTS.T.shape
        file["matrix/barcodes"] = np.array(CELLS, "S")
        file["matrix/features/name"] = np.array(GENES, "S")


def write_loom(path):
    with h5py.File(path, "w") as file:
        file["matrix"] = COUNTS.T


WRITERS = {
    ".csv": TABLE.to_csv,
    ".mtx": write_mtx,
    ".h5": write_h5,
    ".loom": write_loom,
    ".fcs": lambda path: path.write_text("FCS3.1"),
    ".parquet": TABLE.to_parquet,
    ".npy": lambda path: np.save(path, COUNTS),
    ".h5ad": lambda path: anndata.AnnData(sp.csc_matrix(COUNTS)).write_h5ad(path),
}


def saved(ending, count=1):
    if ending == ".parquet":
        pytest.importorskip("pyarrow")
    paths = [Path(f"s{number}{ending}") for number in range(count)]
    for path in paths:
        WRITERS[ending](path)
    return paths


class LongWork:
    """Stands for a library that knows nothing of the run, during whose work the stop comes."""

    STEPS = 3000

    def __init__(self, stop):
        self.stop = stop
        self.steps = 0
        self.ended = threading.Event()

    def __call__(self, *_, **__):
        try:
            self.stop()
            for _ in range(self.STEPS):
                self.steps += 1
                time.sleep(0.01)
        finally:
            self.ended.set()

    def was_cut_short(self):
        return self.ended.wait(60) and self.steps < self.STEPS


def read_until_stopped(paths, run, error=Stopped):
    threads = set(threading.enumerate())
    with pytest.raises(error) as caught:  # its traceback keeps all that was made alive
        read_inputs(paths, ReadOptions(), scratch=Path("scratch"), run=run)
    assert not list(Path("scratch").iterdir()), caught
    for thread in set(threading.enumerate()) - threads:  # the process would wait for them
        thread.join(60)
        assert not thread.is_alive()
    assert not list(Path("scratch").iterdir())


@pytest.mark.parametrize(
    ("ending", "step"),
    [
        (".csv", "pandas.read_csv"),
        (".csv", f"{READERS}.columns.check_marks"),
        (".mtx", "scipy.io.mmread"),
        (".h5", f"{READERS}.count_matrices._stored"),
        (".loom", f"{READERS}.single_cell._loom_matrix"),
        (".fcs", "numpy.fromfile"),
        (".parquet", "pandas.read_parquet"),
        (".npy", f"{READERS}.binary.values_as_float32"),
        (".h5ad", "anndata.io.read_elem"),
    ],
)
def test_one_file_is_not_read_to_its_end(ending, step, run, monkeypatch):
    paths = saved(ending)
    monkeypatch.setattr(step, work := LongWork(run.stop.set))
    read_until_stopped(paths, run)
    assert work.was_cut_short()


@pytest.mark.parametrize(
    "phase",
    [
        "in_parallel.check_input",
        "in_parallel.read_sheet",
        "in_parallel.memory_to_read",
        "in_parallel.read_file",
        "stacking.match_features",
        "stacking.Stack.of",
        "stacking._stack_cells",
        "in_parallel.add_samples",
    ],
)
def test_a_study_stops_in_each_phase(phase, run, monkeypatch):
    paths = saved(".csv", 3)
    monkeypatch.setattr(f"{READERS}.many.{phase}", work := LongWork(run.stop.set))
    read_until_stopped(paths, run)
    assert work.was_cut_short()


def test_no_further_file_is_begun(run, monkeypatch):
    begun_after_the_stop = []

    def reading(path, *arguments, **options):
        if run.stop.is_set():
            begun_after_the_stop.append(path)
        if path.name == "s10.npy":
            run.stop.set()
        return read_file(path, *arguments, **options)

    monkeypatch.setattr(f"{READERS}.many.in_parallel.read_file", reading)
    read_until_stopped(saved(".npy", 200), run)
    assert len(begun_after_the_stop) < run.threads


def test_pandas_leaves_the_rest_of_a_table_unread(run, monkeypatch):
    chunks = []
    as_numbers = text._as_numbers

    def slowly(chunk, *arguments):
        chunks.append(chunk)
        run.stop.set()
        time.sleep(0.01)
        return as_numbers(chunk, *arguments)

    monkeypatch.setattr(text, "_CHUNK_VALUES", 1)
    monkeypatch.setattr(text, "_as_numbers", slowly)
    read_until_stopped(saved(".csv"), run)
    assert 0 < len(chunks) < len(TABLE) / 2


def test_scipy_leaves_the_rest_of_a_plain_mtx_file_unread(run, monkeypatch):
    sizes = []
    readinto = matrix_market._ThroughPython.readinto

    def slowly(stream, buffer):
        if sum(sizes) > 2000:  # beyond the header
            run.stop.set()
            time.sleep(0.01)
        sizes.append(readinto(stream, memoryview(buffer)[:20]))
        return sizes[-1]

    monkeypatch.setattr(matrix_market._ThroughPython, "readinto", slowly)
    paths = saved(".mtx")
    read_until_stopped(paths, run)
    assert sum(sizes) < paths[0].stat().st_size / 2


@pytest.mark.parametrize("step", ["_append_to_bands", "_join_bands"])
def test_matrices_that_were_turned_into_rows_go_too(step, run, monkeypatch):
    original = getattr(by_columns, step)

    def stopping_in_the_second_file(*arguments):
        if len(list(Path("scratch").glob("*/.scale-tsne-*"))) > 1:
            run.stop.set()
        return original(*arguments)

    run.threads = 1
    monkeypatch.setattr(by_columns, "ENTRIES_PER_STRIP", 100)
    monkeypatch.setattr(by_columns, step, stopping_in_the_second_file)
    read_until_stopped(saved(".h5ad", 3), run)


def test_a_write_by_hdf5_is_never_interrupted(run, monkeypatch):
    paths = saved(".npy", 2)
    monkeypatch.setattr(LongWork, "STEPS", 100)
    monkeypatch.setattr("anndata.io.write_elem", work := LongWork(run.stop.set))
    run.threads = 1
    read_until_stopped(paths, run)
    assert work.steps == LongWork.STEPS


def test_the_caller_does_not_wait_for_a_call_that_cannot_be_interrupted(run, monkeypatch):
    release = threading.Event()
    left = threading.Event()

    def blocked(*_, **__):
        try:
            run.stop.set()
            release.wait(60)
        finally:
            left.set()

    monkeypatch.setattr("pandas.read_csv", blocked)
    threads = set(threading.enumerate())
    with pytest.raises(Stopped):
        read_inputs(saved(".csv"), ReadOptions(), run=run)
    assert not left.is_set()
    release.set()
    for thread in set(threading.enumerate()) - threads:
        thread.join(60)


def test_ctrl_c_ends_the_reading_too(run, monkeypatch):
    paths = saved(".csv", 3)
    run.threads = 1
    monkeypatch.setattr("pandas.read_csv", work := LongWork(_thread.interrupt_main))
    read_until_stopped(paths, run, KeyboardInterrupt)
    assert work.was_cut_short()


def test_a_stop_is_not_taken_for_damage(run, monkeypatch):
    def failing(*_, **__):
        run.stop.set()
        raise InputError("The library gave up.")

    monkeypatch.setattr("pandas.read_csv", failing)
    read_until_stopped(saved(".csv"), run)
    with pytest.raises(Stopped), explained(Path("a.csv"), TEXT):
        run.raise_if_stopped()
    with pytest.raises(Stopped), open_anndata(saved(".h5ad")[0]):
        run.raise_if_stopped()
