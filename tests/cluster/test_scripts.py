"""Job scripts for every scheduler, as rendered. tests/test_workflow_slurm.py runs SLURM's."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from dask.utils import parse_bytes
from workflow_tools import AWKWARD, command, write_cells, write_workflow

from scale_tsne._cluster import scripts
from scale_tsne._workflow.workflow import load_workflow

KINDS = ["slurm", "pbs", "lsf", "sge"]
ESTIMATE = SimpleNamespace(driver=10 * 2**30, worker=2**30)


@pytest.fixture(autouse=True)
def lsf_counts_megabytes(tmp_path, monkeypatch):
    (tmp_path / "lsf.conf").write_text("LSF_UNIT_FOR_LIMITS=MB\n")
    monkeypatch.setenv("LSF_ENVDIR", str(tmp_path))


def render(folder, name="flow", **cluster):
    workflow = load_workflow(write_workflow(folder, name, cluster={"workers": {}} | cluster))
    cluster = workflow.spec.cluster
    worker = scripts.worker_job(workflow.site, cluster, ESTIMATE, "tls://[::1]:1", folder / "worker-0")
    return scripts.driver_script(workflow.site, cluster, ESTIMATE), worker.job_script()


def requested_bytes(script):
    if slots := re.search(r"-pe smp (\d+)", script):
        return int(slots[1]) * int(re.search(r"mem_free=(\d+)M", script)[1]) * 2**20
    if lsf := re.search(r"#BSUB -M (\d+)", script):
        return int(lsf[1]) * 10**6
    return int(re.search(r"mem=(\d+)(M|mb)\n", script)[1]) * 2**20


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("slurm", ["-t 12:00:00", "-p long", "-A 007", "--cpus-per-task=4", "--signal=B:USR1@300", "--requeue"]),
        ("pbs", ["-l walltime=12:00:00", "-q long", "-A 007", "-l select=1:ncpus=4:mem=16384mb"]),
        ("lsf", ["-W 12:00", "-q long", '-P "007"', "-n 4", '-R "span[hosts=1]"']),
        ("sge", ["-l h_rt=12:00:00", "-q long", "-P 007", "-pe smp 4", "-l mem_free=4096M", "-notify"]),
    ],
)
def test_the_header_asks_for_what_the_file_says(tmp_path, kind, lines):
    sizes = {"walltime": "12:00:00", "cores": 4, "memory": "16GiB"}
    driver, worker = render(tmp_path, type=kind, queue="long", account="007", directives="-x y", **sizes)
    header = [line.partition(" ")[2] for line in driver.splitlines() if line.startswith("#")]
    assert {*lines, "-x y"} <= set(header)
    assert all(f" {line}\n" in worker for line in [*lines[:3], "-x y"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("memory", ["8GB", "8GiB", "1.999GiB", "100GB"])
def test_the_request_covers_the_workers_limit(tmp_path, kind, memory):
    _, worker = render(tmp_path, type=kind, workers={"memory": memory, "cores": 3})
    limit = parse_bytes(re.search(r"--memory-limit (\S+)", worker)[1])
    assert (
        0.9 * parse_bytes(memory) < limit < parse_bytes(memory) <= requested_bytes(worker) < 1.01 * parse_bytes(memory)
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
    (folder / "echo.py").write_text("import json, sys; json.dump(sys.argv[1:], open(__file__ + '.json', 'w'))")
    (folder / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "${{0%python}}echo.py" "$@"\n')
    (folder / "python").chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(folder / "python"))

    def arguments(script):
        assert "oops" not in "".join(line for line in script.splitlines() if line.startswith("#")).replace("_oops", "")
        subprocess.run(["bash"], input=script, text=True, cwd=tmp_path, check=True)
        return json.loads((folder / "echo.py.json").read_text())

    driver, worker = map(arguments, render(folder, AWKWARD, type=kind))
    assert driver == ["-m", "scale_tsne", "run", str(folder / f"{AWKWARD}.yaml")]
    assert worker[2] == "tls://[::1]:1"
    assert (folder / "worker-0").exists()
    assert not list(tmp_path.rglob("oops"))


def test_a_dry_run_prints_both_scripts_and_needs_no_scheduler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    write_cells(tmp_path / "in.h5ad")
    cluster = {"type": "pbs", "workers": {"jobs": 3, "cores": 2}, "setup": ["module load python"]}
    printed = command("submit", write_workflow(tmp_path, cluster=cluster), "--dry-run")
    assert printed.count("#!/usr/bin/env bash") == printed.count("\nmodule load python\n") == 2
    assert "--protocol tls" in printed
    assert "TLS" not in command("submit", write_workflow(tmp_path, cluster=cluster | {"tls": False}), "--dry-run")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["flow.yaml", "in.h5ad", "lsf.conf"]


@pytest.mark.parametrize(
    ("verb", "sections", "words"),
    [
        (["submit"], {}, "names no batch scheduler"),
        (["submit"], {"cluster": {"type": "lsf"}}, "There is no bsub"),
        (["run"], {"cluster": {"type": "slurm", "nodes": 2}}, "needs a SLURM allocation"),
        (["submit", "--dry-run"], {"cluster": {"type": "slurm", "memory": "1MB"}}, "cluster.memory is"),
        (["submit", "--dry-run"], {"cluster": {"type": "sge", "workers": {"memory": "1MB"}}}, "workers.memory is"),
        (["submit", "--dry-run"], {"cluster": {"type": "slurm"}, "tsne": {"use_rep": "X_scvi"}}, "X_scvi"),
    ],
)
def test_what_cannot_work_is_refused_before_it_is_queued(tmp_path, monkeypatch, verb, sections, words):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    write_cells(tmp_path / "in.h5ad")
    assert words in command(*verb, write_workflow(tmp_path, **sections), status=2)
