"""Workflows on a real SLURM: a private one of two nodes, which .ci/slurm starts on loopback."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from workflow_tools import (
    AWKWARD,
    command,
    log_of,
    maps_of,
    record_of,
    wait_for,
    write_cells,
    write_workflow,
)

SCRIPT = Path(__file__).parents[2] / ".ci" / "slurm"
CLUSTER = {"type": "slurm", "cores": 2, "interface": "lo", "walltime": "00:20:00"}
TSNE = {"max_iter": 3000}  # long enough for a test to catch the descent under way
N_CELLS = 2000


def _why_not():
    path = f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin"
    if not all(
        shutil.which(name, path=path) for name in ("slurmctld", "slurmd", "munged", "sbatch")
    ):
        return "there is no SLURM here (Debian: slurm-wlm and munge)"
    return "" if os.geteuid() == 0 else "only root can start a private SLURM"


pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(_why_not()), reason=_why_not())]


@pytest.fixture(scope="module", autouse=True)
def slurm():
    with (
        tempfile.TemporaryDirectory(prefix="slurm-") as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        subprocess.run([SCRIPT, "start", folder], check=True)
        try:
            yield
        finally:
            subprocess.run([SCRIPT, "stop", folder], check=True)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    file = write_workflow(tmp_path_factory.mktemp("unbroken"), tsne=TSNE)
    write_cells(file.parent / "in.h5ad", N_CELLS)
    command("run", file)
    return maps_of(file)


def submit(folder, name="flow", **cluster):
    file = write_workflow(
        folder, name, tsne=TSNE, cluster=CLUSTER | cluster, checkpoint_interval="0s"
    )
    write_cells(folder / "in.h5ad", N_CELLS)
    return file, re.search(r"Submitted job (\d+)", command("submit", file))[1]


def queue():
    return subprocess.check_output(["squeue", "--noheader", "--format=%i"], text=True).split()


def state_of(job):
    return dict(
        re.findall(
            r"(\w+)=(\S*)", subprocess.check_output(["scontrol", "show", "job", job], text=True)
        )
    )


def outputs_of(file):
    return "\n".join(
        f"{path.name}:\n{path.read_text()}"
        for path in (file.with_suffix(".run") / "jobs").glob("*.log")
    )


def wait_on(file, condition):
    wait_for(lambda: condition() or not queue(), explain=lambda: outputs_of(file))
    assert condition(), outputs_of(file)


def in_the_descent(file):
    return any((file.with_suffix(".run") / "checkpoints").glob("*descent*.npz"))


def driver_of(file):
    return next(
        process
        for process in psutil.process_iter(["cmdline"])
        if str(file) in (process.info["cmdline"] or ())
    )


def test_submit_a_worker_job_and_the_map(tmp_path, unbroken):
    file, job = submit(
        tmp_path / AWKWARD, AWKWARD, workers={"jobs": 1, "cores": 1}, directives="--mem-per-cpu=2G"
    )
    wait_on(file, lambda: in_the_descent(file))
    driver = driver_of(file)
    driver.suspend()
    try:  # the worker's job ends while the driver's still runs
        wait_on(file, lambda: queue() == [job])
    finally:
        driver.resume()
    wait_on(file, lambda: not queue())

    assert state_of(job)["JobState"] == "COMPLETED", outputs_of(file)
    assert maps_of(file) == unbroken
    assert "workers: 1" in log_of(file)
    assert re.search(r"Registered to: +tls://127\.0\.0\.1", outputs_of(file))
    assert not list(tmp_path.rglob("key.pem"))
    assert not list(tmp_path.rglob("oops"))
    assert record_of(file)["attempts"][0]["job_id"] == job
    assert "nothing to do" in command("submit", file)


def test_a_real_walltime_requeues_and_changes_no_bit(tmp_path, unbroken):
    file, job = submit(tmp_path, walltime="00:01:00")
    wait_on(file, lambda: in_the_descent(file))

    # Holding the driver makes its descent outlast the walltime on a machine of any speed.
    # SLURM's warning wakes it.
    with suppress(
        StopIteration, psutil.NoSuchProcess
    ):  # on a slow machine the warning has come already
        driver_of(file).suspend()
    wait_on(file, lambda: state_of(job)["Restarts"] != "0")
    subprocess.run(
        ["scontrol", "update", f"JobId={job}", "TimeLimit=20"], check=True
    )  # one minute may not be enough
    wait_on(file, lambda: not queue())

    attempts = record_of(file)["attempts"]
    assert (attempts[0]["exit_status"], attempts[-1]["exit_status"]) == (75, 0), outputs_of(file)
    assert "SIGUSR1" in attempts[0]["message"]
    assert {attempt["job_id"] for attempt in attempts} == {job}
    assert int(state_of(job)["Restarts"]) == len(attempts) - 1
    assert maps_of(file) == unbroken


def test_a_worker_on_each_node_of_one_allocation(tmp_path, unbroken):
    file, job = submit(tmp_path, nodes=2, cores=1)
    wait_on(file, lambda: not queue())
    assert (state_of(job)["JobState"], state_of(job)["NodeList"]) == ("COMPLETED", "node[1-2]"), (
        outputs_of(file)
    )
    assert "Started a worker on each of 2 nodes" in log_of(file)
    assert re.search("workers: [12]", log_of(file))
    assert maps_of(file) == unbroken


@pytest.mark.parametrize(
    "how", [[], ["--batch", "--signal=USR1"]], ids=["scancel", "no requeues left"]
)
def test_a_stopped_job_stays_stopped_and_takes_its_queued_workers_along(tmp_path, how):
    never_starts = {"jobs": 2, "cores": 8}
    subprocess.run(
        ["sbatch", "--nodes=2", "--job-name=filler", "--output=/dev/null", "--wrap=sleep 600"],
        check=True,
    )
    file, job = submit(tmp_path, workers=never_starts, requeues=0 if how else 5)
    try:
        wait_on(file, lambda: log_of(file).count("Submitted worker job") == 2)
        assert next(tmp_path.rglob("key.pem")).parent.stat().st_mode & 0o077 == 0
        subprocess.run(["scancel", *how, job], check=True)
        wait_on(file, lambda: len(queue()) == 1)
    finally:
        subprocess.run(["scancel", "--name=filler"], check=True)
    wait_on(file, lambda: not queue())
    assert [attempt["exit_status"] for attempt in record_of(file)["attempts"]] == [75]
    assert state_of(job)["Restarts"] == "0"


def test_workers_that_die_as_they_start_are_not_waited_for(tmp_path):
    write_cells(tmp_path / "in.h5ad")
    cluster = CLUSTER | {"workers": {"jobs": 2, "cores": 1}, "setup": ["exit 3"], "wait": "5m"}
    assert "The workers ended before" in command(
        "run", write_workflow(tmp_path, cluster=cluster), status=1
    )


@pytest.mark.parametrize(
    ("verb", "cluster"),
    [("submit", {"queue": "nowhere"}), ("run", {"workers": {"queue": "nowhere"}})],
)
def test_a_refusal_by_the_scheduler_is_passed_on(tmp_path, verb, cluster):
    write_cells(tmp_path / "in.h5ad")
    printed = command(verb, write_workflow(tmp_path, cluster=CLUSTER | cluster), status=2)
    assert "invalid partition specified: nowhere" in printed
