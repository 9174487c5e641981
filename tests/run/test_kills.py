"""Real signals to real processes, in each stage and in the middle of each checkpoint."""

import itertools
import multiprocessing
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import anndata
import pytest
from workflow_tools import command, log_of, maps_of, record_of, write_workflow

from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage import checkpoint
from scale_tsne._run.shell.app import app
from scale_tsne.datasets import simulated_counts

pytestmark = pytest.mark.slow

SECTIONS = {
    "counts": {"n_top_genes": 100, "n_comps": 10},
    "correct": "batch",
    "leiden": {},
    "markers": {},
    "tsne": {"neighbors": "buckets"},
    "maps": {
        "fast": {"schedule": "fast"},
        "classic": {"schedule": "classic", "perplexity": 10, "max_iter": 300},
    },
}


def make_hours_pass():
    """An hour with each round of the descent, so that checkpoints fall due on a machine of any
    speed.
    """
    report, monotonic, rounds = Run.report, time.monotonic, []

    def report_an_hour_later(run, name, done, total, **details):
        rounds.extend([done] * (name == "layout"))
        return report(run, name, done, total, **details)

    Run.report, time.monotonic = report_an_hour_later, lambda: monotonic() + 3600 * len(rounds)


def run_until_signal(file, number, stage, share, map_number):
    """Signal this process when the stage has come this far."""
    if number == signal.SIGKILL:  # SIGTERM has to save by itself
        make_hours_pass()
    report, ended = Run.report, []

    def report_and_signal(run, name, done, total, **details):
        if name == stage and done >= share * total and len(ended) >= map_number:
            os.kill(os.getpid(), number)
        if name == stage and done == total:
            ended.append(name)
        return report(run, name, done, total, **details)

    Run.report = report_and_signal
    app(["run", str(file)])


def run_until_half_written(file, saves_before):
    """Kill this process with half of a checkpoint on disk: the first under a new name, or a later
    one.
    """
    make_hours_pass()
    write, counts = checkpoint.write_arrays, {}

    def save_half(stream, arrays):
        write(stream, arrays)
        name = Path(stream.name).stem
        counts[name] = counts.get(name, 0) + 1
        marker = file.parent / f"killed in {name}"
        if counts[name] > saves_before and not marker.exists():
            marker.touch()
            stream.truncate(stream.tell() // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    checkpoint.write_arrays = save_half
    app(["run", str(file)])


def run_until_output_is_renamed(file):
    def kill(event, arguments):
        if event == "os.rename" and Path(arguments[1]).name == "out.h5ad":
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill)
    app(["run", str(file)])


def exit_code(target, *arguments):
    context = multiprocessing.get_context("forkserver")  # the imports are paid for once
    context.set_forkserver_preload(
        ["scanpy", "pytest", "scale_tsne._run.workflow.attempt", "scale_tsne._steps.maps"]
    )
    process = context.Process(target=target, args=arguments)
    process.start()
    process.join(300)
    process.kill()
    return process.exitcode


def results_of(file):
    study = anndata.read_h5ad(file.parent / "out.h5ad")
    maps = {key: value.tobytes() for key, value in study.obsm.items()}
    return maps, study.obs["leiden"].tolist(), study.uns["rank_genes_groups"]["scores"].tolist()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    file = write_workflow(tmp_path_factory.mktemp("unbroken"), **SECTIONS)
    simulated_counts(700, 200, n_batches=2).write_h5ad(file.parent / "in.h5ad")
    command("run", file)
    assert maps_of(file).keys() == {"X_pca", "X_pca_harmony", "X_pca_unit", "fast", "classic"}
    return file


@pytest.fixture(scope="module")
def expected(unbroken):
    return results_of(unbroken)


@pytest.fixture
def file(unbroken, tmp_path):
    shutil.copy(unbroken.parent / "in.h5ad", tmp_path)
    return write_workflow(tmp_path, **SECTIONS)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.parametrize(
    ("stage", "share", "map_number"),
    [
        ("counts", 0.3, 0),
        ("correction", 0.3, 0),
        ("clusters", 0, 0),
        ("markers", 0, 0),
        ("check", 0, 0),
        ("neighbors", 0.3, 0),
        ("affinities", 0, 0),
        ("layout", 0.1, 0),
        ("layout", 0.7, 0),
        ("layout", 0.5, 1),
    ],
)
def test_a_signal_in_any_stage_changes_no_bit(
    file, expected, monkeypatch, number, stage, share, map_number
):
    killed = number == signal.SIGKILL
    assert exit_code(run_until_signal, file, number, stage, share, map_number) == (
        -number if killed else 75
    )
    assert record_of(file)["status"] == ("running" if killed else "stopped"), log_of(file)
    assert not (file.parent / "out.h5ad").exists()

    report, events = Run.report, []

    def watch(run, name, done, total, **details):
        events.append((name, done / total))
        return report(run, name, done, total, **details)

    monkeypatch.setattr(Run, "report", watch)
    if stage != "counts":
        monkeypatch.setattr(
            "scale_tsne._methods.counts.pca.principal_axes",
            lambda *_: pytest.fail("the PCs were made again"),
        )
    if stage == "layout":  # the graph of so few cells is not saved, but P is
        monkeypatch.setattr(
            "scale_tsne._methods.embedding.embed.symmetrise",
            lambda *_, **__: pytest.fail("P was made again"),
        )
    command("run", file)
    assert results_of(file) == expected

    under_way = [
        (name, part) for name, part in events if 0 < part < 1
    ]  # it continued, and did not start again
    if stage == "layout":
        assert next(part for name, part in under_way if name == "layout") > share - 0.1


@pytest.mark.parametrize(
    ("saves_before", "least_kills"), [(0, 4), (2, 2)], ids=["first save", "over an older one"]
)
def test_a_kill_while_checkpointing_changes_no_bit(file, expected, saves_before, least_kills):
    attempts = (exit_code(run_until_half_written, file, saves_before) for _ in range(30))
    kills = list(itertools.takewhile(lambda code: code == -signal.SIGKILL, attempts))
    assert len(kills) >= least_kills
    assert record_of(file)["status"] == "finished", log_of(file)
    assert results_of(file) == expected


def test_a_kill_while_saving_loses_no_map(file, expected):
    assert exit_code(run_until_output_is_renamed, file) == -signal.SIGKILL
    assert not (file.parent / "out.h5ad").exists()
    command("run", file)
    assert results_of(file) == expected
