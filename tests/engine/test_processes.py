"""Threads, workers, interrupts and checkpoints: none of them may change a bit of the map."""

import _thread
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client
from step_tools import make_maps
from truth import annotated, clusters, map_of

import scale_tsne
from scale_tsne._engine.runtime import executor, on_workers, threads
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import TSNEWarning, WorkerError
from scale_tsne._options.maps import MapOptions

X, _ = clusters(12_000, types=3)
LOCAL = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "set_as_default": False,
    "threads_per_worker": 1,
}


def short_map(**options):
    return map_of(X, max_iter=40, **options)


@pytest.fixture(scope="module")
def expected():
    return short_map(n_jobs=1)


@pytest.mark.parametrize("count", [2, 7, 16])
def test_any_number_of_threads(expected, count):
    adata = annotated(X)
    make_maps(adata, [MapOptions(use_rep="rep", max_iter=40)], Run(threads=count))
    np.testing.assert_array_equal(adata.obsm["X_tsne"], expected)


def test_worker_processes(expected, worker_client):
    seen = []
    np.testing.assert_array_equal(short_map(client=worker_client, progress=seen.append), expected)
    assert max(event.workers for event in seen) == 2


def test_workers_read_each_block_once_while_the_driver_dawdles(worker_client, tmp_path):
    """Were the shards released early, Dask would quietly compute them again from the input."""

    def read(block):
        with (tmp_path / "reads").open("a") as file:
            file.write("x")
        return block

    def dawdle(event):
        if (event.note, event.done) == ("searching", 20):
            gc.collect()
            time.sleep(0.3)

    matrix = da.from_array(X, chunks=(4096, -1)).map_blocks(read, meta=X[:0])
    map_of(matrix, max_iter=1, client=worker_client, progress=dawdle)
    assert (tmp_path / "reads").read_text() == "xxx"


def test_the_current_client_is_used(worker_client):
    seen = []
    with Client(worker_client.scheduler.address):
        map_of(X[:200], max_iter=1, progress=seen.append)
    assert max(event.workers for event in seen) == 2


@pytest.mark.slow
def test_one_to_four_workers_and_a_worker_killed_at_each_step(expected):
    with Client(n_workers=1, **LOCAL) as client:
        np.testing.assert_array_equal(short_map(client=client), expected)
        client.cluster.scale(4)
        client.wait_for_workers(4)
        np.testing.assert_array_equal(short_map(client=client), expected)
        left = {"reading", "start", "buckets", "measuring recall", "probes", "searching"}

        def kill(event):
            if event.note in left and (event.note != "searching" or event.done > 30):
                left.remove(event.note)
                holders = client.has_what()
                busiest = max(holders, key=lambda worker: len(holders[worker]))
                os.kill(client.run(os.getpid, workers=[busiest])[busiest], signal.SIGKILL)
                client.wait_for_workers(2)

        np.testing.assert_array_equal(short_map(client=client, progress=kill), expected)
        assert not left


def test_no_worker_arrives():
    with (
        Client(n_workers=0, **LOCAL) as client,
        pytest.raises(WorkerError, match=r"No Dask worker arrived in 0\.5 s"),
    ):
        make_maps(annotated(X), [MapOptions(use_rep="rep")], Run(client=client, worker_wait=0.5))


def test_workers_with_another_version(worker_client, monkeypatch):
    monkeypatch.setattr(on_workers, "__version__", "99")
    with pytest.raises(WorkerError, match="and 99 here"):
        short_map(client=worker_client)


def test_workers_that_cannot_see_the_file(worker_client, tmp_path):
    missing = executor.task("read-rows", open, file=tmp_path / "elsewhere.h5ad")
    with pytest.raises(WorkerError, match=r"cannot see the input.*elsewhere"):
        executor.Executor(Run(client=worker_client), "check").compute([missing])


def test_threads_are_capped(monkeypatch):
    assert threads.allowed_threads(10_000) <= len(psutil.Process().cpu_affinity())
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert threads.allowed_threads(8) == threads.allowed_threads() == 1


def test_too_little_memory_is_refused_up_front(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    with pytest.raises(ValueError, match=r"need a budget of at least .* GB.*lower the perplexity"):
        short_map()


def test_two_calls_at_once(expected):
    with ThreadPoolExecutor(2) as pool:
        for result in [pool.submit(short_map), pool.submit(short_map)]:
            np.testing.assert_array_equal(result.result(), expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_call_after_a_fork(expected):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(short_map).get(120), expected)


@pytest.mark.slow
def test_no_writable_cache_and_a_cache_that_two_processes_fill(expected, tmp_path):
    np.save(tmp_path / "X.npy", X)
    (tmp_path / "file").touch()
    script = (
        "import sys, anndata, numpy, scale_tsne\n"
        "adata = anndata.AnnData(obsm={'rep': (X := numpy.load('X.npy'))}, shape=(len(X), 0))\n"
        "scale_tsne.tl.tsne(adata, use_rep='rep', max_iter=40, "
        "progress=lambda event: print(event.note))\n"
        "numpy.save(sys.argv[1], adata.obsm['X_tsne'])"
    )
    caches = [tmp_path / "file" / "below", tmp_path / "cache", tmp_path / "cache"]
    for wave in (caches, caches[-1:]):
        runs = [
            subprocess.Popen(
                [sys.executable, "-c", script, str(i)],
                cwd=tmp_path,
                env=os.environ | {"NUMBA_CACHE_DIR": str(c)},
                stdout=subprocess.PIPE,
            )
            for i, c in enumerate(wave)
        ]
        said_compiling = [b"compiling" in run.communicate()[0] for run in runs]
        assert said_compiling[-1] == (wave is caches)
        assert [run.wait() for run in runs] == [0] * len(wave)
        for index in range(len(wave)):
            np.testing.assert_array_equal(np.load(tmp_path / f"{index}.npy"), expected)
    assert list(caches[1].rglob("*.nbc"))


@pytest.mark.parametrize("stage", ["check", "neighbors", "affinities", "layout"])
def test_an_interrupt_leaves_nothing_behind_and_the_checkpoint_continues(expected, stage, tmp_path):
    adata, steps = annotated(X), []

    def interrupt(event):
        if event.stage == stage and event.done > 0:
            _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt):
        scale_tsne.tl.tsne(
            adata, use_rep="rep", max_iter=40, progress=interrupt, checkpoint=tmp_path
        )
    assert (set(adata.obsm), dict(adata.uns)) == ({"rep"}, {})
    for thread in threading.enumerate():
        if thread.name.startswith("scale-tsne"):
            thread.join(30)
            assert not thread.is_alive()
    again = short_map(
        checkpoint=tmp_path, progress=lambda event: steps.append((event.stage, event.done))
    )
    np.testing.assert_array_equal(again, expected)
    assert (("layout", 0) in steps) == (stage != "layout")


def test_a_checkpoint_from_other_data_or_options_is_refused(tmp_path):
    map_of(X[:300], max_iter=10, checkpoint=tmp_path)
    changed = X[:300].copy()
    changed[299, 9] += 1
    with pytest.raises(ValueError, match="other data"):
        map_of(changed, max_iter=10, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="other dof"):
        map_of(X[:300], max_iter=10, dof=2, checkpoint=tmp_path)
    for file in tmp_path.glob("p-*.npz"):
        file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(ValueError, match="damaged"):
        map_of(X[:300], max_iter=10, checkpoint=tmp_path)


def test_a_checkpoint_that_cannot_be_saved_does_not_cost_the_map(expected, tmp_path):
    def remove_folder(event):
        if event.stage == "neighbors" and (tmp_path / "gone").exists():
            (tmp_path / "gone").rmdir()

    with pytest.warns(TSNEWarning, match="Could not save a checkpoint"):
        np.testing.assert_array_equal(
            short_map(checkpoint=tmp_path / "gone", progress=remove_folder), expected
        )


def test_maps_that_share_a_search_equal_those_made_alone(expected):
    adata, searches = annotated(X), []
    maps = [
        MapOptions(use_rep="rep", max_iter=40, key_added=f"seed{seed}", random_state=seed)
        for seed in (1, 0)
    ]
    make_maps(adata, maps, Run(listener=lambda event: searches.append((event.note, event.done))))
    np.testing.assert_array_equal(adata.obsm["seed0"], expected)
    np.testing.assert_array_equal(adata.obsm["seed1"], short_map(random_state=1))
    assert searches.count(("searching", 100)) == 1
