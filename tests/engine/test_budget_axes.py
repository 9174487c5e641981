"""The estimates cover what is allocated, with many cells, genes, batches or groups."""

import re
import subprocess
import sys
import tracemalloc

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import scale_tsne
from scale_tsne._engine.matrix import blocks
from scale_tsne._engine.runtime.estimate import PROCESS
from scale_tsne._engine.runtime.memory import budget, check_memory
from scale_tsne._engine.runtime.run import Run
from scale_tsne._methods.counts import gene_sums, ranks
from scale_tsne._options.analysis import DoubletsOptions
from scale_tsne._options.conditions import PseudobulkOptions
from scale_tsne._options.counts import CountsOptions
from scale_tsne._options.markers import MarkerOptions
from scale_tsne._run import runner
from scale_tsne._run.shell.app import main
from scale_tsne._steps.conditions.pseudobulk import Pseudobulk
from scale_tsne._steps.correction import Correct
from scale_tsne._steps.optional.doublets import FindDoublets
from scale_tsne._steps.optional.markers import FindMarkers
from scale_tsne._steps.pcs.from_counts import MakePCs
from scale_tsne._steps.plan import check_steps
from scale_tsne._study.study import Study


def counts(n_cells, n_genes, n_groups, a_cell=100):
    """Half of the cells are of one `batch`, so that Harmony has all of its clusters."""
    rng = np.random.default_rng(0)
    step = n_genes // a_cell
    genes = rng.integers(step, size=(n_cells, a_cell), dtype="i4") + step * np.arange(a_cell)
    values = rng.geometric(0.3, genes.size).astype("f4")
    offsets = a_cell * np.arange(n_cells + 1)
    matrix = sp.csr_matrix((values, genes.ravel(), offsets), (n_cells, n_genes))
    cells = np.arange(n_cells)
    columns = {
        "group": cells % n_groups,
        "batch": np.minimum(2 * cells * n_groups // n_cells, n_groups),
    }
    obs = pd.DataFrame(columns, cells.astype(str)).astype(str).astype("category")
    return ad.AnnData(matrix, obs, obsm={"X_pca": rng.normal(size=(n_cells, 20)).astype("f4")})


def entries_of(plan, **run):
    *_, made = plan.run(Run(threads=1, **run), lambda _: None)
    return made.entries


def traced_peak(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def markers(**options):
    return FindMarkers(MarkerOptions(groupby="group", **options))


@pytest.fixture
def few_sums_held(monkeypatch):
    monkeypatch.setattr(gene_sums, "_MOST_HELD", 500_000)


@pytest.mark.long
@pytest.mark.parametrize(
    ("step", "size"),
    [
        (markers(), (40_000, 100, 3, 5)),
        (markers(), (200, 40_000, 3)),
        (markers(), (600, 4000, 50)),
        (markers(n_genes=10, pts=True), (600, 4000, 50)),
        (markers(method="wilcoxon"), (4000, 1000, 3, 250)),
        (markers(method="wilcoxon", n_genes=10), (600, 4000, 50)),
        (Pseudobulk(PseudobulkOptions(sample="group")), (40_000, 100, 3, 5)),
        (Pseudobulk(PseudobulkOptions(sample="batch", within="group")), (600, 4000, 50)),
        (Correct(("batch",)), (4000, 100, 400)),
        (Correct(("batch", "group")), (4000, 100, 20)),
    ],
)
def test_the_least_estimate_covers_what_a_step_allocates(step, size, few_sums_held, disk):
    entries_of(check_steps(Study(counts(200, 100, 2)), [step]))  # which loads the kernels
    plan = check_steps(Study(counts(*size)), [step])
    least = plan.memory(1, 0).least
    peak = traced_peak(lambda: entries_of(plan, memory=least, scratch=disk))
    assert 0.25 * (least - PROCESS) < peak < least - PROCESS


@pytest.mark.parametrize(
    ("step", "result"),
    [
        (markers(method="wilcoxon", n_genes=20), "uns/rank_genes_groups"),
        (MakePCs(CountsOptions(batch_key="group", n_top_genes=50, n_comps=5)), "obsm/X_pca"),
        (FindDoublets(DoubletsOptions(batch_key="group")), "obs/doublet_score"),
    ],
)
def test_the_sums_of_many_groups_wait_on_disk_and_change_no_bit(step, result, disk, monkeypatch):
    monkeypatch.setattr(blocks, "_USUAL_HEIGHTS", (64, 64))  # so that each sum is added to again
    monkeypatch.setattr(gene_sums, "_MOST_HELD", 24 * 1000 * 2)
    written, write = set(), gene_sums._RowsOnDisk.write

    def noted(rows, group, sums):
        written.add(group)
        write(rows, group, sums)

    monkeypatch.setattr(gene_sums._RowsOnDisk, "write", noted)
    plan = check_steps(Study(counts(400, 1000, 5)), [step])
    free = entries_of(plan)[result]
    assert not written
    tight = entries_of(plan, memory=plan.memory(1, 0).least, scratch=disk)[result]
    assert written == {0, 1, 2}
    if isinstance(free, dict):
        free, tight = free["scores"].tolist(), tight["scores"].tolist()
    np.testing.assert_array_equal(tight, free)


def test_the_tables_of_too_many_groups_are_refused_before_the_work():
    adata, events = counts(2000, 30_000, 1000), []
    with pytest.raises(ValueError, match=r"budget of at least 1\.[4-7] GB"):
        scale_tsne.tl.markers(adata, "group", memory="1GB", progress=events.append)
    assert not events


@pytest.mark.slow
def test_wilcoxons_test_has_the_same_bits_on_workers(worker_client, monkeypatch):
    monkeypatch.setattr(blocks, "_USUAL_HEIGHTS", (64, 64))
    adata = counts(600, 300, 4)
    adata.var["feature_types"] = ["Gene Expression", "Antibody Capture", "Gene Expression"] * 100
    adata.X.data[7000] = 70_000  # so that the blocks' values are of different types
    scale_tsne.tl.markers(adata, "group", method="wilcoxon", key_added="whole")
    monkeypatch.setattr(ranks, "_ENTRIES_A_TASK", 11_000)
    scale_tsne.tl.markers(adata, "group", method="wilcoxon", client=worker_client)
    for key in ("names", "scores", "pvals"):
        assert adata.uns["rank_genes_groups"][key].tolist() == adata.uns["whole"][key].tolist()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("factor", "bytes_an_entry"), [(1, 4), (1.5, 6)])
def test_kept_counts_are_in_the_estimate_but_not_in_the_least(
    workers, factor, bytes_an_entry, tmp_path, monkeypatch
):
    adata = counts(300, 1000, 2)
    adata.X *= factor
    adata.write_h5ad(tmp_path / "in.h5ad", compression="gzip")
    planned, plan_job = [], runner._estimate

    def noted(opened, site, run):
        planned.append((plan_job(opened, site, run), opened.plan.memory(1, workers)))
        return planned[-1][0]

    monkeypatch.setattr(runner, "_estimate", noted)
    monkeypatch.chdir(tmp_path)
    flags = f"--workers {workers}" if workers else ""
    with pytest.raises(SystemExit):
        main(f"embed in.h5ad --counts -o out.h5ad --dry-run --threads 1 {flags}".split())
    [(whole, of_steps)] = planned
    kept = bytes_an_entry * adata.X.nnz
    assert (whole.least, whole.worker) == (of_steps.least, of_steps.worker)
    assert whole.driver - of_steps.driver == (0 if workers else kept)
    assert workers * (whole.whole_worker - of_steps.whole_worker) == (kept if workers else 0)


def test_kept_counts_give_way_to_a_step_that_needs_their_room():
    step, study = markers(), Study(counts(200, 100, 2))
    least = step.memory(study, 1, 0).least
    run = Run(threads=1, memory=least + 10**7, spare=10**8, held_by_counts=10**8)
    assert budget(run) < least
    check_memory(200, lambda *given: step.memory(study, *given), run)
    assert budget(run) > least and not run.spare


_WITH_PEAK = (
    "import atexit, scale_tsne._run.shell.app as app; "
    "atexit.register(lambda: print(open('/proc/self/status').read())); app.main()"
)


def command(folder, flags):
    line = f"embed in.h5ad -o out.h5ad --max-iter 2 --threads 2 {flags}".split()
    done = subprocess.run(
        [sys.executable, "-c", _WITH_PEAK, *line], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize(
    ("size", "flags", "which"),
    [
        ((3000, 30_000, 500), "--markers m.csv --markers-groupby group --report r.html", "least"),
        ((8000, 12_000, 2000), "--counts --qc --correct group --leiden 1", "least"),
        (
            (12_000, 30_000, 3, 5000),
            "--counts --markers m.csv --markers-groupby group --markers-method wilcoxon",
            "whole",
        ),
    ],
    ids=["groups", "batches", "kept counts"],
)
def test_a_command_keeps_to_the_memory_that_its_dry_run_prints(size, flags, which, disk):
    counts(*size).write_h5ad(disk / "in.h5ad", compression="lzf")
    printed = command(disk, f"{flags} --dry-run")
    found = re.search(r"about (?P<whole>\S+) GB for the driver \(or (?P<least>\S+) GB", printed)
    allowed = float(found[which]) + 0.05  # it was rounded
    status = command(disk, f"{flags} --memory {allowed:.2f}GB")
    peak = 1024 * int(status.split("VmHWM:")[1].split()[0])
    assert 0.5e9 * allowed < peak < 1e9 * allowed
