import gc
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
signal.signal(
    signal.SIGINT, signal.default_int_handler
)  # a shell starts background jobs with it ignored
# zarr replaces thousands of small files, each of which waits for a disk.
if os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 12e9:
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")
# Idle threads of OpenBLAS and OpenMP sleep at once, rather than spin on another test's core.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# The tests start many processes, which should not each compile the libraries.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# jsonschema would import it to check IRIs, which no schema here has. That takes seconds.
sys.modules["rfc3987_syntax"] = None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports leave little garbage, and each search for it walks all that came before.

    The search is not disabled: Dask would note that as it is imported, and keep it so.
    """
    usual = gc.get_threshold()
    gc.set_threshold(10**7)
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(*usual)


@pytest.fixture(scope="module", autouse=True)
def short_garbage_collections():
    """What outlives a file of tests is mostly libraries and compiled code: walk it only once."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def worker_client():
    """Two real single-threaded worker processes. It is not the current client: pass it."""
    import dask
    from distributed import Client

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    # It idles through most tests, and would spend 7% of a core on watching itself.
    quiet = {
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.system-monitor.interval": "10s",
        "distributed.worker.memory.monitor-interval": "5s",
        "distributed.worker.profile.enabled": False,
    }
    with dask.config.set(quiet):
        client = Client(set_as_default=False, **options)
    with client:
        yield client


@pytest.fixture
def share_of_cores(monkeypatch):
    """For tests that judge many maps, whose bits do not depend on the threads.

    Threads that lack a core of their own spend much of a descent waiting for each other.
    """
    from dask.system import cpu_count

    share = cpu_count() // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    monkeypatch.setattr("dask.system.cpu_count", lambda: max(share, 1))


@pytest.fixture
def mudata():
    try:
        import mudata
    except TypeError as error:  # mudata 0.4.1 beside anndata 0.14
        pytest.skip(f"mudata cannot be imported beside this anndata: {error}")
    return mudata


@pytest.fixture
def disk():
    """A folder to spill to, which `tmp_path` is not where it lies in memory."""
    with tempfile.TemporaryDirectory(
        dir="/var/tmp" if os.access("/var/tmp", os.W_OK) else None
    ) as folder:
        yield Path(folder)
