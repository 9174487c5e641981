import os
import shutil
import signal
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
    from distributed import Client

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with Client(set_as_default=False, **options) as client:
        yield client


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
