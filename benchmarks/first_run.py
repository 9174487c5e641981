"""A first call in a new process, imports included, beside scanpy's.

python benchmarks/first_run.py pbmc3k.h5ad
"""

import os
import subprocess
import sys
import tempfile
import time

import data
import numpy as np

SCRIPT = """
import anndata, numpy, {0}
values = numpy.load("values.npy")
{0}.tl.tsne(
    anndata.AnnData(shape=(len(values), 0), obsm={{"X_pca": values}}), use_rep="X_pca", n_jobs={1}
)
"""


def seconds(program: str, folder: str) -> float:
    began, script = time.perf_counter(), SCRIPT.format(program, len(os.sched_getaffinity(0)))
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder,
        env=os.environ | {"NUMBA_CACHE_DIR": folder},
        check=True,
    )
    return time.perf_counter() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/values.npy", data.load(sys.argv[1])[0])
        theirs = seconds("scanpy", folder)
        print(f"scanpy {theirs:.1f} s")
        for cache in ("empty", "warm"):
            ours = seconds("scale_tsne", folder)
            print(f"scale_tsne, {cache} cache: {ours:.1f} s, {ours / theirs:.2f} of scanpy's")
