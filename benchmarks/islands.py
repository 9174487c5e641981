"""tl.islands beside the map that it judges, warm: python benchmarks/islands.py atlas1m"""

import sys
import time

import data
from anndata import AnnData

import scale_tsne


def main() -> None:
    values, _ = data.load(sys.argv[1])
    for some in (values[:12_000], values):  # the first turn compiles
        adata, began = AnnData(shape=(len(some), 0), obsm={"X_pca": some}), time.perf_counter()
        scale_tsne.tl.tsne(adata, progress=False)
        mapped = time.perf_counter()
        links = scale_tsne.tl.islands(adata, progress=False)
    seconds = time.perf_counter() - mapped
    print(
        f"map: {mapped - began:.1f} s; islands: {seconds:.1f} s, "
        f"or {seconds / (mapped - began):.2f} of that"
    )
    print(f"{adata.obs['tsne_island'].nunique()} islands, {len(links)} links")


if __name__ == "__main__":
    main()
