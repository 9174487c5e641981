"""A study on hosts that share only the input and the output, over links with delay."""

import sys
from contextlib import contextmanager

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from network_tools import Network, NoNamespaces
from workflow_tools import command, wait_for

from scale_tsne.datasets import simulated_counts

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

N_CELLS = 30_000
N_WORKERS = 4
DELAY = 0.005  # seconds, each way
SCHEDULER = "tcp://192.0.2.1:8786"  # the first host
STUDY = (
    "--counts --n-top-genes 200 --n-comps 10 --correct batch --doublets --leiden 1 --max-iter 20"
)
# By default Dask takes 30 s to give up a silent peer.
IMPATIENT = {
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "10s",
}


class Cluster:
    def __init__(self, network, folder):
        self.network, self.folder = network, folder
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        self.scheduler = self._start_dask("scheduler", "scheduler")
        self.workers = []
        for _ in range(N_WORKERS):
            self.add_worker()
        for worker in self.workers:
            self.wait_until_joined(worker)

    def add_worker(self):
        flags = f"{SCHEDULER} --nthreads 1 --no-nanny --local-directory {self.folder / 'dask'}"
        self.workers.append(self._start_dask(f"worker-{len(self.workers)}", "worker", flags))
        return self.workers[-1]

    def wait_until_joined(self, worker):
        wait_for(lambda: "Registered to" in worker.log.read_text(), explain=worker.log.read_text)

    def _start_dask(self, name, program, flags=""):
        flags += " --no-dashboard --dashboard-address 127.0.0.1:0"
        line = [sys.executable, "-m", f"distributed.cli.dask_{program}", *flags.split()]
        return self.network.start(name, line, hidden=self.scratch, environment=IMPATIENT)

    @contextmanager
    def running(self, source, name):
        """The host of a driver, which must then finish."""
        line = [sys.executable, "-m", "scale_tsne", *study_of(source, self.folder / name)]
        line += ["--scheduler", SCHEDULER, "--scratch", self.scratch]
        driver = self.network.start(name, line, environment=IMPATIENT)
        yield driver
        assert driver.process.wait(600) == 0, driver.log.read_text()

    def bytes_of_a_study(self, source, name):
        """Those on the driver's link, and on the scheduler's, which a batch job's driver hosts."""
        before = self.scheduler.traffic
        with self.running(source, name) as driver:
            pass
        return driver.traffic, self.scheduler.traffic - before


def study_of(source, output):
    markers = ["--markers", output.with_suffix(".csv")]
    return ["embed", source, *STUDY.split(), *markers, "-o", output.with_suffix(".zarr")]


def assert_same(found, expected):
    one, other = (ad.read_zarr(path.with_suffix(".zarr")) for path in (found, expected))
    assert (one.X != other.X).nnz == 0
    for key in ("connectivities", "distances"):
        assert (one.obsp[key] != other.obsp[key]).nnz == 0
    pd.testing.assert_frame_equal(one.obs, other.obs, check_exact=True)
    assert set(one.obsm) == set(other.obsm) >= {"X_pca", "X_tsne"}
    for key in one.obsm:
        np.testing.assert_array_equal(one.obsm[key], other.obsm[key])
    assert found.with_suffix(".csv").read_text() == expected.with_suffix(".csv").read_text()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("network")


@pytest.fixture(scope="module")
def cluster(folder):
    with Network(folder, DELAY) as network:
        try:
            started = Cluster(network, folder)
        except (NoNamespaces, FileNotFoundError) as error:
            pytest.skip(f"network namespaces cannot be made here: {error}")
        yield started


@pytest.fixture(scope="module")
def bytes_of_counts(cluster, folder):
    """Writes the same cells and genes twice: deep, and with a quarter of the entries."""
    cells = simulated_counts(N_CELLS, n_batches=2)
    deep = sp.hstack([cells.X] * 4, format="csr")
    shallow = deep.copy()
    shallow.data *= np.random.default_rng(0).random(deep.nnz) < 0.25
    shallow.eliminate_zeros()
    sizes = {}
    for name, counts in (("shallow", shallow), ("deep", deep)):
        ad.AnnData(counts, cells.obs[["batch"]]).write_h5ad(folder / f"{name}.h5ad")
        sizes[name] = counts.data.nbytes + counts.indices.nbytes
    return sizes


@pytest.fixture(scope="module")
def on_threads(folder, bytes_of_counts):
    command(*study_of(folder / "shallow.h5ad", folder / "threads"))
    return folder / "threads"


def test_the_counts_do_not_pass_through_the_driver(cluster, folder, bytes_of_counts, on_threads):
    shallow = cluster.bytes_of_a_study(folder / "shallow.h5ad", "of-shallow")
    assert_same(folder / "of-shallow", on_threads)
    assert all(worker.sent > 10**6 for worker in cluster.workers)  # each did a part
    deep = cluster.bytes_of_a_study(folder / "deep.h5ad", "of-deep")
    print(f"Counts: {bytes_of_counts}. Driver and scheduler: {shallow} shallow, {deep} deep.")
    more_counts = bytes_of_counts["deep"] - bytes_of_counts["shallow"]
    for few, many in zip(shallow, deep, strict=True):
        assert many - few < 0.05 * more_counts
    of_driver, _ = deep
    assert of_driver < 0.2 * bytes_of_counts["deep"]


def test_workers_that_are_killed_cut_off_or_added_change_no_bit(cluster, folder, on_threads):
    killed, cut_off, *_ = cluster.workers
    with cluster.running(folder / "shallow.h5ad", "troubled") as driver:

        def once_it_has_sent(worker, n_bytes):
            """More than its heartbeats: it holds counts by then, and is sending their sums."""
            enough = worker.sent + n_bytes
            wait_for(lambda: worker.sent > enough or driver.process.poll() is not None)
            assert driver.process.poll() is None, driver.log.read_text()

        once_it_has_sent(killed, 200_000)
        killed.kill()
        added = cluster.add_worker()
        once_it_has_sent(cut_off, 1_000_000)
        cut_off.cut_off()
    assert_same(folder / "troubled", on_threads)
    assert added.sent > 10**6
