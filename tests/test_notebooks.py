"""Every notebook runs in a real kernel, as nbconvert and papermill run it.

Its outputs stay in pytest's tmp_path.
"""

import os
import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

from scale_tsne.datasets import simulated_counts

NOTEBOOKS = sorted((Path(__file__).resolve().parents[1] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
STUDY = NOTEBOOKS[1]
ONE_BLAS_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}  # more spin on a busy machine
NO_EXTRAS = (
    "import sys; sys.modules |= "
    "dict.fromkeys(['anywidget', 'bokeh', 'harmonypy', 'igraph', 'ipywidgets'])"
)
HOLD_THE_LAYOUT = """
import time
from scale_tsne._engine.runtime.run import Run
report = Run.report
def hold(run, stage, *rest, **more):
    time.sleep(200 * (stage == "layout"))
    return report(run, stage, *rest, **more)
Run.report = hold
"""
BEAT_ALL_THE_TIME = """
def beat(dask_worker):
    import asyncio
    async def again_and_again():
        while dask_worker.status.name == "running":
            await dask_worker.heartbeat()
            await asyncio.sleep(0)
    dask_worker.loop.add_callback(again_and_again)
client.run(beat);
"""


def execute(notebook, folder):
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}})
    try:
        client.execute(env=os.environ | ONE_BLAS_THREAD)
    finally:
        nbformat.write(notebook, folder / "executed.ipynb")
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def sources_of(path):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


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
    notebook = nbformat.read(path, 4)
    if path == STUDY:
        notebook.cells.insert(0, nbformat.v4.new_code_cell(NO_EXTRAS))
    outputs = execute(notebook, tmp_path)
    shown = texts(outputs)
    assert "image/png" in outputs[shown.index("<t-SNE map>")]["data"]
    assert any(re.fullmatch(r"t-SNE of [\d,]+ cells in .*, KL [\d.]+.*", text) for text in shown)
    widgets = [
        output
        for output in outputs
        if "application/vnd.jupyter.widget-view+json" in output.get("data", {})
    ]
    assert all(text.startswith("<Explorer") for text in texts(widgets))
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    written = {file.name for file in tmp_path.iterdir()} - {"executed.ipynb"}
    assert written == ({"study"} if path == STUDY else set())
    if path == STUDY:
        page = (tmp_path / "study" / "report.html").read_text("utf-8")
        top = (tmp_path / "study" / "markers.csv").read_text().splitlines()[1].split(",")[2]
        assert all(words in page for words in ("<td>sample3.h5ad", f"<td>{top}, ", "batch_mixing"))
        assert str(tmp_path) not in page


@pytest.mark.slow
def test_each_takes_raw_counts_without_labels_or_batches(tmp_path):
    counts = simulated_counts(650)
    del counts.obs
    counts.write_h5ad(tmp_path / "counts.h5ad")
    # One kernel for all saves the imports, so each begins by forgetting the last one's names.
    sources = [
        source for path in NOTEBOOKS for source in ["%reset -f\n__spec__ = None", *sources_of(path)]
    ]
    cells = [
        nbformat.v4.new_code_cell(text.replace("\nPATH = None", "\nPATH = 'counts.h5ad'"))
        for text in sources
    ]
    shown = texts(execute(nbformat.v4.new_notebook(cells=cells), tmp_path))
    assert (
        sum("t-SNE of 650 cells" in text for text in shown) == 5
    )  # notebook 3 makes two, and 4 maps a part
    assert not any("looks like raw counts" in text for text in shown)


@pytest.mark.slow
def test_the_studys_workers_end_without_a_word(tmp_path, capfd):
    """A worker whose heartbeat is on its way while it closes logs that.

    It is rare, unless they beat all the time.
    """
    opening, cluster, *_, closing = sources_of(STUDY)
    cells = [
        nbformat.v4.new_code_cell(text)
        for text in [opening, *[cluster, BEAT_ALL_THE_TIME, closing] * 4]
    ]
    shown = texts(execute(nbformat.v4.new_notebook(cells=cells), tmp_path))
    assert "distributed" not in "".join([*shown, capfd.readouterr().err])


@pytest.fixture
def kernel(tmp_path):
    manager, client = start_new_kernel(cwd=tmp_path, env=os.environ | ONE_BLAS_THREAD)
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel()


@pytest.mark.slow
def test_the_study_survives_an_interrupt_and_cells_that_run_again(kernel):
    manager, client = kernel
    messages = []

    def run(source, on_message=messages.append):
        reply = client.execute_interactive(source, timeout=300, output_hook=on_message)["content"]
        return reply.get("ename"), reply.get("evalue")

    def run_all(*sources):
        for source in sources:
            assert run(source) == (None, None), source

    def interrupt_when_the_display_appears(message):
        if message["msg_type"] == "display_data" and not interrupts:
            interrupts.append(manager.interrupt_kernel())

    *before, mapping, showing, reporting, closing = sources_of(STUDY)
    cluster, interrupts = before[1], []
    run_all(
        *before,
        "import os, multiprocessing; workers = client.run(os.getpid); assert len(workers) == 2",
    )
    run_all(HOLD_THE_LAYOUT)  # or the map might be done before the interrupt arrives
    assert run(mapping, interrupt_when_the_display_appears)[0] == "KeyboardInterrupt"
    run_all(
        "Run.report = report",
        "assert 'X_tsne' not in adata.obsm",
        mapping,
        cluster,
        "assert client.run(os.getpid) == workers and len(multiprocessing.active_children()) == 2",
        showing,
        reporting,
        "assert (result.obsm['X_tsne'] == adata.obsm['X_tsne']).all() and hasattr(adata.X, 'dask')",
        closing,
        closing,
        "assert not multiprocessing.active_children()",
        *before[1:],
        mapping,
        "assert len(multiprocessing.active_children()) == 2",
        closing,
    )
    assert not any("IOLoop is closed" in str(message["content"]) for message in messages)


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
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(source) for source in sources]
    )
    execute(notebook, tmp_path)
    _, silent, coloured, listened, multimodal, plain = (cell.outputs for cell in notebook.cells)
    assert silent == listened == []
    for outputs, title in (coloured, "depth"), (multimodal, "rna:depth"), (plain, "Density"):
        picture, caption = outputs
        assert "image/png" in picture["data"]
        assert (
            f"<b>{title}</b>" in caption["data"]["text/html"]
            and "t-SNE of 300 cells" in caption["data"]["text/html"]
        )
