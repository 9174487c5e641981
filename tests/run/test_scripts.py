"""Job scripts for every scheduler, as rendered. test_slurm.py runs SLURM's."""

import json
import re
import signal
import subprocess
import sys

import pytest
from dask.utils import parse_bytes
from workflow_tools import AWKWARD, command, write_cells, write_workflow

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import allowed_threads
from scale_tsne._errors import InputError
from scale_tsne._run.schedulers import scripts
from scale_tsne._run.schedulers.settings import PbsOrLsf
from scale_tsne._run.schedulers.site import Site
from scale_tsne._run.schedulers.workers import workers_for
from scale_tsne._run.workflow.workflow import load_workflow

KINDS = ["slurm", "pbs", "lsf", "sge"]
ESTIMATE = Estimate(driver=10 * 2**30, worker=2**30)


@pytest.fixture(autouse=True)
def lsf_counts_megabytes(tmp_path, monkeypatch):
    (tmp_path / "lsf.conf").write_text("LSF_UNIT_FOR_LIMITS=MB\n")
    monkeypatch.setenv("LSF_ENVDIR", str(tmp_path))


def render(folder, name="flow", **cluster):
    workflow = load_workflow(write_workflow(folder, name, cluster={"workers": {}} | cluster))
    cluster = workflow.spec.cluster
    worker = scripts.worker_job(workflow.site, cluster, ESTIMATE, "tls://[::1]:1", folder)
    return scripts.driver_script(workflow.site, cluster, ESTIMATE), worker.job_script()


def requested_bytes(script):
    if lsf := re.search(r"#BSUB -M (\d+)", script):
        return int(lsf[1]) * 10**6
    return int(re.search(r"mem(?:_free)?=(\d+)(M|mb)\n", script)[1]) * 2**20


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        (
            "slurm",
            [
                "-t 12:00:00",
                "-p long",
                "-A 007",
                "--cpus-per-task=4",
                "--signal=B:USR1@300",
                "--requeue",
            ],
        ),
        ("pbs", ["-l walltime=12:00:00", "-q long", "-A 007", "-l select=1:ncpus=4:mem=16384mb"]),
        (
            "lsf",
            [
                "-W 12:00",
                "-q long",
                '-P "007"',
                "-n 4",
                '-R "span[hosts=1]"',
                '-R "rusage[mem=16384MB]"',
            ],
        ),
        (
            "sge",
            [
                "-l h_rt=12:00:00",
                "-q long",
                "-P 007",
                "-pe smp 4",
                "-l mem_free=16384M",
                "-l s_rt=42900",
            ],
        ),
    ],
)
def test_the_header_asks_for_what_the_file_says(tmp_path, kind, lines):
    sizes = {"walltime": "12:00:00", "cores": 4, "memory": "16GiB"}
    driver, worker = render(
        tmp_path, type=kind, queue="long", account="007", directives="-x y", **sizes
    )
    header = [line.partition(" ")[2] for line in driver.splitlines() if line.startswith("#")]
    assert {*lines, "-x y"} <= set(header)
    assert all(f" {line}\n" in worker for line in [*lines[:3], "-x y"])


@pytest.mark.parametrize(
    ("kind", "directive", "gone", "kept"),
    [
        ("slurm", "--mem-per-cpu=4G", ["--mem="], ["--cpus-per-task="]),
        ("slurm", "--mem-bind=local", [], ["--mem="]),
        ("slurm", "--time=2-0 -c2", ["-t 04", "--cpus-per-task="], ["--mem="]),
        ("slurm", "--no-requeue", ["--requeue"], ["-t 04"]),
        ("pbs", "-l select=1:ncpus=2:mem=3gb:ngpus=1", ["ncpus=8"], ["walltime=04"]),
        ("pbs", "-l mem=3gb,walltime=9:00:00", ["select", "mb", "walltime=04"], ["-l ncpus=8"]),
        ("pbs", "-l nodes=1:ppn=8", ["select", "ncpus"], ["-l mem="]),
        ("lsf", '-R "select[avx2] rusage[tmp=5,mem=4000]"', ["MB]"], ["span[hosts=1]", "-M "]),
        ("lsf", '-R "rusage[tmp=5]" -W 30', ["-W 04"], ["rusage[mem="]),
        ("sge", "-l h_vmem=4G,h_rt=600", ["mem_free", "h_rt=04", "s_rt"], ["-pe smp"]),
        ("sge", "-pe threads 4", ["-pe smp"], ["mem_free"]),
    ],
)
def test_a_directive_replaces_ours_for_its_resource(tmp_path, kind, directive, gone, kept):
    for script in render(tmp_path, type=kind, directives=[directive]):
        header = "\n".join(line for line in script.splitlines() if line.startswith("#"))
        assert header.endswith(f" {directive}")
        assert not [part for part in gone if part in header] and all(
            part in header for part in kept
        )


def test_a_worker_is_limited_to_what_a_directive_gives_it(tmp_path):
    _, worker = render(tmp_path, type="slurm", directives="--mem-per-cpu=1G", workers={"cores": 2})
    assert "--memory-limit 1.90GiB" in worker


@pytest.mark.parametrize(("kind", "cancel"), [("lsf", "bkill"), ("pbs", "qdel")])
def test_a_refusal_keeps_its_reason_and_the_jobs_before_it_are_cancelled(
    tmp_path, monkeypatch, kind, cancel
):
    """Against stand-ins that take one job from standard input, and refuse the next."""
    submit = (
        'test -e first && { echo "Pending job threshold reached" >&2; exit 255; }; '
        'cat >first; echo "Job <41>"'
    )
    for name, text in {
        "bsub": submit,
        "qsub": submit,
        cancel: f'echo "$@" >{tmp_path}/cancelled',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    (tmp_path / "tls").mkdir()
    (tmp_path / "tls" / "key.pem").write_text("the user's own")
    cluster = PbsOrLsf(type=kind, workers={"jobs": 2}, interface="lo")
    site = Site(cluster, tmp_path / "flow.yaml", tmp_path)
    with (
        pytest.raises(InputError, match=r"\(Pending job threshold reached\)"),
        workers_for(Run(), site, ESTIMATE, print),
    ):
        pass
    assert (tmp_path / "cancelled").read_text() == "41\n"
    assert [path.name for path in (tmp_path / "jobs").iterdir()] == ["first"]
    assert "tls://127.0.0.1" in (tmp_path / "jobs" / "first").read_text()
    assert (tmp_path / "tls" / "key.pem").read_text() == "the user's own"


@pytest.mark.parametrize(
    "name", ["SLURM_CPUS_ON_NODE", "NSLOTS", "NCPUS", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC"]
)
def test_a_job_takes_only_the_cores_that_it_was_given(monkeypatch, name):
    monkeypatch.setattr("dask.system.cpu_count", lambda: 64)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setenv(name, "3")
    assert (allowed_threads(), allowed_threads(16), allowed_threads(-2)) == (3, 3, 2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("memory", ["8GB", "8GiB", "1.999GiB", "100GB"])
def test_the_request_covers_the_workers_limit(tmp_path, kind, memory):
    _, worker = render(tmp_path, type=kind, workers={"memory": memory, "cores": 3})
    limit = parse_bytes(re.search(r"--memory-limit (\S+)", worker)[1])
    assert (
        0.9 * parse_bytes(memory)
        < limit
        < parse_bytes(memory)
        <= requested_bytes(worker)
        < 1.01 * parse_bytes(memory)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_memory_that_is_left_out_comes_from_the_estimate(tmp_path, kind):
    driver, worker = render(tmp_path, type=kind)
    assert ESTIMATE.driver < requested_bytes(driver) < 1.5 * ESTIMATE.driver
    assert ESTIMATE.worker / 0.6 < requested_bytes(worker) < 4 * ESTIMATE.worker


@pytest.mark.parametrize("kind", KINDS)
def test_paths_stay_text_when_the_scripts_are_run(tmp_path, monkeypatch, kind):
    folder = tmp_path / AWKWARD
    (folder / f"{AWKWARD}.run" / "jobs").mkdir(parents=True)
    (folder / "echo.py").write_text(
        "import json, sys; json.dump(sys.argv[1:], open(__file__ + '.json', 'w'))"
    )
    (folder / "python").write_text(
        f'#!/bin/sh\nexec "{sys.executable}" -S "${{0%python}}echo.py" "$@"\n'
    )
    (folder / "python").chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(folder / "python"))

    def arguments(script):
        assert "oops" not in "".join(
            line for line in script.splitlines() if line.startswith("#")
        ).replace("_oops", "")
        subprocess.run(["bash"], input=script, text=True, cwd=tmp_path, check=True)
        return json.loads((folder / "echo.py.json").read_text())

    driver, worker = map(arguments, render(folder, AWKWARD, type=kind))
    assert driver == ["-m", "scale_tsne", "run", str(folder / f"{AWKWARD}.yaml")]
    assert worker[2] == "tls://[::1]:1"
    assert list(folder.glob("ended-*"))
    assert not list(tmp_path.rglob("oops"))


def test_a_dry_run_prints_both_scripts_and_needs_no_scheduler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    write_cells(tmp_path / "in.h5ad")
    cluster = {"type": "pbs", "workers": {"jobs": 3, "cores": 2}, "setup": ["module load python"]}
    printed = command("submit", write_workflow(tmp_path, cluster=cluster), "--dry-run")
    assert printed.count("#!/usr/bin/env bash") == printed.count("\nmodule load python\n") == 2
    assert "--protocol tls" in printed
    assert "TLS" not in command(
        "submit", write_workflow(tmp_path, cluster=cluster | {"tls": False}), "--dry-run"
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["flow.yaml", "in.h5ad", "lsf.conf"]


@pytest.mark.parametrize(
    ("verb", "sections", "words"),
    [
        (["submit"], {}, "names no batch scheduler"),
        (["submit"], {"cluster": {"type": "lsf"}}, "There is no bsub"),
        (["run"], {"cluster": {"type": "slurm", "nodes": 2}}, "needs a SLURM allocation"),
        (
            ["submit", "--dry-run"],
            {"cluster": {"type": "slurm", "memory": "1MB"}},
            "cluster.memory is",
        ),
        (
            ["submit", "--dry-run"],
            {"cluster": {"type": "sge", "workers": {"memory": "1MB"}}},
            "workers.memory is",
        ),
        (
            ["submit", "--dry-run"],
            {"cluster": {"type": "slurm"}, "tsne": {"use_rep": "X_scvi"}},
            "X_scvi",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_it_is_queued(
    tmp_path, monkeypatch, verb, sections, words
):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    write_cells(tmp_path / "in.h5ad")
    assert words in command(*verb, write_workflow(tmp_path, **sections), status=2)


def test_rendering_a_script_leaves_ctrl_c_as_it_was(tmp_path):
    render(tmp_path, type="slurm")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
