"""What follows from the steps' declarations: order, errors' names, the rescue and the room."""

import os
import shutil
import signal
import stat
import threading
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from workflow_tools import watch_reports, write_cells, write_workflow

import scale_tsne
from scale_tsne._io.readers.many import in_parallel
from scale_tsne._io.saving import rescue
from scale_tsne._run import results

STUDY = "--counts --n-comps 5 --max-iter 5 --leiden 1 --markers m.csv"


@pytest.fixture
def samples(cli):
    for seed, name in enumerate("ab"):
        counts = scale_tsne.datasets.simulated_counts(200, 100, random_state=seed)
        scale_tsne.write(f"{name}.h5ad", counts)


@pytest.fixture
def full_disk(monkeypatch):
    def no_space(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(results, "save_anndata", no_space)
    monkeypatch.setattr(results, "save_with_input", no_space)


@pytest.mark.parametrize(
    ("flags", "order"),
    [
        ("--islands --quality", ["clusters", "markers", "layout"]),
        ("--islands --markers-groupby tsne_island", ["clusters", "layout", "markers"]),
    ],
)
def test_a_step_comes_after_the_map_only_if_it_needs_it(cli, monkeypatch, flags, order):
    write_cells("in.h5ad")
    reports = watch_reports(monkeypatch)
    cli("embed in.h5ad -o out.h5ad --leiden 1 --markers m.csv", flags)
    assert [stage for stage in dict(reports) if stage in order] == order


@pytest.mark.parametrize(
    ("flags", "sections", "flag", "key"),
    [
        (
            "--leiden 1 --leiden-key-added taken",
            {"leiden": {"key_added": "taken"}},
            "--leiden-key-added",
            "leiden.key_added",
        ),
        ("--key-added taken", {"tsne": {"key_added": "taken"}}, " --key-added", "tsne.key_added"),
        (
            "--quality-labels two",
            {"quality": {"labels": "two"}},
            "--quality-labels",
            "quality.labels",
        ),
        ("--init typo", {"maps": {"a": {}, "b": {"init": "typo"}}}, "--init", "maps.b.init"),
        (
            "--leiden-key-added T/NK",
            {"leiden": {"key_added": "T/NK"}},
            "--leiden-key-added",
            "leiden.key_added",
        ),
    ],
)
def test_an_error_names_the_flag_or_key_that_was_used(cli, flags, sections, flag, key):
    values = np.random.default_rng(0).normal(size=(100, 5))
    adata = ad.AnnData(values, {"two": np.arange(100) % 2}, uns={"taken": [1]})
    scale_tsne.write("in.h5ad", adata)
    assert flag in cli("embed in.h5ad -o out.h5ad", flags, status=2).err
    assert key in cli("run", [write_workflow(Path.cwd(), **sections)], status=2).err


@pytest.mark.parametrize("inputs", ["a.h5ad", "a.h5ad b.h5ad"])
@pytest.mark.parametrize("filters", ["", "--min-genes 30"])
@pytest.mark.slow
def test_a_rescue_has_all_that_the_output_would_have(cli, samples, request, inputs, filters):
    line = f"embed {inputs} {STUDY} {filters} --correct batch --islands -o"
    cli(line, "whole.h5ad")
    whole = ad.read_h5ad("whole.h5ad")
    request.getfixturevalue("full_disk")
    assert "The results are safe in" in cli(line, "out.h5ad", status=1).err
    if os.name == "posix":
        assert stat.S_IMODE(Path("out.rescued.h5ad").stat().st_mode) == 0o600

    rescued = ad.read_h5ad("out.rescued.h5ad")
    assert rescued.var_names.equals(whole.var_names)
    np.testing.assert_array_equal(rescued.varm["PCs"], whole.varm["PCs"])
    rescued = rescued[whole.obs_names].copy()
    for column in ("leiden", "tsne_island", "total_counts", *{"sample"} & set(whole.obs)):
        assert rescued.obs[column].tolist() == whole.obs[column].tolist()
    for key in whole.obsm:
        np.testing.assert_array_equal(rescued.obsm[key], whole.obsm[key])
    assert not (rescued.obsp["connectivities"] != whole.obsp["connectivities"]).nnz
    ranked = [pd.DataFrame(each.uns["rank_genes_groups"]["names"]) for each in (rescued, whole)]
    pd.testing.assert_frame_equal(*ranked)


def test_without_room_for_all_the_map_is_rescued_alone(cli, samples, full_disk, monkeypatch):
    write_whole = rescue.write_whole

    def only_small_files(adata, path, names):
        if adata.obsp:
            raise OSError(28, "No space left on device")
        write_whole(adata, path, names=names)

    monkeypatch.setattr(rescue, "write_whole", only_small_files)
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setattr("tempfile.tempdir", str(Path.cwd()))
    assert "The map is safe in" in cli("embed a.h5ad -o out.h5ad", STUDY, status=1).err
    (rescued,) = map(ad.read_h5ad, Path().glob("*rescued*"))
    assert list(rescued.obsm) == ["X_tsne"] and list(rescued.obs) == ["leiden"]


@pytest.mark.parametrize("inputs", ["a.npy", "a.npy b.npy"])
def test_lack_of_room_is_found_before_the_work(cli, monkeypatch, inputs):
    for name in "ab":
        np.save(f"{name}.npy", np.random.default_rng(0).random((20_000, 40), np.float32))
    usage = shutil.disk_usage(".")._replace(free=3_000_000)  # each file has 3.2 MB
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    reports = watch_reports(monkeypatch)
    assert "Make room" in cli("embed -o out.h5ad", inputs, status=2).err
    assert "neighbors" not in dict(reports)
    assert "Will write" in cli("embed -o out.h5ad --small --dry-run", inputs).out


def test_the_opening_of_many_files_is_shown(cli):
    for number in range(3):
        np.save(f"{number}.npy", np.random.default_rng(number).random((40, 5)))
    assert "Files: done in" in cli("embed *.npy -o out.csv --dry-run").err
    assert not cli("embed *.npy -o out.csv --dry-run --quiet").err


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="Windows has no such signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
def test_a_signal_during_reading_ends_the_command(cli, monkeypatch, name):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets signals")
    for number in range(200):
        np.save(f"{number}.npy", np.random.default_rng(number).random((20, 5)))
    read_file, read = in_parallel.read_file, []

    def signalled(path, *others, **options):
        read.append(path)
        if len(read) == 3:
            os.kill(os.getpid(), getattr(signal, name))
        return read_file(path, *others, **options)

    monkeypatch.setattr(in_parallel, "read_file", signalled)
    assert f"Stopped by {name}" in cli("embed *.npy -o out.h5ad", status=75).err
    assert len(read) < 100 and {path.suffix for path in Path().iterdir()} == {".npy"}
