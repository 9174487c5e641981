"""The package as users get it: built, and installed away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[1]
pytestmark = pytest.mark.slow


def install(source, folder):
    """Only the package is installed anew; its dependencies are this environment's."""
    target = folder / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", target, source],
        check=True,
    )

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(target)}
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=folder, env=environment, text=True
        )

    assert python("-c", "import scale_tsne; print(scale_tsne.__file__)").startswith(str(target))
    assert (target / "scale_tsne" / "py.typed").exists()
    return lambda *arguments: python(target / "bin" / "scale-tsne", *arguments)


def test_a_wheel_runs_the_demo(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True
    )
    install(next(tmp_path.glob("*-py3-none-any.whl")), tmp_path)("demo")
    assert (tmp_path / "demo" / "map.png").read_bytes().startswith(b"\x89PNG")
    assert np.isfinite(anndata.read_h5ad(tmp_path / "demo" / "map.h5ad").obsm["X_tsne"]).all()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
def test_a_git_url_embeds_real_data(tmp_path, shared_data):
    install(f"git+{ROOT.as_uri()}", tmp_path)(
        "embed", shared_data / "bendall20k.h5ad", "-o", "map.h5ad"
    )
    assert (
        anndata.read_h5ad(tmp_path / "map.h5ad").uns["tsne"]["kl_divergence"] < 2.42
    )  # openTSNE's, and 1%
