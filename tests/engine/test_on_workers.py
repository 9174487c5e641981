"""How tasks are given to workers, and what comes back."""

import operator
import time

import numpy as np
import pytest
import scipy.sparse as sp
from dask.tokenize import tokenize
from distributed import Future

from scale_tsne._engine.matrix import blocks
from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.executor import Executor, constant, inline, task
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, Stopped, WorkerError
from scale_tsne._methods.counts import sums


def test_an_inline_task_is_part_of_its_taker(worker_client):
    doubled = inline(task("double", operator.mul, constant("number", 4), 2))
    total = task("sum", sum, [doubled, inline(task("negate", operator.neg, doubled)), 1])
    assert len(total.dask) == 2
    for run in (Run(), Run(client=worker_client)):
        assert Executor(run, "check").compute([total, doubled]) == [1, 8]


def test_workers_run_only_a_few_tasks_ahead_of_the_driver(worker_client, tmp_path):
    tasks = [task("touch", (tmp_path / str(at)).write_text, "x" * at) for at in range(30)]
    executor = Executor(Run(client=worker_client), "check")
    results = executor.from_workers(tasks, (0, 100), "", at_once=1, result_bytes=2**25)
    for at in range(30):
        assert next(results) == at
        assert len(list(tmp_path.iterdir())) <= at + 4


def test_a_task_that_fails_while_it_is_kept_raises(worker_client):
    tasks = [task("divide", operator.truediv, 1, number) for number in (1, 0, 2)]
    with pytest.raises(ZeroDivisionError):
        Executor(Run(client=worker_client), "check").keep(tasks)


@pytest.mark.parametrize("call", ["compute", "keep"])
@pytest.mark.parametrize("error", [Stopped, WorkerError])
def test_a_stop_or_a_cancelled_task_ends_the_wait(worker_client, tmp_path, call, error):
    started, may_end = tmp_path / "started", tmp_path / "may-end"

    def linger():
        started.touch()
        while not may_end.exists():
            time.sleep(0.05)

    def interfere(_):
        if started.exists() and error is Stopped:
            run.stop.set()
        elif started.exists():
            worker_client.cancel([Future(lingering.key, worker_client)])

    lingering = task("linger", linger)
    run = Run(client=worker_client, listener=interfere)
    try:
        with pytest.raises(error):
            getattr(Executor(run, "check"), call)([lingering])
    finally:
        may_end.touch()


def test_sums_that_are_joined_on_the_way_are_those_of_all_rows(worker_client, monkeypatch):
    monkeypatch.setattr(blocks, "_USUAL_HEIGHTS", (64, 64))
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.2, (1400, 30)).astype(np.float32)
    groups, is_gene = rng.integers(-1, 3, 1400), np.ones(30, bool)
    how = sums.Summing(is_gene, target_sum=None, facts_of=is_gene)

    def summed(run):
        rows = as_rows(sp.csr_array(counts), "X", run, "counts")
        assert len(sums._summing_tasks(rows, groups, 3, how)) == 3  # for 22 blocks
        return sums.sum_counts(rows, groups, 3, how, Executor(run, "counts"), (0, 100))

    for run in (Run(), Run(client=worker_client)):
        found = summed(run)
        np.testing.assert_array_equal(found.facts.totals, counts.sum(axis=1))
        for group in range(3):
            own = counts[groups == group]
            expected = np.column_stack([(own > 0).sum(axis=0), own.sum(axis=0), (own**2).sum(0)])
            np.testing.assert_array_equal(found.of_genes[group], expected)
    counts[[700, 1300], 3] = np.nan
    with pytest.raises(InputError, match="row 700"):
        summed(Run())


def test_dask_names_a_task_without_reading_its_constants():
    class Unreadable:
        def __dask_tokenize__(self):
            raise AssertionError("it was read")

    one, other = (constant("rows", Unreadable()) for _ in range(2))
    assert tokenize(one.dask[one.key]) != tokenize(other.dask[other.key])
