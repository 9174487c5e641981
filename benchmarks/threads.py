"""A map's time, stage by stage, on more and more threads: python benchmarks/threads.py atlas1m 1 2 4 8 16"""

import hashlib
import sys
import time

import anndata
import data

import scale_tsne

if __name__ == "__main__":
    values, first = data.load(sys.argv[1])[0], 0.0
    scale_tsne.tl.tsne(anndata.AnnData(obsm={"X_pca": values[:12_000]}), progress=False)  # compiles
    for threads in map(int, sys.argv[2:]):
        adata, began = anndata.AnnData(shape=(len(values), 0), obsm={"X_pca": values}), time.perf_counter()
        scale_tsne.tl.tsne(adata, n_jobs=threads, progress=False)
        seconds = time.perf_counter() - began
        first, digest = first or seconds, hashlib.sha256(adata.obsm["X_tsne"]).hexdigest()[:8]
        stages = ", ".join(f"{stage} {taken:.2f}" for stage, taken in adata.uns["tsne"]["seconds"].items())
        print(f"{threads} threads: {seconds:.2f} s, {first / seconds:.1f} x ({stages}); map {digest}", flush=True)
