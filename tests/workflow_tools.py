"""What the tests of workflows share."""

import json
import time

import anndata
import numpy as np
import pandas as pd
from ruamel.yaml import YAML
from typer.testing import CliRunner

from scale_tsne._engine.runtime.run import Run
from scale_tsne._run.shell.app import app

AWKWARD = "a b 'c' \"d\" $(touch oops) `touch oops` %j\ne"
"""A name that a shell or a scheduler would read as more than text."""


def write_cells(path, n_cells=300, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.integers(4, size=n_cells)
    values = (4 * rng.normal(size=(4, 10))[kind] + rng.normal(size=(n_cells, 10))).astype(
        np.float32
    )
    obs = pd.DataFrame(
        {"kind": pd.Categorical(kind.astype(str))}, index=[f"cell{row}" for row in range(n_cells)]
    )
    anndata.AnnData(values, obs=obs).write_h5ad(path)


def write_workflow(folder, name="flow", **sections):
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{name}.yaml"
    YAML().dump({"version": 1, "input": "in.h5ad", "output": "out.h5ad", **sections}, file)
    return file


def command(*words, status=0):
    """Run scale-tsne in this process, and return what it printed."""
    result = CliRunner().invoke(app, [str(word) for word in words])
    assert result.exit_code == status, result.output
    return result.output


def watch_reports(monkeypatch, then=lambda stage, done, total: None):
    """A list that gains each stage and share that any run reports. `then` is called with each
    report.
    """
    report, seen = Run.report, []

    def watch(run, stage, done, total, **details):
        seen.append((stage, done / total))
        then(stage, done, total)
        return report(run, stage, done, total, **details)

    monkeypatch.setattr(Run, "report", watch)
    return seen


def record_of(file):
    path = file.with_suffix(".run") / "record.json"
    return json.loads(path.read_text()) if path.exists() else {}


def log_of(file):
    path = file.with_suffix(".run") / "run.log"
    return path.read_text() if path.exists() else ""


def maps_of(file):
    """The bytes of everything in the output's obsm."""
    return {
        key: value.tobytes()
        for key, value in anndata.read_h5ad(file.parent / "out.h5ad").obsm.items()
    }


def wait_for(condition, seconds=300, explain=lambda: ""):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, f"Waited {seconds} s in vain. {explain()}"
        time.sleep(0.1)
    return value
