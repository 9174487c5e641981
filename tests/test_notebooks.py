"""Every notebook runs in a real kernel, as nbconvert and papermill run it. Its outputs stay in pytest's tmp_path."""

import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).resolve().parents[1] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def execute(notebook, folder):
    one_blas_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # more spin on a busy machine
    try:
        NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute(env=one_blas_thread)
    finally:
        nbformat.write(notebook, folder / "executed.ipynb")
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def texts(outputs):
    return [output.get("text") or output["data"]["text/plain"] for output in outputs]


@each_notebook
def test_it_is_stored_without_outputs_and_has_one_line_for_the_readers_file(path):
    code = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code)
    assert sum("\nPATH = None" in cell.source for cell in code) == 1


@pytest.mark.slow
@each_notebook
def test_it_runs_and_keeps_a_picture_and_a_summary(path, tmp_path):
    outputs = execute(nbformat.read(path, 4), tmp_path)
    shown = texts(outputs)
    assert "image/png" in outputs[shown.index("<t-SNE map>")]["data"]
    assert any(re.fullmatch(r"t-SNE of [\d,]+ cells in .*, KL [\d.]+.*", text) for text in shown)
    assert not any("application/vnd.jupyter.widget-view+json" in output.get("data", {}) for output in outputs)
    assert not any("TSNEWarning" in text for text in shown)
    assert [file.name for file in tmp_path.iterdir()] == ["executed.ipynb"]


@pytest.mark.slow
def test_each_choice_of_progress_in_a_kernel(tmp_path, mudata):
    sources = [
        """
import sys, warnings
import anndata, mudata, numpy as np
from scale_tsne.tl import tsne
warnings.simplefilter("ignore", FutureWarning)
adata = anndata.AnnData(np.random.default_rng(0).normal(size=(300, 5)))
adata.obs["depth"] = np.arange(300)
""",
        "tsne(adata, progress=False); silent = adata.obsm['X_tsne']",
        "tsne(adata, color='depth'); assert (adata.obsm['X_tsne'] == silent).all()",
        "tsne(adata, progress=lambda event: event.stage == 'layout' and event.done >= 300)\n"
        "assert adata.uns['tsne']['stopped_early'] and 300 <= adata.uns['tsne']['n_iter'] <= 320",
        "both = mudata.MuData({'rna': adata}); both.obsm['joint'] = adata.X\n"
        "tsne(both, use_rep='joint', color='rna:depth', n_components=3)",
        "sys.modules['ipywidgets'] = None; tsne(adata)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
    execute(notebook, tmp_path)
    _, silent, coloured, listened, multimodal, plain = (cell.outputs for cell in notebook.cells)
    assert silent == listened == []
    for outputs, title in (coloured, "depth"), (multimodal, "rna:depth"), (plain, "Density"):
        picture, caption = outputs
        assert "image/png" in picture["data"]
        assert (
            f"<b>{title}</b>" in caption["data"]["text/html"] and "t-SNE of 300 cells" in caption["data"]["text/html"]
        )
