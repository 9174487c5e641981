"""Many inputs, filters, correction, projection, cytometry and pictures: the shell, workflow files
and Python agree.
"""

import shutil
from pathlib import Path

import anndata
import flowio
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree
from workflow_tools import write_cells, write_workflow

import scale_tsne
from scale_tsne._steps.downsampling import SAMPLED
from scale_tsne.datasets import simulated_counts

pytestmark = pytest.mark.filterwarnings("ignore::scale_tsne._errors.TSNEWarning")

QUICK = "--max-iter 100"
RECIPE = {"n_top_genes": 80, "n_comps": 8}
COUNTS = "--counts --n-top-genes 80 --n-comps 8"
NOTHING = "there is nothing to do"


def read(path):
    return anndata.read_h5ad(path)


@pytest.fixture
def study(cli):
    """Three samples of counts in runs/, their sheet, and new.h5ad. Gives the cells of the three."""
    cells = simulated_counts(480, 120)
    Path("runs").mkdir()
    for number, path in enumerate(["runs/a.h5ad", "runs/b.h5ad", "runs/c.h5ad", "new.h5ad"]):
        cells[120 * number : 120 * (number + 1)].copy().write_h5ad(path)
    Path("sheet.csv").write_text("sample,donor\nb,y\na,x\nc,x\n")
    return cells[:360].copy()


@pytest.fixture
def tubes(cli):
    """Two FCS files of unequal size with three kinds of event, and spillover.

    Gives the values and kinds.
    """
    rng, kinds = np.random.default_rng(0), np.arange(500) % 3
    values = (3000 * np.eye(3)[kinds] + rng.normal(0, 40, (500, 3))).astype(np.float32)
    Path("tubes").mkdir()
    for name, events in {"one": values[:420], "two": values[420:]}.items():
        with Path(f"tubes/{name}.fcs").open("wb") as file:
            spill = {"SPILLOVER": "3,A,B,C,1,0.1,0,0,1,0,0,0,1"}
            flowio.create_fcs(file, events.ravel().tolist(), ["A", "B", "C"], metadata_dict=spill)
    return values, kinds


def events_of(path):
    data = flowio.FlowData(str(path))
    return pd.DataFrame(data.as_array(preprocess=False), columns=data.pnn_labels)


def test_a_study_and_a_projection_are_those_of_python(cli, study):
    least = int(np.quantile(study.X.getnnz(axis=1), 0.2))
    cli(
        f"embed runs/*.h5ad --samples sheet.csv {COUNTS} --min-genes {least} "
        "--correct sample -o study.h5ad",
        QUICK,
    )
    cli("project new.h5ad --reference study.h5ad --labels cell_type -o placed.h5ad")
    sections = {
        "counts": RECIPE | {"min_genes": least},
        "correct": "sample",
        "tsne": {"max_iter": 100},
    }
    write_workflow(
        Path(),
        input={"path": "runs/*.h5ad", "samples": "sheet.csv"},
        output="flow.h5ad",
        **sections,
    )
    cli("run flow.yaml")
    project = {"reference": "flow.h5ad", "labels": "cell_type"}
    write_workflow(
        Path(),
        "next",
        input="new.h5ad",
        project=project,
        output={"path": "next.h5ad", "small": True},
    )
    cli("run next.yaml")

    adata, query = scale_tsne.read("runs/*.h5ad", samples="sheet.csv"), read("new.h5ad")
    scale_tsne.pp.pca_from_counts(adata, min_genes=least, correct="sample", **RECIPE)
    scale_tsne.tl.tsne(adata, max_iter=100)
    scale_tsne.tl.project(query, adata, labels="cell_type")
    for saved, placed in (
        map(read, ["study.h5ad", "placed.h5ad"]),
        map(read, ["flow.h5ad", "next.h5ad"]),
    ):
        assert (
            study.X[study.X.getnnz(axis=1) >= least] != saved.X
        ).nnz == 0 and saved.n_obs < study.n_obs
        assert saved.uns["tsne"]["params"]["use_rep"] == "X_pca_harmony"
        assert dict(zip(saved.obs["sample"], saved.obs["donor"], strict=True)) == {
            "a": "x",
            "b": "y",
            "c": "x",
        }
        np.testing.assert_array_equal(saved.obsm["X_tsne"], adata.obsm["X_tsne"])
        np.testing.assert_array_equal(placed.obsm["X_tsne"], query.obsm["X_tsne"])
        assert (
            placed.obs["cell_type_predicted"].to_dict()
            == query.obs["cell_type_predicted"].to_dict()
        )

    assert NOTHING in cli("run flow.yaml").out and NOTHING in cli("run next.yaml").out
    for changed, file in (
        ("sheet.csv", "flow.yaml"),
        ("runs/c.h5ad", "flow.yaml"),
        ("flow.h5ad", "next.yaml"),
    ):
        Path(changed).touch()
        assert "another file that is read" in cli("run --dry-run", file).out


def test_filters_drop_cells_from_every_slot_of_one_file(cli, study):
    study.raw, study.obs["good"] = study.copy(), np.arange(360) % 3 > 0
    study.layers["twice"], study.obsm["spatial"] = 2 * study.X, np.arange(720.0).reshape(-1, 2)
    study.write_h5ad("in.h5ad")
    assert (
        "would drop cells"
        in cli(f"embed in.h5ad {COUNTS} --mask-obs good --in-place", status=2).err
    )
    assert "120" in cli(f"embed in.h5ad {COUNTS} --mask-obs good -o out.h5ad", QUICK).out
    cli(f"embed in.h5ad {COUNTS} --mask-obs good -o out.csv", QUICK)
    saved, kept, table = (
        read("out.h5ad"),
        study[study.obs["good"]],
        pd.read_csv("out.csv", index_col=0),
    )
    assert list(saved.obs_names) == list(table.index) == list(kept.obs_names)
    assert (saved.raw.X != kept.X).nnz == (saved.layers["twice"] != 2 * kept.X).nnz == 0
    np.testing.assert_array_equal(saved.obsm["spatial"], kept.obsm["spatial"])
    np.testing.assert_array_equal(saved.obs["total_counts"], np.ravel(kept.X.sum(axis=1)))
    np.testing.assert_array_equal(saved.obsm["X_tsne"], table.to_numpy(np.float32))


def test_counts_in_raw_and_a_choice_of_cells(cli, study):
    study.write_h5ad("counts.h5ad")
    study.raw, study.X = study.copy(), study.X.log1p()
    study.write_h5ad("in.h5ad")
    choice = ["--cells", "batch=batch 1"]
    assert "those in raw.X are used" in cli(f"embed in.h5ad {COUNTS} -o out.csv --max-iter 9").out
    cli(f"embed in.h5ad {COUNTS} --layer raw -o raw.h5ad --max-iter 9", choice)
    cli(f"embed counts.h5ad {COUNTS} -o x.h5ad --max-iter 9", choice)
    saved, chosen = read("raw.h5ad"), (study.obs["batch"] == "batch 1").to_numpy()
    np.testing.assert_array_equal(saved.obsm["X_pca"], read("x.h5ad").obsm["X_pca"])
    totals = np.where(chosen, np.ravel(study.raw.X.sum(axis=1)), np.nan)
    np.testing.assert_array_equal(saved.obs["total_counts"], totals)


def test_one_bad_file_is_named_before_any_work(cli, study, monkeypatch):
    monkeypatch.setattr(
        "scale_tsne._run.runner._run_steps", lambda *_: pytest.fail("the work began")
    )
    Path("runs/b.h5ad").write_bytes(Path("runs/b.h5ad").read_bytes()[:5000])
    before = set(Path().rglob("*"))
    *progress, line = cli("embed runs/*.h5ad --counts -o study.h5ad", status=2).err.splitlines()
    assert all(" Files: " in each for each in progress)
    assert "b.h5ad" in line and set(Path().rglob("*")) == before


def test_no_output_replaces_what_is_read(cli, study):
    assert "is an input" in cli("embed runs/*.h5ad --samples sheet.csv -o sheet.csv", status=2).err
    assert "is an input" in cli("embed runs/a.h5ad runs/b.h5ad -o runs/b.h5ad", status=2).err
    assert (
        "is an input"
        in cli("project new.h5ad --reference runs/a.h5ad -o runs/a.h5ad", status=2).err
    )


def test_a_pattern_takes_new_files_but_not_the_workflows_own_output(cli):
    Path("run[1]").mkdir()
    for name in "abc":
        write_cells(f"run[1]/{name}.h5ad", 60, seed=ord(name))
        if name != "a":
            file = write_workflow(
                Path("run[1]"), input="*.h5ad", tsne={"max_iter": 9, "perplexity": 5}
            )
            assert NOTHING not in cli("run", [file]).out and NOTHING in cli("run", [file]).out
    assert read("run[1]/out.h5ad").obs["sample"].value_counts().to_dict() == {
        "a": 60,
        "b": 60,
        "c": 60,
    }


def test_tubes_are_sampled_mapped_and_written_back(cli, tubes):
    values, kinds = tubes
    embed = "embed tubes/one.fcs tubes/two.fcs --cofactor 150 --compensate --downsample 100"
    for output in ("mapped.fcs", "mapped/", "mapped.h5ad", "other.h5ad --random-state 1"):
        cli(embed, "-o", output)
    saved, merged = read("mapped.h5ad"), events_of("mapped.fcs")
    places, sampled = saved.obsm["X_tsne"], saved.obs[SAMPLED].to_numpy()
    assert (sampled[:420].sum(), sampled[420:].sum()) == (100, 80)
    assert (sampled != read("other.h5ad").obs[SAMPLED]).any()
    assert (
        kinds[sampled][KDTree(places[sampled]).query(places[~sampled])[1]] == kinds[~sampled]
    ).all()
    alone = anndata.AnnData(saved.X[sampled])
    scale_tsne.tl.tsne(alone)
    np.testing.assert_array_equal(places[sampled], alone.obsm["X_tsne"])
    np.testing.assert_array_equal(
        merged, np.column_stack([values, places, 1 + (np.arange(500) >= 420)])
    )
    np.testing.assert_array_equal(
        pd.concat(map(events_of, ["mapped/one.fcs", "mapped/two.fcs"])), merged
    )


def test_a_failure_in_placing_saves_the_samples_map(cli, tubes, monkeypatch):
    monkeypatch.setattr("scale_tsne._steps.downsampling.project", lambda *_: 1 / 0)
    cli("embed tubes/one.fcs --cofactor 150 --downsample 100 -o mapped.fcs --max-iter 9", status=1)
    assert np.isfinite(read("mapped.rescued.h5ad").obsm["X_tsne"]).all(axis=1).sum() == 100


def test_markers_are_corrected_and_a_missing_tube_is_made_again(cli, tubes):
    source = {
        "path": ["tubes/one.fcs", "tubes/two.fcs"],
        "cofactor": {"A": 50, "*": 150},
        "compensate": True,
    }
    write_workflow(
        Path(),
        input=source,
        correct="sample",
        downsample=100,
        tsne={"max_iter": 9},
        output="mapped/",
    )
    assert "corrected for 'sample'" in cli("run flow.yaml").out
    assert NOTHING in cli("run flow.yaml").out
    Path("mapped/two.fcs").unlink()
    assert "Missing since the finished run" in cli("run flow.yaml").out
    cli(
        "embed tubes/*.fcs --cofactor A=50,150 --compensate --correct sample --downsample 100 "
        "--max-iter 9 -o a.h5ad"
    )
    saved = read("a.h5ad")
    assert saved.uns["tsne"]["params"]["use_rep"] == "X_harmony"
    np.testing.assert_array_equal(
        events_of("mapped/two.fcs")[["tSNE_1", "tSNE_2"]], saved.obsm["X_tsne"][420:]
    )


def test_a_stored_map_is_drawn(cli, study):
    study.obsm["X_tsne"], gene = np.random.default_rng(0).normal(size=(360, 2)), study.var_names[3]
    study.obs["a, b"] = study.obs["batch"]
    study.write_h5ad("in.h5ad")
    before = Path("in.h5ad").read_bytes()
    cli(f"plot in.h5ad --color cell_type,{gene} -o map.svg", ["--color", "a, b"])
    svg = Path("map.svg").read_text()
    assert all(f">{text}<" in svg for text in ("cell_type", gene, "a, b", "CD4 T"))
    assert (
        "Did you mean 'cell_type'" in cli("plot in.h5ad --color celltype -o map.png", status=2).err
    )
    assert "scale-tsne embed" in cli("plot new.h5ad -o map.png", status=2).err
    cli("plot in.h5ad --color cell_type -o map.html")
    assert "CD4 T" in Path("map.html").read_text() and Path("in.h5ad").read_bytes() == before


def test_the_report_holds_what_the_run_said(cli, study):
    said = cli(
        "embed runs/a.h5ad -o out.h5ad --report report.html --color cell_type --downsample 80 -q",
        QUICK,
    ).err
    page = Path("report.html").read_text()
    assert "cells from a.h5ad</h1>" in page
    assert (
        "Perplexity 30" in said
        and "Perplexity 30" in page
        and "as by --counts" in page
        and "Read a.h5ad" in page
    )


def test_a_dry_run_reads_no_cell_name(cli, study):
    shutil.copy("runs/a.h5ad", "in.h5ad")
    with h5py.File("in.h5ad", "r+") as file:  # names whose storage is a file that does not exist
        del file["obs"][name := file["obs"].attrs["_index"]]
        file["obs"].create_dataset(name, (120,), "S8", external=[("gone", 0, 960)])
    assert "120 cells" in cli("embed in.h5ad --counts --min-genes 3 -o out.h5ad --dry-run").out
    cli("embed in.h5ad --counts -o out.h5ad", status=2)
