"""Compressed counts are unpacked once, change no result, and are saved compressed."""

import multiprocessing
import shutil
from collections import Counter
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from workflow_tools import wait_for

import scale_tsne
from scale_tsne._engine.matrix import blocks, by_columns, stored, unpacking
from scale_tsne._engine.matrix.blocks import Entries, canonical
from scale_tsne._engine.runtime.run import Run
from scale_tsne._io.saving import folders, growing, sparse
from scale_tsne._run.shell.app import main
from scale_tsne.datasets import simulated_counts

STUDY = "--counts --correct sample --doublets --leiden 1 --markers m.csv --max-iter 5 -q"
N_CELLS = 900
EMPTY = [0, 130, 131, 899]


@pytest.fixture(scope="module")
def counts():
    matrix = sp.lil_matrix(simulated_counts(N_CELLS).X)
    matrix[EMPTY] = 0
    matrix[EMPTY, 1] = 1
    matrix[400, 3] = 300  # so that one block needs two bytes
    return sp.csr_matrix(matrix, dtype=np.float32)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch, tmp_path):
    monkeypatch.setattr(blocks, "_USUAL_HEIGHTS", (64, 64))
    monkeypatch.setattr(growing, "HDF5_CHUNK", 5000)
    monkeypatch.setattr(growing, "ZARR_CHUNK", 50_000)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def reads(monkeypatch):
    """How many rows were read of each file."""
    found, read = Counter(), stored.StoredMatrix._read_stretch

    def counting(matrix, element, first, last):
        found[matrix.path.name] += last - first
        # A job looks at the first 200 rows, and at a few runs of 32 to tell a later change.
        found["blocks"] += last > 200 and last - first > 32
        return read(matrix, element, first, last)

    monkeypatch.setattr(stored.StoredMatrix, "_read_stretch", counting)
    return found


def cell_ranger(path, matrix, compression="gzip"):
    """Each cell's genes fall, as they do in its files."""
    flipped = matrix[:, ::-1].sorted_indices()
    names = np.array([f"G{at}" for at in range(matrix.shape[1])], "S")
    packing = {"compression": compression, "shuffle": bool(compression)}
    with h5py.File(path, "w") as file:
        group = file.create_group("matrix")
        group.create_dataset("data", data=flipped.data.astype("i4"), **packing)
        columns = matrix.shape[1] - 1 - flipped.indices.astype("i8")
        group.create_dataset("indices", data=columns, **packing)
        group["indptr"], group["shape"] = flipped.indptr, matrix.shape[::-1]
        group["barcodes"] = np.array([f"c{at}-1" for at in range(matrix.shape[0])], "S")
        group["features/id"], group["features/name"] = names, names


def run(line):
    with pytest.raises(SystemExit) as ended:
        main(line.split())
    assert ended.value.code == 0


def study(counts, output, flags="", compression="gzip"):
    cell_ranger("a.h5", counts[:420], compression)
    cell_ranger("b.h5", counts[420:], compression)
    run(f"embed a.h5 b.h5 {STUDY} -o {output} {flags}")
    return ad.read_zarr(output) if output.endswith("zarr") else ad.read_h5ad(output)


def assert_same(one, other):
    assert (one.X != other.X).nnz == 0 and one.X.dtype == other.X.dtype
    pd.testing.assert_frame_equal(one.obs, other.obs)
    for key in one.obsm:
        np.testing.assert_array_equal(one.obsm[key], other.obsm[key])
    np.testing.assert_array_equal(
        *(each.uns["rank_genes_groups"]["scores"] for each in (one, other))
    )


@pytest.mark.long
@pytest.mark.parametrize("method", ["t-test", "wilcoxon"])
def test_a_study_reads_each_cell_once_and_gets_the_bits_of_plain_files(counts, reads, method):
    plain = study(counts, "plain.h5ad", f"--markers-method {method}", compression=None)
    assert reads["b.h5"] > 5 * 480
    reads.clear()
    packed = study(counts, "packed.h5ad", f"--markers-method {method}")
    assert reads["b.h5"] < 2 * 480  # its first rows are also looked at on opening
    assert_same(packed, plain)
    assert (counts[np.delete(np.arange(N_CELLS), EMPTY)] != packed.X).nnz == 0
    with h5py.File("plain.h5ad") as one, h5py.File("packed.h5ad") as other:
        assert (one["X/data"].compression, other["X/data"].compression) == (None, "gzip")


@pytest.mark.parametrize("has_disk", [True, False])
@pytest.mark.slow
def test_without_memory_they_wait_on_disk_and_without_that_are_read_again(
    counts, reads, disk, monkeypatch, has_disk
):
    expected = study(counts, "expected.h5ad")
    monkeypatch.setattr(unpacking, "bytes_to_keep", lambda *_: 10**12)
    usage = shutil.disk_usage(disk)._replace(free=10**13 if has_disk else 10**11)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    reads.clear()
    assert_same(study(counts, "found.h5ad", f"--scratch {disk}"), expected)
    assert (reads["b.h5"] < 2 * 480) == has_disk
    assert not list(disk.iterdir())


@pytest.mark.long
def test_a_matrix_by_columns_is_turned_once(counts, monkeypatch):
    monkeypatch.setattr(by_columns, "ENTRIES_PER_STRIP", 20_000)
    monkeypatch.setattr(unpacking, "ENTRIES_PER_STRIP", 20_000)
    turns, turn = [], by_columns.by_rows
    monkeypatch.setattr(by_columns, "by_rows", lambda *given: turns.append(1) or turn(*given))
    obs = pd.DataFrame({"sample": ["a", "b"] * (N_CELLS // 2)}, map(str, range(N_CELLS)))
    for name, matrix in (("rows", counts), ("columns", counts.tocsc())):
        ad.AnnData(matrix, obs).write_h5ad(f"{name}.h5ad")
        run(f"embed {name}.h5ad {STUDY} -o {name}-out.h5ad")
    assert len(turns) == 1
    assert_same(ad.read_h5ad("columns-out.h5ad"), ad.read_h5ad("rows-out.h5ad"))


@pytest.mark.long
@pytest.mark.parametrize("output", ["out.h5ad", pytest.param("out.zarr", marks=pytest.mark.slow)])
def test_workers_pack_the_counts_that_they_hold(counts, reads, worker_client, output):
    expected = study(counts, f"threads-{output}")
    reads.clear()
    found = study(counts, output, f"--scheduler {worker_client.scheduler.address}")
    assert_same(found, expected)
    assert reads["b.h5"] < 480


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "method"),
    [
        pytest.param("plain.h5ad", "t-test", marks=pytest.mark.slow),
        ("packed.h5ad", "wilcoxon"),
        pytest.param("in.zarr", "t-test", marks=pytest.mark.slow),
    ],
)
def test_with_workers_the_driver_makes_no_pass_over_the_counts(
    counts, reads, worker_client, monkeypatch, name, method
):
    obs = pd.DataFrame({"sample": ["a", "b"] * (N_CELLS // 2)}, map(str, range(N_CELLS)))
    # Without empty cells all are saved, so a store is copied file by file.
    cells = ad.AnnData(counts, obs)[np.delete(np.arange(N_CELLS), EMPTY)].copy()
    cells.var_names = [f"G{at}" for at in range(cells.n_vars)]
    if name == "in.zarr":
        cells.write_zarr(name)
    else:
        cells.write_h5ad(name, compression="gzip" if name == "packed.h5ad" else None)
    line = f"embed {name} {STUDY} --markers-method {method} --color G3"
    run(f"{line} -o threads.zarr --plot threads.png")
    assert reads["blocks"]

    copies = []
    monkeypatch.setattr(folders, "_copy", copies.append)
    reads.clear()
    workers = f"--scheduler {worker_client.scheduler.address}"
    run(f"{line} -o workers.zarr --plot workers.png {workers}")
    assert not reads["blocks"] and not copies
    assert_same(ad.read_zarr("workers.zarr"), ad.read_zarr("threads.zarr"))
    assert Path("workers.png").read_bytes() == Path("threads.png").read_bytes()


@pytest.mark.slow
def test_the_driver_saves_alone_if_the_workers_end_during_the_descent(counts, monkeypatch):
    expected = study(counts, "expected.h5ad")
    others, report, killed = set(multiprocessing.active_children()), Run.report, []

    def kill_at_the_descent(run, stage, *given, **details):
        if stage == "layout" and not killed:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
                killed.append(worker)
            wait_for(lambda: not run.client.nthreads())
        return report(run, stage, *given, **details)

    monkeypatch.setattr(Run, "report", kill_at_the_descent)
    assert_same(study(counts, "found.h5ad", "--workers 1"), expected)
    assert len(killed) == 1


def test_the_driver_copies_the_files_that_workers_cannot_see(worker_client, tmp_path):
    (tmp_path / "store/X").mkdir(parents=True)
    (tmp_path / "store/X/0").write_text("chunk")
    # The workers have another working folder, so these paths lead them nowhere.
    folders.copy_files(Path("store"), Path("copy"), Run(client=worker_client))
    assert (tmp_path / "copy/X/0").read_text() == "chunk"


def test_a_worker_that_cannot_see_the_store_hands_its_values_back(tmp_path):
    values = np.arange(5)
    assert growing._write_if_seen(None, tmp_path / "elsewhere", 0, values) is values


@pytest.mark.parametrize("name", ["out.h5ad", "out.zarr"])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("per_block", [700, 12_000, 10**6])
def test_blocks_of_any_size_fill_the_chunks(name, dtype, per_block, monkeypatch):
    monkeypatch.setattr(sparse, "ENTRIES_PER_BLOCK", per_block)
    monkeypatch.setattr(growing, "ZARR_CHUNK", 5000)
    values = np.random.default_rng(0).poisson(1, (300, 200)) * 1.5
    values[40:120] = 0
    matrix = sp.csr_matrix(values.astype(dtype))
    scale_tsne.write(name, ad.AnnData(matrix, layers={"empty": sp.csr_matrix(matrix.shape)}))
    saved = ad.read_zarr(name) if name.endswith("zarr") else ad.read_h5ad(name)
    assert saved.X.dtype == dtype and saved.layers["empty"].nnz == 0
    for part in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(saved.X, part), getattr(matrix, part))


@pytest.mark.parametrize("seed", range(20))
def test_canonical_and_compact_blocks_hold_scipys_values(seed):
    rng = np.random.default_rng(seed)
    rows = [np.sort(rng.choice(300, rng.integers(4) * 9, replace=seed % 4 == 3)) for _ in range(12)]
    rows = [(row, row[::-1], rng.permutation(row), row)[seed % 4] for row in rows]
    values = rng.choice(
        [(1, 200), (0, 60_000), (1, 0.5), (-1, 2), (1, 2**16)][seed % 5], sum(map(len, rows))
    )
    offsets = np.cumsum([0, *map(len, rows)])
    block = sp.csr_array((values.astype(np.float32), np.concatenate(rows), offsets), (12, 300))
    expected, before = block.toarray(), block.indices.copy()
    compact = Entries.compact(canonical(block, block.dtype))
    np.testing.assert_array_equal(block.indices, before)
    assert compact.to_scipy(300).has_canonical_format
    some = np.flatnonzero(rng.random(12) < 0.6)
    joined = Entries.joined([compact.take(some), compact.take(np.arange(3, 9))])
    np.testing.assert_array_equal(joined.to_scipy(300).toarray(), expected[[*some, *range(3, 9)]])
