"""The command line, called in this process as the console script calls it."""

import csv
import re
import signal
import socket
import subprocess
import sys

import anndata
import dask
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from scipy.spatial import KDTree
from workflow_tools import watch_reports

import scale_tsne
from scale_tsne._options.counts import CountsOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.reading import ReadOptions
from scale_tsne._run import drawing
from scale_tsne._run import results as outputs
from scale_tsne._run.shell import flags
from scale_tsne.datasets import simulated_counts

N = 300
KINDS = np.resize(["B", "_$x^$ <b>", "T, resting"], N)
PALETTE = ["#ff0000", "#00ff00", "#0000ff"]


@pytest.fixture
def blobs(tmp_path):
    """Three far groups of cells, saved as in.h5ad."""
    rng = np.random.default_rng(0)
    values = (np.resize(10 * np.eye(3, 6), (N, 6)) + rng.normal(size=(N, 6))).astype(np.float32)
    obs = pd.DataFrame({"kind": pd.Categorical(KINDS)}, index=[f"c{row}" for row in range(N)])
    adata = anndata.AnnData(
        values, obs=obs, var=pd.DataFrame(index=list("uvwxyz")), uns={"kind_colors": PALETTE}
    )
    adata.write_h5ad(tmp_path / "in.h5ad")
    return adata


def agreement(places, labels):
    """The share of cells whose nearest neighbour on the map has their label."""
    labels = np.asarray(labels)
    return np.mean(labels[KDTree(places).query(places, 2)[1][:, 1]] == labels)


def test_embed_gives_the_map_of_the_python_call_and_its_picture(cli, blobs, tmp_path):
    before = (tmp_path / "in.h5ad").read_bytes()
    printed = cli(
        "embed in.h5ad -o out.h5ad --plot map.png --color kind --perplexity 10,20 --random-state 3"
    )
    scale_tsne.tl.tsne(blobs, perplexity=(10, 20), random_state=3)
    saved = anndata.read_h5ad("out.h5ad")
    np.testing.assert_array_equal(saved.obsm["X_tsne"], blobs.obsm["X_tsne"])
    assert agreement(saved.obsm["X_tsne"], KINDS) == 1
    assert "300 cells, 6 features" in printed.out
    assert "\x1b" not in printed.out + printed.err
    assert (tmp_path / "in.h5ad").read_bytes() == before
    pixels = imread("map.png")[..., :3]
    for shade in np.eye(3):  # the palette in uns, on far more pixels than the legend's dot has
        assert (np.abs(pixels - shade).max(axis=2) < 0.02).sum() > 3000


def test_every_kind_of_output_holds_the_same_map(cli, blobs):
    blobs.to_df().assign(kind=KINDS).to_csv("in.csv")
    for arguments in (
        "in.csv -o table.zarr",
        "in.h5ad -o small.h5ad --small",
        "in.h5ad -o map.csv",
        "in.h5ad --in-place",
    ):
        printed = cli("embed -q --max-iter 60", arguments)
        assert printed.out + printed.err == ""
    expected = anndata.read_h5ad("in.h5ad").obsm["X_tsne"]
    table, small = anndata.read_zarr("table.zarr"), anndata.read_h5ad("small.h5ad")
    exported = pd.read_csv(
        "map.csv", index_col="Barcode", dtype={"tSNE_1": np.float32, "tSNE_2": np.float32}
    )
    for places in (table.obsm["X_tsne"], small.obsm["X_tsne"], exported):
        np.testing.assert_array_equal(places, expected)
    assert (
        list(small.obs_names)
        == list(exported.index)
        == list(table.obs_names)
        == list(blobs.obs_names)
    )
    assert small.X is None and small.uns["tsne"]["params"]["max_iter"] == 60
    assert list(table.obs["kind"]) == list(KINDS)


def test_cell_names_stay_text_in_a_csv(cli, blobs):
    names = ["=1+1", "@x", "+a", "-b", 'a,"b"', "two\nlines", "007", "-5"]
    blobs.obs_names = [*names, *blobs.obs_names[len(names) :]]
    blobs.write_h5ad("in.h5ad")
    assert (
        "Warning: A spreadsheet would run 4 of" in cli("embed in.h5ad -o map.csv --max-iter 9").err
    )
    with open("map.csv", newline="") as file:  # noqa: PTH123
        assert [row[0] for row in csv.reader(file)][1:9] == [
            "'=1+1",
            "'@x",
            "'+a",
            "'-b",
            *names[4:],
        ]


@pytest.mark.parametrize("source", ["in.h5ad", "in.csv"])
def test_a_choice_of_cells(cli, blobs, source):
    blobs.to_df().assign(kind=KINDS).to_csv("in.csv")
    chosen, choice = (
        np.isin(KINDS, ["B", "T, resting"]),
        ["--cells", "kind=B", "--cells", "kind=T, resting"],
    )
    cli("embed", source, choice, "-o all.h5ad --plot map.png --color kind")
    cli("embed", source, choice, "-o chosen.h5ad --small")
    expected = scale_tsne.tl.tsne(blobs[chosen].copy(), copy=True)
    everything, small = (
        anndata.read_h5ad("all.h5ad").obsm["X_tsne"],
        anndata.read_h5ad("chosen.h5ad"),
    )
    np.testing.assert_array_equal(everything[chosen], expected.obsm["X_tsne"])
    np.testing.assert_array_equal(small.obsm["X_tsne"], expected.obsm["X_tsne"])
    assert np.isnan(everything[~chosen]).all()
    assert list(small.obs_names) == list(expected.obs_names)


def test_a_map_of_some_cells_never_replaces_the_whole_one_in_place(cli, blobs):
    cli("embed in.h5ad --in-place --max-iter 9")
    assert "--key-added" in cli("embed in.h5ad --in-place --cells kind=B", status=2).err
    cli("embed in.h5ad --in-place --cells kind=B --key-added B --max-iter 9")
    assert set(anndata.read_h5ad("in.h5ad").obsm) == {"X_tsne", "B"}


def test_raw_counts_are_normalised_and_left_unchanged(cli):
    counts = simulated_counts(400, 200)
    counts.write_h5ad("in.h5ad")
    assert re.search(r"raw counts.*--counts", cli("embed in.h5ad -o out.h5ad --dry-run").out)
    assert (
        "Warning"
        not in cli("embed in.h5ad -o out.h5ad --counts --n-comps 12 --n-top-genes 150").err
    )
    saved = anndata.read_h5ad("out.h5ad")
    assert saved.obsm["X_pca"].shape == (400, 12)
    assert len(saved.uns) >= 2  # the map's record and the PCs' recipe
    assert (saved.X != counts.X).nnz == 0


def test_demo(cli):
    cli("demo --n-cells 1000")
    saved = anndata.read_h5ad("demo/map.h5ad")
    assert agreement(saved.obsm["X_tsne"], saved.obs["cell_type"]) > 0.85
    assert imread("demo/map.png").std() > 0.05


def test_a_dry_run_estimates_and_writes_nothing(cli, blobs, tmp_path):
    printed = cli(
        "embed in.h5ad -o out.h5ad --plot map.png --workers 2 --checkpoint saved --dry-run"
    ).out
    assert re.search(r"300 cells.*\d [MG]i?B.*worker", printed, re.S)
    assert [path.name for path in tmp_path.iterdir()] == ["in.h5ad"]


REFUSED = {
    "": "-o OUTPUT",
    "-o out.h5ad --in-place": "either",
    "--in-place --small": "--small",
    "-o in.h5ad": "--in-place",
    "-o out.xlsx": ".h5ad, .zarr, .csv or .fcs",
    "-o in.h5ad/out.h5ad": "in.h5ad",
    "-o out.h5ad --plot in.h5ad/map.png": "in.h5ad",
    "-o out.h5ad --plot map.gif": ".png, .pdf or .svg",
    "-o out.h5ad --plot map.png --color kinds": "Did you mean 'kind'",
    "-o out.h5ad --color kind": "--plot",
    "-o out.h5ad --perplexity -3": "--perplexity '-3' should be greater than 0",
    "-o out.h5ad --perplexity 30,-3": "greater than 0",
    "-o out.h5ad --perplexity many": "--perplexity 'many' should be a valid number",
    "-o out.h5ad --n-components 4": "--n-components '4' should be 2 or 3",
    "-o out.h5ad --perplexty 4": "--perplexity",
    "-o out.h5ad --threads 0": "--threads",
    "-o out.h5ad --use-rep X_scvi": "X_scvi",
    "-o out.h5ad --init X_umap": "X_umap",
    "-o out.h5ad --neighbors-key neighbors": "neighbors",
    "-o out.h5ad --n-top-genes 10": "Add --counts",
    "-o out.h5ad --counts --use-rep X": "--layer",
    "-o out.h5ad --transpose": "does not apply",
    "-o out.h5ad --cells B": "KEY=VALUE",
    "-o out.h5ad --cells kind=NK": "'T, resting'",
    "-o out.h5ad --workers 2 --scheduler x": "only one",
    "-o out.h5ad --checkpoint in.h5ad/saved": "checkpoints",
    "-o out.h5ad --memory 8": "--memory 8 should be a number with its unit",
    "-o out.h5ad --memory 100MB": "needs at least --memory 0.",
    "-o out.h5ad --scratch in.h5ad/spill": "--scratch",
    "-o out.fcs --obs kinds": "Did you mean 'kind'",
    "-o tubes/": "for each sample",
    "-o out.h5ad --correct kinds": "Did you mean 'kind'",
    "-o out.h5ad --plot a.html --report a.html": "its own file",
    "-o out.h5ad --report a.pdf": ".html",
    "-o ./~old/out.h5ad": "~old does not exist",
    "-o ~nobody-here/out.h5ad": "~nobody-here does not exist",
    "-o s3://bucket/out.h5ad": "not on a file system",
    f"-o {'x' * 300}.h5ad": "too long",
    "-o out.h5ad --recipe atlas --init random": (
        "--recipe atlas makes its own start; leave --init out"
    ),
    "-o out.h5ad --correct kind --key-added X_harmony": "another --key-added",
}


@pytest.mark.parametrize("arguments", REFUSED)
def test_bad_input_is_one_line_before_any_work(cli, blobs, tmp_path, monkeypatch, arguments):
    monkeypatch.setattr("scale_tsne._steps.maps.embed", lambda *_: pytest.fail("the work began"))
    (line,) = cli("embed in.h5ad", arguments, status=2).err.splitlines()
    assert line.startswith("Error: ") and REFUSED[arguments] in line
    assert [path.name for path in tmp_path.iterdir()] == ["in.h5ad"]


def no_space(*_, **__):
    raise OSError(28, "No space left on device")


def test_a_failed_plot_does_not_lose_the_map(cli, blobs, monkeypatch):
    monkeypatch.setattr(drawing, "save_picture", no_space)
    assert (
        "is saved in out.h5ad"
        in cli("embed in.h5ad -o out.h5ad --plot map.png --max-iter 9", status=1).err
    )
    assert anndata.read_h5ad("out.h5ad").obsm["X_tsne"].shape == (N, 2)


def test_a_failed_csv_does_not_lose_the_map(cli, blobs, monkeypatch):
    monkeypatch.setattr(outputs, "save_csv", no_space)
    line = cli("embed in.h5ad -o map.csv -q --max-iter 9", status=1).err
    assert anndata.read_h5ad(re.search(r"\S+\.h5ad", line)[0]).obsm["X_tsne"].shape == (N, 2)


def test_vector_plots_hold_the_points_as_one_image_and_labels_as_text(cli, blobs, tmp_path):
    cli("embed in.h5ad -o out.h5ad --max-iter 9 --n-components 3 --plot map.svg --color kind")
    svg = (tmp_path / "map.svg").read_text()
    assert svg.count("<image") == 1 and svg.count("<use") < 10
    assert "_$x^$ &lt;b&gt;" in svg
    cli("embed in.h5ad -o out.h5ad --max-iter 9 --plot map.PDF --color u")
    assert b"/Subtype /Image" in (tmp_path / "map.PDF").read_bytes()


@pytest.mark.parametrize("model", [MapOptions, CountsOptions, ReadOptions])
def test_every_option_is_a_flag_whose_default_is_the_models(cli, monkeypatch, model):
    monkeypatch.setenv("COLUMNS", "250")
    listed = set(re.findall(r"--[a-z-]+", cli("embed --help").out))
    assert {"--" + name.replace("_", "-") for name in model.model_fields} <= listed
    job = job_of(counts=True)
    section = {MapOptions: job.tsne, CountsOptions: job.counts, ReadOptions: job.input}[model]
    assert section.model_dump(include=set(model.model_fields)) == model().model_dump()


def job_of(**passed):
    passed["output"] = "out.h5ad"
    return flags.job_from_flags(flags.flags_of_embed(), passed, {"path": "in.h5ad"})


def test_lists_take_commas_quotes_and_repeats():
    assert job_of(columns=['a, "b,c"', "d"]).input.columns == ("a", "b,c", "d")
    assert job_of(columns=["a"]).input.columns == ("a",)


def test_the_version_needs_no_heavy_import():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "scale_tsne", "--version"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == f"scale-tsne {scale_tsne.__version__}\n"
    assert not re.findall(
        r"\| +(anndata|pandas|scanpy|numba|matplotlib|distributed)$", done.stderr, re.M
    )


@pytest.mark.slow
def test_workers_a_scheduler_and_a_checkpoint_give_the_same_map(cli, blobs, worker_client):
    cli("embed in.h5ad -o threads.csv --threads 1")
    started = cli("embed in.h5ad -o workers.csv --workers 2 --checkpoint saved").err
    assert "workers: 2" in started
    assert "dashboard" not in started  # local workers have none
    assert "workers:" not in cli("embed in.h5ad -o resumed.csv --workers 2 --checkpoint saved").err
    assert (
        "workers: 2"
        in cli("embed in.h5ad -o other.csv --workers 2 --checkpoint saved --key-added other").err
    )
    assert (
        "workers: 2"
        in cli("embed in.h5ad -o scheduler.csv --scheduler", worker_client.scheduler.address).err
    )
    assert len(worker_client.nthreads()) == 2  # someone else's workers are left running
    for name in ("workers.csv", "resumed.csv", "scheduler.csv"):
        pd.testing.assert_frame_equal(
            pd.read_csv(name), pd.read_csv("threads.csv"), check_exact=True
        )


@pytest.mark.slow
def test_a_scheduler_that_does_not_answer(cli, blobs):
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        (line,) = cli("embed in.h5ad -o out.h5ad --scheduler", address, status=1).err.splitlines()
    assert f"No Dask scheduler answered at {address}" in line


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 75), (signal.SIGINT, 130)])
def test_a_stopped_command_writes_nothing_and_continues_to_the_same_map(
    cli, blobs, tmp_path, monkeypatch, number, status
):
    arguments = "embed in.h5ad -o stopped.csv --max-iter 3000 --threads 1 --checkpoint saved"
    command = [sys.executable, "-m", "scale_tsne", *arguments.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "Layout" in line)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == status
    assert not (tmp_path / "stopped.csv").exists()
    with monkeypatch.context() as patch:
        continued = watch_reports(patch)
        cli(arguments)
    unbroken = watch_reports(monkeypatch)
    cli("embed in.h5ad -o unbroken.csv --max-iter 3000 --threads 1")
    assert "affinities" in dict(unbroken) and "affinities" not in dict(
        continued
    )  # P came from the checkpoint
    assert (tmp_path / "stopped.csv").read_text() == (tmp_path / "unbroken.csv").read_text()


def test_a_run_says_what_it_took_from_a_checkpoint(cli):
    simulated_counts(300, 200).write_h5ad("counts.h5ad")
    command = "embed counts.h5ad --counts --max-iter 50 --checkpoint saved -o"
    first, second = cli(command, "first.h5ad"), cli(command, "second.h5ad")
    assert "ontinued" not in first.out + first.err and "since the checkpoint" not in first.out
    for said in "which held the PCs", "which held the map so far", " s since the checkpoint":
        assert said in second.out
    records = [anndata.read_h5ad(name).uns["tsne"] for name in ("first.h5ad", "second.h5ad")]
    assert [record.get("continued_from_step") for record in records] == [None, 50]
