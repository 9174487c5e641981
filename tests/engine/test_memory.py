"""A budget decides what is spilled, and never changes a bit; and a search continues where it
stopped.
"""

import errno
import shutil
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from truth import annotated, clusters, embedded, map_of

import scale_tsne
from scale_tsne._engine.jit import compiling
from scale_tsne._engine.runtime.estimate import estimate_maps, estimate_scoring
from scale_tsne._engine.storage import shelf
from scale_tsne._engine.storage.checkpoint import Checkpoint
from scale_tsne._engine.storage.scratch import Scratch
from scale_tsne._errors import TSNEWarning
from scale_tsne._methods.embedding import gather
from scale_tsne._methods.neighbors import shards
from scale_tsne._options.maps import MapOptions

X, _ = clusters(24_000, width=40, types=30)
X[-5:] = X[:5]
ESTIMATE = estimate_maps(*X.shape, [MapOptions(perplexity=5)], threads=1)


def short_map(**options):
    return map_of(X, max_iter=10, perplexity=5, n_jobs=1, **options)


@pytest.fixture(scope="module")
def expected():
    return short_map()


def test_a_tight_budget_spills_and_changes_no_bit(expected, disk):
    spilled = []
    options = {
        "scratch": disk,
        "progress": lambda _: spilled.append(len(list(disk.rglob("*.npz")))),
    }
    short_map(memory=ESTIMATE.driver, **options)
    assert not any(spilled)
    np.testing.assert_array_equal(short_map(memory=ESTIMATE.least, **options), expected)
    assert max(spilled) > 5 and not list(disk.iterdir())


def test_scores_spill_under_a_budget_and_stay_the_same(expected, disk):
    adata, spilled = annotated(X), []
    adata.obsm["X_tsne"] = expected
    free = scale_tsne.tl.quality(adata, use_rep="rep")
    options = {
        "scratch": disk,
        "progress": lambda _: spilled.append(len(list(disk.rglob("*.npz")))),
    }
    least = estimate_scoring(len(X), len(X), 50, threads=1, workers=0).least
    assert scale_tsne.tl.quality(adata, use_rep="rep", memory=least, **options) == free
    assert max(spilled) > 5 and not list(disk.iterdir())


def test_what_cannot_fit_is_refused_with_a_budget_that_would_do(expected, disk, monkeypatch):
    events = []
    with pytest.raises(ValueError, match="need a budget of at least") as refusal:
        short_map(memory="100MB", progress=events.append)
    np.testing.assert_array_equal(
        short_map(memory=str(refusal.value).split("least ")[1].split(",")[0]), expected
    )
    usage = shutil.disk_usage(disk)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ValueError, match=r"must spill .* free"):
        short_map(memory=ESTIMATE.least, scratch=disk, progress=events.append)
    with pytest.raises(ValueError, match="with its unit"):
        short_map(memory=8)
    assert not events and not list(disk.iterdir())


def test_a_scratch_disk_that_fills_up_ends_the_run_with_one_line(expected, disk, monkeypatch):
    write, room = shelf.write_arrays, iter(range(9))

    def write_while_there_is_room(*arguments):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(*arguments)

    with (
        monkeypatch.context() as patch,
        pytest.raises(OSError, match=r"^The scratch folder .*No space.*again\.$"),
    ):
        patch.setattr(shelf, "write_arrays", write_while_there_is_room)
        short_map(memory=ESTIMATE.least, checkpoint=disk)
    assert not list(disk.iterdir())
    np.testing.assert_array_equal(short_map(memory=ESTIMATE.least, checkpoint=disk), expected)


def test_a_search_stopped_half_way_does_only_the_other_half(expected, tmp_path, monkeypatch):
    search, searched = shards._search, []

    def counted(*inputs, **constants):
        searched.append(len((found := search(*inputs, **constants))[0]))
        return found

    def stop(_):
        if sum(searched) > 0.55 * len(X):
            raise KeyboardInterrupt

    monkeypatch.setattr(shards, "_search", counted)
    monkeypatch.setattr(shards, "_PART_WORK", 1e8)
    monkeypatch.setattr(gather, "_LEG_CELLS", 1000)
    with pytest.raises(KeyboardInterrupt):
        short_map(checkpoint=tmp_path, progress=stop)
    assert Checkpoint(tmp_path).kept == "part of the search"
    embedded(
        X[:300], max_iter=1, key_added="another", checkpoint=tmp_path
    )  # which must leave the legs alone
    searched.clear()
    np.testing.assert_array_equal(short_map(checkpoint=tmp_path), expected)
    assert 0.35 * len(X) < sum(searched) < 0.55 * len(X)
    assert not list(tmp_path.glob("search*"))


def test_a_checkpoint_removes_its_own_files_only(tmp_path):
    short_map(checkpoint=tmp_path)
    np.savez(tmp_path / "pcs.npz", mine=1)
    (tmp_path / "model.ckpt").touch()
    Checkpoint(tmp_path).remove()
    assert {path.name for path in tmp_path.iterdir()} == {"pcs.npz", "model.ckpt"}


def test_shelved_arrays_come_back_aligned_and_numpy_reads_their_files(tmp_path):
    with Scratch(tmp_path) as scratch:
        matrix = sp.csr_array(X[:7, :3])
        shelved = shelf.shelve(matrix, scratch)
        assert (
            shelved.fetch() != matrix
        ).nnz == 0 and shelved.fetch().indices.ctypes.data % 64 == 0
        with np.load(shelved.path) as saved:
            np.testing.assert_array_equal(saved["0"], matrix.data)
        assert shelf.shelve(X[:0], scratch).fetch().shape == (0, 40)


def test_a_full_cache_folder_costs_only_the_cache(tmp_path, monkeypatch):
    def no_room(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(compiling, "_cache_folder", lambda _: tmp_path)
    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile._open_for_write", no_room)
    with pytest.warns(TSNEWarning, match=f"{tmp_path}.*quota"):
        assert compiling.kernel(lambda x: x + 1)(1) == 2


def test_disabled_jit_is_named(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    done = subprocess.run(
        [sys.executable, "-c", f"import {compiling.__name__}"], capture_output=True, text=True
    )
    assert "NUMBA_DISABLE_JIT is set" in done.stderr.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_the_estimate_covers_the_measured_peak_with_and_without_spilling(expected, disk):
    values = clusters(400_000, width=100, types=200)[0]
    annotated(values).write_h5ad(disk / "in.h5ad")
    estimate = estimate_maps(*values.shape, [MapOptions()], threads=1)
    script = (
        "import atexit, scale_tsne._run.shell.app as app; "
        "atexit.register(lambda: print(open('/proc/self/status').read())); "
    )
    command = [
        sys.executable,
        "-c",
        script + "app.main()",
        "embed",
        "in.h5ad",
        "-o",
        "out.h5ad",
        "--small",
    ]
    command += ["--use-rep", "rep", "--max-iter", "2", "--threads", "1", "--memory"]
    runs = {
        budget: subprocess.Popen(
            [*command, f"{budget / 1e6 + 1:.0f}MB"], cwd=disk, stdout=subprocess.PIPE, text=True
        )
        for budget in (estimate.driver, estimate.least)
    }
    peaks = {
        budget: 1024 * int(run.communicate()[0].split("VmHWM:")[1].split()[0])
        for budget, run in runs.items()
    }
    assert [run.returncode for run in runs.values()] == [0, 0]
    assert all(0.6 * budget < peak < budget for budget, peak in peaks.items()), peaks
    assert peaks[estimate.least] < peaks[estimate.driver] - values.nbytes
