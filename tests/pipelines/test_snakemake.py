"""The two rules, run by Snakemake."""

import json
import shutil
from pathlib import Path

import anndata
import numpy as np
import pytest

WORKFLOWS = Path(__file__).resolve().parents[2] / "workflows"
pytestmark = pytest.mark.slow


def test_the_study_rule_goes_from_counts_to_markers_once(engine, study, tmp_path):
    snakemake = engine("snakemake")
    config = {"counts": study.files, "samples": study.sheet, "prefix": f"my results/{study.prefix}"}
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"leiden": 2, "args": ["--n-comps", 20]})
    )
    shutil.copy(WORKFLOWS / "study.smk", tmp_path)
    (tmp_path / "Snakefile").write_text('configfile: "config.json"\ninclude: "study.smk"\n')
    snakemake("--cores", 1, "scale_tsne_study")
    study.check(tmp_path / "my results")
    assert "Nothing to be done" in snakemake("--cores", 1, "scale_tsne_study")


def test_the_study_rule_passes_on_its_memory(engine, study, tmp_path):
    (tmp_path / study.files[0]).rename(tmp_path / "counts.h5ad")
    said = engine("snakemake")(
        *("--cores", 1, "--snakefile", WORKFLOWS / "study.smk", "--printshellcmds"),
        *(
            "--set-resources",
            "scale_tsne_study:mem_mb=50",
            "--config",
            "counts=counts.h5ad",
            "args=--min-genes 20",
        ),
        succeeds=False,
    )
    assert "--leiden=1 --min-genes 20 " in said
    assert "needs at least --memory" in (tmp_path / "results" / "study.log").read_text()


def test_the_rule_for_a_workflow_file_makes_its_maps_once(engine, tmp_path):
    snakemake = engine("snakemake")
    shutil.copytree(WORKFLOWS, tmp_path / "workflows")
    snakemake("--cores", 2, "--snakefile", "workflows/Snakefile")
    maps = anndata.read_h5ad(tmp_path / "demo" / "workflow" / "maps.h5ad").obsm
    for key in ("X_tsne", "X_tsne_coarse"):
        assert maps[key].shape == (3000, 2) and np.isfinite(maps[key]).all()
    assert "Nothing to be done" in snakemake("--cores", 2, "--snakefile", "workflows/Snakefile")
