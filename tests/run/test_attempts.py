"""`scale-tsne run`: the maps, the log, the record, and when there is nothing to do."""

import os
import re
import shutil
import signal
import socket
from pathlib import Path

import anndata
import dask
import numpy as np
import pytest
import zarr
from workflow_tools import command, log_of, maps_of, record_of, write_cells, write_workflow

import scale_tsne
from scale_tsne._engine.runtime.run import Run
from scale_tsne._run.workflow import attempt
from scale_tsne._run.workflow.history import holding_workdir
from scale_tsne._run.workflow.workflow import load_workflow

QUICK = {"max_iter": 60, "perplexity": 10}
NOTHING = "there is nothing to do"


@pytest.fixture
def folder(tmp_path):
    write_cells(tmp_path / "in.h5ad")
    return tmp_path


def stop_in_the_layout(monkeypatch, file):
    report = Run.report

    def report_and_signal(run, stage, done, total, **details):
        if stage == "layout" and done > 0:
            os.kill(os.getpid(), signal.SIGTERM)
        return report(run, stage, done, total, **details)

    with monkeypatch.context() as patch:
        patch.setattr(Run, "report", report_and_signal)
        return command("run", file, status=75)


def test_the_one_machine_file_runs_as_shipped(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "workflows", tmp_path / "workflows")
    command("run", tmp_path / "workflows" / "one-machine.yaml")
    result = anndata.read_h5ad(tmp_path / "demo" / "workflow" / "maps.h5ad")
    assert result.obsm["X_tsne"].shape == result.obsm["X_tsne_coarse"].shape == (3000, 2)
    assert (tmp_path / "demo" / "workflow" / "maps.png").read_bytes().startswith(b"\x89PNG")


def test_several_maps_share_a_search_and_match_the_python_calls(folder):
    maps = {
        "narrow": {"perplexity": 5},
        "wide": {"perplexity": 40},
        "seeded": {"init": "random", "random_state": 3},
    }
    file = write_workflow(folder, tsne=QUICK, maps=maps)
    assert command("run", file).count("Neighbours: done") == 1
    adata = anndata.read_h5ad(folder / "in.h5ad")
    for key, options in maps.items():
        scale_tsne.tl.tsne(adata, key_added=key, **QUICK | options)
    result = anndata.read_h5ad(folder / "out.h5ad")
    assert (
        maps_of(file)["wide"] == adata.obsm["wide"].tobytes()
    )  # the shared search is this map's own
    for key in maps:
        assert result.uns[key]["params"] == adata.uns[key]["params"]
        assert result.uns[key]["kl_divergence"] == pytest.approx(
            adata.uns[key]["kl_divergence"], rel=0.02
        )


def test_the_log_and_the_record(folder):
    file = write_workflow(
        folder, tsne=QUICK, output={"path": "new/out.h5ad", "plot": "plots/map.svg"}
    )
    printed = command("run", file)
    assert printed == log_of(file)
    assert all(
        re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d [^\x1b\r]+", line)
        for line in printed.split("\n")[:-1]
    )
    record, stored = record_of(file), anndata.read_h5ad(folder / "new" / "out.h5ad").uns["tsne"]
    assert (record["format_version"], record["status"]) == (1, "finished")
    assert [each["exit_status"] for each in record["attempts"]] == [0]
    assert record["result"]["maps"]["tsne"]["kl_divergence"] == stored["kl_divergence"]
    assert not (folder / "flow.run" / "checkpoints").exists()


@pytest.mark.filterwarnings("always::scale_tsne._errors.TSNEWarning")
def test_a_warning_reaches_the_log_and_the_record(folder):
    file = write_workflow(folder, tsne=QUICK | {"perplexity": 500})
    command("run", file)
    assert re.search("Warning: .*erplexity", log_of(file))
    assert "erplexity" in record_of(file)["attempts"][0]["warnings"][0]


def test_a_finished_workflow_does_nothing_wherever_it_would_run(folder):
    file = write_workflow(folder, tsne=QUICK)
    command("run", file)
    before = {
        path: path.stat().st_mtime_ns
        for path in (folder / "out.h5ad", folder / "flow.run" / "record.json")
    }
    assert NOTHING in command("run", file)
    write_workflow(folder, tsne=QUICK | {"dof": 1}, cluster={"type": "pbs"})
    assert NOTHING in command("submit", file)
    assert before == {path: path.stat().st_mtime_ns for path in before}


def _swap_the_input_unseen(folder):
    before = (folder / "in.h5ad").stat()
    write_cells(folder / "in.h5ad", seed=1)
    os.utime(folder / "in.h5ad", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (folder / "in.h5ad").stat().st_size == before.st_size


@pytest.mark.parametrize(
    ("change", "reason", "same_map"),
    [
        (_swap_the_input_unseen, "the input file", False),
        (lambda folder: write_workflow(folder, tsne=QUICK | {"perplexity": 11}), "tsne", False),
        (lambda folder: write_workflow(folder, tsne=QUICK, maps={"other": None}), "maps", False),
        (
            lambda folder: write_workflow(
                folder,
                tsne=QUICK,
                input={"path": "in.h5ad", "cells": {"column": "kind", "values": [0, 1]}},
            ),
            "input",
            False,
        ),
        (
            lambda folder: write_workflow(
                folder, tsne=QUICK, output={"path": "out.h5ad", "small": True}
            ),
            "output",
            True,
        ),
        (lambda folder: (folder / "out.h5ad").unlink(), "out.h5ad", True),
    ],
)
@pytest.mark.slow
def test_a_change_is_never_taken_for_finished(folder, change, reason, same_map):
    file = write_workflow(folder, tsne=QUICK)
    command("run", file)
    first = maps_of(file)
    change(folder)
    assert re.search(f"since the finished run: .*{reason}", command("run", file))
    assert (maps_of(file) == first) == same_map
    assert NOTHING in command("run", file)


def test_an_input_that_changes_during_the_run_is_not_finished(folder, monkeypatch):
    def run_and_change(*arguments, run_job=attempt.run_job):
        result = run_job(*arguments)
        write_cells(folder / "next.h5ad", seed=1)
        (folder / "next.h5ad").replace(folder / "in.h5ad")
        return result

    monkeypatch.setattr(attempt, "run_job", run_and_change)
    file = write_workflow(folder, tsne=QUICK)
    command("run", file)
    assert "Changed since the finished run: the input file" in command("run", file, "--dry-run")


def test_in_place_in_a_zarr_store_finishes_until_a_chunk_changes(folder):
    anndata.read_h5ad(folder / "in.h5ad").write_zarr(folder / "in.zarr")
    file = write_workflow(folder, tsne=QUICK, input="in.zarr", output={"in_place": True})
    command("run", file)
    assert anndata.read_zarr(folder / "in.zarr").obsm["X_tsne"].shape == (300, 2)
    assert NOTHING in command("run", file)
    zarr.open_array(folder / "in.zarr" / "X")[0, 0] = 1
    assert "the input file" in command("run", file, "--dry-run")


@pytest.mark.parametrize(
    "change",
    [
        _swap_the_input_unseen,
        lambda folder: write_workflow(folder, tsne=QUICK | {"perplexity": 11}),
    ],
    ids=["input", "option"],
)
def test_the_checkpoint_of_another_run_is_refused_and_kept(folder, monkeypatch, change):
    file = write_workflow(folder, tsne=QUICK)
    assert "Stopped by SIGTERM. Run it again to continue." in stop_in_the_layout(monkeypatch, file)
    saved = {path: path.read_bytes() for path in (folder / "flow.run" / "checkpoints").iterdir()}
    change(folder)
    assert "comes from a run with other" in command("run", file, status=2)
    assert [each["exit_status"] for each in record_of(file)["attempts"]] == [75, 2]
    assert saved == {path: path.read_bytes() for path in saved}
    assert not (folder / "out.h5ad").exists()


def test_a_workdir_that_holds_the_users_files(folder):
    theirs = [folder / "checkpoints" / name for name in ("model.pt", "p-00000000.npz")]
    theirs[0].parent.mkdir()
    theirs[0].write_text("weights")
    np.savez(theirs[1], mine=[1])
    file = write_workflow(folder, tsne=QUICK, workdir=".")
    command("run", file)
    assert NOTHING in command("run", file)
    assert set((folder / "checkpoints").iterdir()) == set(theirs)
    first = maps_of(file)
    _swap_the_input_unseen(folder)
    assert "the input file" in command("run", file)
    assert maps_of(file) != first


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        (
            {"output": {"path": "out.h5ad", "color": "kind"}},
            "output.color colours a picture. Add 'output.plot: map.png'",
        ),
        (
            {"tsne": {"recipe": "atlas", "init": "random"}},
            "'tsne.recipe: atlas' makes its own start; leave tsne.init",
        ),
        ({"counts": True, "tsne": {"use_rep": "X"}}, "pass counts.layer"),
        ({"memory": "100MB"}, "needs at least 'memory: 0."),
        ({"scratch": "in.h5ad/spill"}, "Choose another with scratch."),
    ],
)
def test_messages_name_keys_and_no_flags(folder, sections, words):
    file = write_workflow(folder, **sections)
    assert words in command("run", file, status=2)
    assert words in command("run", file, "--dry-run", status=2)
    assert "`" not in log_of(file) + str(record_of(file))


def test_checkpoints_can_be_switched_off(folder, monkeypatch):
    file = write_workflow(folder, tsne=QUICK, checkpoint=False)
    assert "start anew" in stop_in_the_layout(monkeypatch, file)
    assert not (folder / "flow.run" / "checkpoints").exists()


def test_bad_input_is_one_line_and_status_2(folder):
    assert len(command("run", folder / "none.yaml", status=2).splitlines()) == 1
    file = write_workflow(folder, input="none.h5ad")
    assert "none.h5ad" in command("run", file, status=2).splitlines()[-1]
    assert record_of(file)["status"] == "refused"


def test_a_bug_is_status_1_and_its_traceback_is_logged(folder, monkeypatch):
    monkeypatch.setattr(attempt, "run_job", lambda *_: 1 / 0)
    file = write_workflow(folder)
    command("run", file, status=1)
    assert "Traceback" in log_of(file)
    assert (
        record_of(file)["attempts"][0]["message"] == "Failed: ZeroDivisionError: division by zero"
    )


def test_two_runs_never_share_a_folder(folder):
    file = write_workflow(folder)
    with holding_workdir(load_workflow(file)):
        assert "Another run is using" in command("run", file, status=2)
    assert record_of(file) == {}


def test_a_dry_run_computes_nothing(folder):
    printed = command("run", write_workflow(folder), "--dry-run")
    assert "300 cells" in printed
    assert re.search(r"\d [MG]i?B", printed)
    assert sorted(path.name for path in folder.iterdir()) == ["flow.yaml", "in.h5ad"]


def test_an_existing_scheduler_gives_the_same_map_and_is_left_running(folder, worker_client):
    file = write_workflow(folder, tsne=QUICK)
    command("run", file)
    expected = maps_of(file)
    (folder / "out.h5ad").unlink()
    write_workflow(
        folder, tsne=QUICK, cluster={"type": "dask", "address": worker_client.scheduler.address}
    )
    printed = command("run", file)
    assert re.search("workers: 2.*Released the workers.*Layout", printed, re.DOTALL | re.IGNORECASE)
    assert maps_of(file) == expected
    assert len(worker_client.nthreads()) == 2


def test_an_existing_scheduler_with_tls_and_no_worker(folder):
    from distributed import LocalCluster, Security

    security = Security.temporary()
    (folder / "cert.pem").write_text(security.tls_client_cert)
    (folder / "key.pem").write_text(security.tls_client_key)
    options = {
        "n_workers": 0,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "security": security,
    }
    with LocalCluster(**options) as scheduler:
        cluster = {"type": "dask", "address": scheduler.scheduler_address, "wait": "1s"}
        assert "TLS" in command("run", write_workflow(folder, cluster=cluster), status=2)
        cluster["tls"] = {"ca_file": "cert.pem", "cert": "cert.pem", "key": "key.pem"}
        assert "No Dask worker arrived in 1 s" in command(
            "run", write_workflow(folder, cluster=cluster), status=1
        )


def test_a_scheduler_that_does_not_answer(folder):
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": "500ms"}):
        unused.bind(("127.0.0.1", 0))
        cluster = {"type": "dask", "address": f"tcp://127.0.0.1:{unused.getsockname()[1]}"}
        assert "No Dask scheduler answered" in command(
            "run", write_workflow(folder, cluster=cluster), status=1
        )


def test_once_p_is_gathered_no_worker_is_started(folder, monkeypatch):
    file = write_workflow(folder, tsne=QUICK)
    stop_in_the_layout(monkeypatch, file)
    write_workflow(folder, tsne=QUICK, cluster={"type": "pbs", "workers": {"jobs": 2}})
    monkeypatch.setenv("PATH", "")  # no qsub
    command("run", file)
    assert np.isfinite(anndata.read_h5ad(folder / "out.h5ad").obsm["X_tsne"]).all()


@pytest.mark.slow
def test_local_workers_give_the_same_map(folder):
    file = write_workflow(folder, tsne=QUICK)
    command("run", file)
    expected = maps_of(file)
    (folder / "out.h5ad").unlink()
    assert "workers: 2" in command(
        "run", write_workflow(folder, tsne=QUICK, cluster={"type": "local", "workers": 2})
    )
    assert maps_of(file) == expected
