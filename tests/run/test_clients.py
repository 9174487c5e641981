"""Worker processes on this machine."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from workflow_tools import wait_for

SCRIPT = """
import signal, sys
from scale_tsne._run.schedulers.clients import local_client
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with local_client(1, 1):
        sys.exit("the interrupt was lost")
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.slow
def test_ctrl_c_while_workers_start_is_quiet_and_leaves_none():
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT], stderr=subprocess.PIPE, start_new_session=True
    ) as driver:
        children = psutil.Process(driver.pid).children
        workers = wait_for(
            lambda: [child for child in children() if "spawn_main" in " ".join(child.cmdline())]
        )
        os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
        assert (driver.communicate(timeout=200)[1], driver.returncode) == (b"", 130)
    assert not any(worker.is_running() for worker in workers)
