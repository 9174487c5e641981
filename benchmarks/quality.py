"""What tl.quality gives the default map of samples of a data set.

python benchmarks/quality.py fashion 1k 10k 70k
"""

import sys

import data
import numpy as np
from anndata import AnnData

import scale_tsne


def main(name: str, *sizes: str) -> None:
    values, _ = data.load(name)
    order = np.random.default_rng(0).permutation(len(values))
    for size in sizes:
        some = values[order[: data.cell_count(size)]]
        adata = AnnData(shape=(len(some), 0), obsm={"X_pca": some})
        scale_tsne.tl.tsne(adata, progress=False)
        scores = scale_tsne.tl.quality(adata, progress=False)
        print(
            f"{len(some):,} cells:",
            ", ".join(f"{score} {value:.2f}" for score, value in scores.items()),
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
