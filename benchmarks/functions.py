"""Time each public function on a file of counts or intensities, from `read` to `write`.

    python benchmarks/functions.py xenium140k.h5ad [SAMPLE_COLUMN]

Each is called twice, and the second call is shown, so that compiling is left out.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import matplotlib

import scale_tsne as st


def study(path: str, sample: str | None, folder: Path, call: Callable) -> None:
    adata = call("read", st.read, path)
    if adata.n_vars > 100:
        call("pp.doublets", st.pp.doublets, adata, batch_key=sample)
        call("pp.pca_from_counts", st.pp.pca_from_counts, adata, correct=sample)
        call("pl.qc", st.pl.qc, adata, show=False)
    call("pp.neighbors", st.pp.neighbors, adata)
    call("tl.leiden", st.tl.leiden, adata)
    call("tl.markers, Wilcoxon", st.tl.markers, adata, "leiden", method="wilcoxon")
    call("tl.markers", st.tl.markers, adata, "leiden")
    call("tl.tsne", st.tl.tsne, adata)
    call("tl.islands", st.tl.islands, adata)
    call("tl.quality", st.tl.quality, adata)
    call("tl.report", st.tl.report, adata, folder / "report.html")
    call("pl.tsne", st.pl.tsne, adata, color=["leiden", adata.var_names[0]], show=False)
    call("pl.dotplot", st.pl.dotplot, adata, show=False)
    call("pl.explore", st.pl.explore, adata, color="leiden")
    call("write", st.write, folder / "study.h5ad", adata)
    call("tl.project", st.tl.project, st.read(path)[::5].copy(), adata)
    call("pp.affinities", st.pp.affinities, adata)


def untimed(_: str, function: Callable, *arguments: object, **options: object) -> object:
    return function(*arguments, **options)


def timed(name: str, function: Callable, *arguments: object, **options: object) -> object:
    began, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments, **options)
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    print(f"{name:22} {seconds:6.2f} s {cpu:6.2f} CPU s", flush=True)
    return result


def main() -> None:
    matplotlib.use("agg")
    warnings.simplefilter("ignore")
    path, *sample = sys.argv[1:]
    for call in (untimed, timed):
        with tempfile.TemporaryDirectory() as folder:
            study(path, sample[0] if sample else None, Path(folder), call)


if __name__ == "__main__":
    main()
