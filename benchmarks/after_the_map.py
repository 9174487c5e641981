"""The peaks of tl.quality and tl.project on a map of scaling.py.

    python benchmarks/after_the_map.py FOLDER 4m 1.8GB

Each runs in a process of its own, which also holds the map and the cells' names.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import anndata
import data
import h5py
from peers import peak_gigabytes
from scaling import atlas_file

import scale_tsne


def quality(atlas: anndata.AnnData, **budget: object) -> str:
    scores = scale_tsne.tl.quality(atlas, progress=False, **budget)
    return (
        f"{scores['neighbors_kept']:.3f} of the neighbours kept, "
        f"{scores['neighbors_nearby']:.3f} nearby"
    )


def project(atlas: anndata.AnnData, **budget: object) -> str:
    values, types = data.atlas(100_000, block=1, width=atlas.obsm["X_pca"].shape[1])
    query = anndata.AnnData(shape=(len(values), 0), obsm={"X_pca": values})
    scale_tsne.tl.project(query, atlas, use_rep="X_pca", labels="type", progress=False, **budget)
    return (
        f"{(query.obs['type_predicted'] == types).mean():.4f} of 100,000 new cells get their type"
    )


def measure(step: str, given: argparse.Namespace) -> str:
    began, atlas = (
        time.perf_counter(),
        scale_tsne.read(atlas_file(given.folder, given.size, given.columns)),
    )
    with h5py.File(given.folder / f"map{given.size}.h5ad") as file:
        atlas.obsm["X_tsne"], atlas.uns["tsne"] = (
            file["obsm/X_tsne"][:],
            anndata.io.read_elem(file["uns/tsne"]),
        )
    found = globals()[step](atlas, memory=given.memory, scratch=given.folder)
    return f"{step}: {time.perf_counter() - began:.0f} s, {peak_gigabytes():.2f} GB; {found}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("size")
    parser.add_argument("memory")
    parser.add_argument("steps", nargs="*", default=["project", "quality"])
    parser.add_argument("--columns", type=int, default=50)
    arguments = parser.parse_args()
    for name in arguments.steps:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(measure, name, arguments).result(), flush=True)
