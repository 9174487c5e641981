"""Other machines: more cores, other CPUs, cgroups and batch jobs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from truth import annotated, clusters, embedded

import scale_tsne
from scale_tsne._engine.jit.compiling import CPU_FEATURES
from scale_tsne._engine.runtime import limits

GB = 2**30


def with_cores(monkeypatch, count):
    monkeypatch.setattr("dask.system.cpu_count", lambda: count)


@pytest.mark.long
def test_a_study_has_the_same_bits_on_any_number_of_threads(monkeypatch):
    counts, results = scale_tsne.datasets.simulated_counts(12_000, 300), []
    counts.obs["sample"] = np.arange(12_000) % 3
    for threads in (1, 2, 16, 64):
        with_cores(monkeypatch, threads)
        scale_tsne.pp.pca_from_counts(adata := counts.copy(), n_comps=15, correct="sample")
        scale_tsne.tl.leiden(adata)
        scale_tsne.tl.tsne(adata, max_iter=30, distance_weight=0.3)
        assert adata.uns["tsne"]["params"]["n_jobs"] == threads
        results.append(
            [adata.obsm["X_pca_harmony"], adata.obs["leiden"].cat.codes, adata.obsm["X_tsne"]]
        )
    for other in results[1:]:
        for ours, theirs in zip(results[0], other, strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.slow
def test_more_cores_cause_no_refusal(monkeypatch):
    with_cores(monkeypatch, 128)
    adata = embedded(clusters(30_000)[0], memory="0.6GB", max_iter=5)
    scale_tsne.tl.quality(adata, memory="0.6GB")
    assert adata.obsm["X_tsne"].shape == (30_000, 2)


@pytest.mark.parametrize("options", [{"init": "spectral"}, {"neighbors": "pynndescent"}], ids=str)
def test_a_path_that_cannot_keep_the_budget_is_refused(options):
    with pytest.raises(ValueError, match="need a budget of at least"):
        embedded(clusters(200_000, width=2)[0], memory="0.7GB", **options)


def test_stored_affinities_count_in_the_budget():
    scale_tsne.pp.affinities(adata := annotated(clusters(30_000)[0]), use_rep="rep")
    with pytest.raises(ValueError, match="need a budget of at least"):
        scale_tsne.tl.tsne(adata, affinities_key="affinities", memory="0.5GB")


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="there is no /dev/shm")
def test_a_scratch_folder_in_memory_is_no_place_to_spill():
    with pytest.raises(ValueError, match="/dev/shm, which is memory"):
        embedded(clusters(100_000, width=100)[0], memory="0.55GB", scratch="/dev/shm")


@pytest.mark.parametrize(
    ("line", "files"),
    [
        (
            "0::/job/step",
            {"job/memory.max": 8 * GB, "job/memory.high": 3 * GB, "job/memory.current": 2.5 * GB},
        ),
        (
            "0::/job/step",
            {"job/memory.max": 3 * GB, "job/memory.high": "max", "job/memory.current": 2.5 * GB},
        ),
        (
            "4:memory:/job",
            {
                "memory/job/memory.limit_in_bytes": 3 * GB,
                "memory/job/memory.usage_in_bytes": 2.5 * GB,
            },
        ),
    ],
)
def test_a_cgroup_leaves_what_its_other_processes_do_not_use(tmp_path, monkeypatch, line, files):
    for name, value in files.items():
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value if value == 'max' else int(value)}\n")
    (path.parent / "memory.stat").write_text(
        f"inactive_file {GB // 4}\ntotal_inactive_file {GB // 4}\n"
    )
    (tmp_path / "own").write_text(line)
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_OWN_CGROUP", tmp_path / "own")
    assert limits.available_memory() == 0.75 * GB


@pytest.mark.skipif(sys.platform == "win32", reason="its qstat is a shell script")
@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_MEM_PER_NODE": "2048"},
        {"SLURM_MEM_PER_CPU": "512", "SLURM_CPUS_ON_NODE": "4"},
        {"SGE_HGR_m_mem_free": "2.000G"},
        {"PBS_JOBID": "7.server"},
        {limits.JOB_MEMORY: str(2 * GB)},
    ],
    ids=lambda variables: next(iter(variables)),
)
def test_a_jobs_request_is_the_budget(tmp_path, variables):
    (tmp_path / "qstat").write_text(
        "#!/bin/sh\necho '  Resource_List.mem = 4gb'; echo '  Resource_List.nodect = 2'"
    )
    (tmp_path / "qstat").chmod(0o755)
    script = f"from {limits.__name__} import available_memory; print(available_memory())"
    environment = os.environ | variables | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    assert (
        1.8 * GB
        < int(subprocess.check_output([sys.executable, "-c", script], env=environment))
        < 2 * GB
    )


MAPS = """
import hashlib, sys
from truth import clusters, map_of
X = clusters(12_000, width=25)[0]
kinds = (
    {}, {"distance_weight": 0.3}, {"init": "spectral"}, {"schedule": "classic", "metric": "cosine"}
)
for options in *kinds, {"n_components": 3, "init": "random"}:  # LAPACK turns the usual start
    print(hashlib.sha256(map_of(X, max_iter=40, **options)).hexdigest())
"""


@pytest.mark.slow
@pytest.mark.skipif(
    "+avx2" not in CPU_FEATURES, reason="it needs an x86 CPU that can act as an older one"
)
def test_an_older_cpu_makes_the_same_map():
    from numpy._core._multiarray_umath import __cpu_dispatch__ as levels

    older = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi2,+popcnt",
        "OPENBLAS_CORETYPE": "Sandybridge",
        "NPY_DISABLE_CPU_FEATURES": " ".join(levels),
    }
    here, there = (
        subprocess.check_output(
            [sys.executable, "-c", MAPS], env=os.environ | each, cwd=Path(__file__).parents[1]
        )
        for each in ({}, older)
    )
    assert len(set(here.split())) == 5 and here.split() == there.split()
