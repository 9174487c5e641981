"""Many samples to clusters, markers and a map under a budget.

    python benchmarks/large_study.py FOLDER 10m 100 8000

The arguments are the cells, the samples and the megabytes, beyond which the run is killed. Further
ones go to `scale-tsne embed`. The samples are gzipped Cell Ranger files, and stay in FOLDER. To
spare the disk, a cell has only about 100 molecules of 1,000 genes. Each sample captures the genes
in its own way.
"""

import sys
import time
from pathlib import Path

import anndata
import data
import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp
from memory_cap import children_peak, run_capped

GENES, MOLECULES, TYPES = 1000, 100, 20


def write_sample(path: Path, n: int, seed: int) -> None:
    tissue, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    levels = np.exp(
        tissue.normal(size=GENES) + tissue.normal(size=(TYPES, GENES)) + rng.normal(0, 0.2, GENES)
    )
    sizes, blocks = rng.multinomial(n, (shares := np.geomspace(30, 1, TYPES)) / shares.sum()), []
    for size, level in zip(sizes, levels, strict=True):
        starts = np.append(0, rng.poisson(MOLECULES, size).cumsum())
        genes = rng.choice(GENES, starts[-1], p=level / level.sum())
        blocks.append(sp.csr_matrix((np.ones(len(genes), np.int32), genes, starts), (size, GENES)))
    order, names = rng.permutation(n), np.array([f"G{gene}" for gene in range(GENES)], "S")
    (cells := sp.vstack(blocks, format="csr")[order]).sum_duplicates()
    with h5py.File(path, "w") as file:
        matrix = file.create_group("matrix")
        for name in ("data", "indices", "indptr"):
            matrix.create_dataset(
                name,
                data=getattr(cells, name),
                compression="gzip",
                compression_opts=1,
                shuffle=True,
            )
        types = np.repeat(np.arange(TYPES), sizes)[order]
        matrix.update(
            shape=(GENES, n),
            barcodes=np.array([f"{kind:02}C{row}-1" for row, kind in enumerate(types)], "S"),
        )
        matrix.create_group("features").update(
            id=names, name=names, feature_type=[b"Gene Expression"] * GENES
        )


def main(folder: Path, n: int, samples: int, megabytes: int, further: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"s{number}.h5" for number in range(samples)]
    for seed, name in enumerate(names):
        if not (folder / name).exists():
            write_sample(folder / name, n // samples, seed)
    command = [
        sys.executable,
        "-m",
        "scale_tsne",
        "embed",
        *names,
        "--counts",
        "--correct",
        "sample",
        "--leiden",
        "1",
    ]
    command += [
        "--markers",
        "markers.csv",
        "-o",
        "study.h5ad",
        "--memory",
        f"{megabytes}MB",
        *further,
    ]
    began = time.perf_counter()
    if status := run_capped(command, folder, megabytes * 10**6):
        sys.exit(f"The run ended with status {status}.")
    print(f"{time.perf_counter() - began:.0f} s, {children_peak() / 1e9:.2f} GB")
    with h5py.File(folder / "study.h5ad") as file:
        obs = anndata.io.read_elem(file["obs"])
    table = pd.crosstab(obs["leiden"].to_numpy(), obs.index.str.extract(r"(\d\d)C", expand=False))
    print(
        f"{len(table)} clusters of {TYPES} types, "
        f"with a purity of {table.max(axis=1).sum() / len(obs):.3f}"
    )


if __name__ == "__main__":
    main(
        Path(sys.argv[1]),
        data.cell_count(sys.argv[2]),
        int(sys.argv[3]),
        int(sys.argv[4]),
        sys.argv[5:],
    )
