"""Map raw counts whose arrays are twice the memory that the run may use.

    python benchmarks/memory_cap.py FOLDER [--cap-mb 1000] [--study]

By default one h5ad goes through `scale-tsne embed --counts`. With --study, forty Cell Ranger files
and a sample sheet go through Python: read, filter, correct, neighbours, Leiden, markers, map and
write.

It writes the counts and the output in FOLDER, and kills the run as soon as its resident memory
passes the cap.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import IO

import psutil

N_GENES, CELLS_PER_PIECE, N_FILES = 20_000, 1000, 40

STUDY = """
import scale_tsne

adata = scale_tsne.read("runs/*/filtered_feature_bc_matrix.h5", samples="sheet.csv")
scale_tsne.pp.pca_from_counts(adata, min_genes=200, max_mito=0.1, correct="sample")
scale_tsne.tl.leiden(adata)
scale_tsne.tl.markers(adata, "leiden")
scale_tsne.tl.tsne(adata, color="leiden")
scale_tsne.write("study.h5ad", adata)
print(
    adata.n_obs, "cells of", adata.obs["sample"].nunique(), "samples in",
    adata.obs["leiden"].nunique(), "clusters",
)
"""


def write_counts(folder: Path, size: int) -> None:
    """At least `size` bytes of CSR counts.

    Each piece is the same simulated cells with a few more random counts.
    """
    import anndata as ad
    import h5py
    import numpy as np
    import pandas as pd

    from scale_tsne.datasets import simulated_counts

    cells, rng = simulated_counts(CELLS_PER_PIECE, N_GENES), np.random.default_rng(0)
    n_pieces = -(-size // (cells.X.data.nbytes + cells.X.indices.nbytes))
    n_cells, per_piece = n_pieces * CELLS_PER_PIECE, cells.X.nnz
    obs, path = pd.DataFrame(index=[f"cell{row}" for row in range(n_cells)]), folder / "counts.h5ad"
    ad.AnnData(obs=obs, var=cells.var).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        group = file.create_group("X")
        group.attrs.update(
            {
                "encoding-type": "csr_matrix",
                "encoding-version": "0.1.0",
                "shape": (n_cells, N_GENES),
            }
        )
        group["indptr"] = np.concatenate(
            [[0], np.cumsum(np.tile(np.diff(cells.X.indptr), n_pieces))]
        )
        data = group.create_dataset("data", (n_pieces * per_piece,), np.float32)
        indices = group.create_dataset("indices", data.shape, np.int32)
        for first in range(0, len(data), per_piece):
            data[first : first + per_piece] = cells.X.data + rng.integers(
                3, size=per_piece, dtype=np.uint8
            )
            indices[first : first + per_piece] = cells.X.indices
        print(
            f"{n_cells} cells x {N_GENES} genes, "
            f"{(data.nbytes + indices.nbytes) / 1e6:.0f} MB stored",
            flush=True,
        )


def write_study(folder: Path, size: int) -> None:
    """Cell Ranger files whose counts take at least `size` bytes once loaded.

    Each has new cells of the same types.
    """
    import h5py
    import numpy as np
    import scipy.sparse as sp

    from scale_tsne.datasets import simulated_counts

    tissue, rng = simulated_counts(CELLS_PER_PIECE, N_GENES), np.random.default_rng(0)
    kinds = tissue.obs["cell_type"]
    means = np.stack(
        [
            np.ravel(tissue.X[(kinds == kind).to_numpy()].mean(axis=0))
            for kind in kinds.cat.categories
        ]
    )
    n_cells, stored = int(size / N_FILES / 8 / (1 - np.exp(-means)).sum(axis=1).mean() * 1.01), 0
    genes = np.array([f"{'MT-' * (gene < 13)}G{gene}" for gene in range(N_GENES)], "S")
    features = {
        "id": genes,
        "name": genes,
        "feature_type": np.array(["Gene Expression"] * N_GENES, "S"),
    }
    for number in range(N_FILES):
        (sample := folder / "runs" / f"s{number}").mkdir(parents=True, exist_ok=True)
        cells = sp.csr_matrix(
            rng.poisson(means[rng.integers(len(means), size=n_cells)]).astype(np.int32)
        )
        stored += 8 * cells.nnz
        with h5py.File(sample / "filtered_feature_bc_matrix.h5", "w") as file:
            matrix = file.create_group("matrix")
            matrix["data"] = cells.data
            matrix.update(indices=cells.indices, indptr=cells.indptr, shape=cells.shape[::-1])
            matrix["barcodes"] = np.array([f"CELL{row}-1" for row in range(cells.shape[0])], "S")
            matrix.create_group("features").update(features)
    (folder / "sheet.csv").write_text(
        "sample,donor\n" + "".join(f"s{n},d{n // 4}\n" for n in range(N_FILES))
    )
    print(
        f"{N_FILES} files of {cells.shape[0]} cells x {N_GENES} genes, {stored / 1e6:.0f} MB in all"
    )


def run_capped(command: list[str], folder: Path, cap: int, stdout: IO[str] | None = None) -> int:
    """The command's exit status."""
    two_threads = os.environ | {"NUMBA_NUM_THREADS": "2"}  # each thread holds a block of its own
    as_in_a_job = {"SLURM_MEM_PER_NODE": str(cap // 2**20)}  # so that the run knows of the cap
    with psutil.Popen(command, cwd=folder, env=two_threads | as_in_a_job, stdout=stdout) as process:
        while process.poll() is None:
            if process.memory_info().rss > cap:
                process.kill()
            time.sleep(0.02)
        return process.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cap-mb", type=int, default=1000)
    parser.add_argument(
        "--study", action="store_true", help="forty files through Python, with clusters and markers"
    )
    parser.add_argument("--write-only", action="store_true", help="only write the counts")
    arguments = parser.parse_args()
    folder, cap = arguments.folder, arguments.cap_mb * 10**6
    folder.mkdir(parents=True, exist_ok=True)
    if arguments.write_only:
        (write_study if arguments.study else write_counts)(folder, 2 * cap)
        return
    # In a process of its own, so that this one stays small: a child's peak starts at its
    # parent's size.
    subprocess.run([sys.executable, *sys.argv, "--write-only"], check=True)
    writer_peak = children_peak()
    embed = ["-m", "scale_tsne", "embed", "counts.h5ad", "--counts", "-o", "map.h5ad"]
    status = run_capped(
        [sys.executable, *(["-c", STUDY] if arguments.study else embed)], folder, cap
    )
    peak = children_peak()
    print(
        f"exit status {status}, peak {'at most ' * (peak == writer_peak)}{peak / 1e6:.0f} MB, "
        f"cap {cap / 1e6:.0f} MB"
    )
    sys.exit(int(status != 0 or peak > cap))


def children_peak() -> int:
    """The kernel's own high-water mark, which misses no spike between two looks of the watchdog."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


if __name__ == "__main__":
    main()
