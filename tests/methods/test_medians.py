import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.estimate import PROCESS
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.scratch import working_folder
from scale_tsne._methods.counts import medians
from scale_tsne._methods.counts.medians import estimate_medians, group_medians

N_GROUPS = 40
FORMS = [np.asarray, sp.csr_array]


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(medians, "_ENTRIES_A_TASK", 30_000)


@pytest.fixture(scope="module")
def cells():
    """Columns with ever more zeros, in groups of all sizes, of which the last is empty."""
    rng = np.random.default_rng(0)
    values = rng.normal(rng.normal(size=11), size=(13_000, 11)).astype(np.float32)
    values[rng.random(values.shape) < np.linspace(0, 1, 11)] = 0
    values[:, 1] = values[:, 1].round()
    codes = np.minimum(rng.geometric(0.25, len(values)) - 2, N_GROUPS - 2)
    return values, codes


def found(matrix, codes, run, n_groups=N_GROUPS):
    return group_medians(as_rows(matrix, "X"), codes, n_groups, Executor(run, "medians"))


def numpys(values, codes, n_groups=N_GROUPS):
    expected = np.full((n_groups, values.shape[1]), np.nan, np.float32)
    for group in np.unique(codes[codes >= 0]):
        expected[group] = np.median(values[codes == group], axis=0)
    return expected


@pytest.mark.parametrize("form", FORMS)
def test_they_are_numpys_however_they_are_run(cells, form, worker_client, tmp_path):
    values, codes = cells
    spilling = Run(spill=working_folder(tmp_path))
    for run in (Run(threads=1), Run(threads=3), spilling, Run(client=worker_client)):
        result = found(form(values), codes, run)
        np.testing.assert_array_equal(result, numpys(values, codes), strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("form", FORMS)
def test_tiny_groups_of_extreme_values(form):
    rng = np.random.default_rng(1)
    extremes = np.float32([0, 0, -0.0, 1e-45, -1e-45, 3e38, -3e38, np.inf, -np.inf, np.nan, 1])
    values = rng.choice(extremes, (1500, 3))
    codes = rng.integers(-1, 600, len(values))
    result = found(form(values), codes, Run(), 600)
    np.testing.assert_array_equal(result, numpys(values, codes, 600))


def test_no_cell_in_any_group(cells):
    values, codes = cells
    assert np.isnan(found(values, np.full_like(codes, -1), Run())).all()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("spills", [False, True])
def test_the_estimate_covers_the_memory(form, spills, tmp_path, monkeypatch):
    monkeypatch.setattr(medians, "_ENTRIES_A_TASK", 2**19)
    rng = np.random.default_rng(2)
    matrix = form(rng.random((100_000, 40), np.float32))
    codes = rng.integers(0, N_GROUPS, matrix.shape[0])
    run = Run(threads=1, spill=working_folder(tmp_path) if spills else None)
    tracemalloc.start()
    found(matrix, codes, run)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    estimate = estimate_medians(matrix, N_GROUPS, threads=1, workers=0)
    promised = (estimate.least if spills else estimate.driver) - PROCESS
    assert 0.3 * promised < peak < promised
