import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import homogeneity_score

import scale_tsne


@pytest.fixture
def engine(tmp_path):
    """engine(NAME) gives a function that runs this program in tmp_path, with our command on its
    PATH.
    """
    environment = os.environ | {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    }

    def find(name):
        program = shutil.which(name) or pytest.skip(f"{name} is not on the PATH")

        def run(*words, succeeds=True):
            options = {
                "stdout": subprocess.PIPE,
                "stderr": subprocess.STDOUT,
                "encoding": "utf-8",
                "timeout": 900,
            }
            done = subprocess.run(
                [program, *map(str, words)], cwd=tmp_path, env=environment, **options
            )
            logs = "".join(log.read_text() for log in tmp_path.glob("*/*.log"))
            assert (done.returncode == 0) == succeeds, done.stdout + logs
            return done.stdout

        return run

    return find


class Study:
    """Two samples and their sheet, under names that a shell would split or run."""

    samples = ("day 1 (Ann's)", 'day 2 "b"; `c` & d')
    sheet = "the lab's sheet.csv"
    prefix = 'it\'s a "study" $(exit 1)'

    def __init__(self, folder):
        cells = scale_tsne.datasets.simulated_counts(600, 500)
        self.files = [f"{name}.h5ad" for name in self.samples]
        for at, file in enumerate(self.files):
            cells[at::2].copy().write_h5ad(folder / file)
        pd.DataFrame({"sample": self.samples, "donor": ["D1", "D2"]}).to_csv(
            folder / self.sheet, index=False
        )

    def check(self, folder):
        """The outputs of a run on one thread with --n-comps 20 and --leiden 2."""
        result = anndata.read_h5ad(folder / f"{self.prefix}.h5ad")
        assert dict(zip(result.obs["sample"], result.obs["donor"], strict=True)) == dict(
            zip(self.samples, ["D1", "D2"], strict=True)
        )
        assert result.obsm["X_pca"].shape == (600, 20)
        assert result.obsm["X_tsne"].shape == (600, 2) and np.isfinite(result.obsm["X_tsne"]).all()
        assert result.uns["tsne"]["params"]["n_jobs"] == 1
        assert result.uns["leiden"]["params"]["resolution"] == 2
        assert homogeneity_score(result.obs["cell_type"], result.obs["leiden"]) > 0.7
        markers = pd.read_csv(folder / f"{self.prefix}.markers.csv", dtype=str)
        assert set(markers["cluster"]) == set(result.obs["leiden"])
        assert Path(folder, f"{self.prefix}.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)
