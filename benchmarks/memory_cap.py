"""Embed raw counts whose stored arrays are twice the memory that the run may use.

    python benchmarks/memory_cap.py FOLDER [--cap-mb 1000]

It writes the counts and the output in FOLDER, and kills the run as soon as its resident memory passes the cap.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import psutil

N_GENES, CELLS_PER_PIECE = 20_000, 1000


def write_counts(path: Path, size: int) -> None:
    """At least `size` bytes of CSR counts. Each piece is the same simulated cells with a few more random counts."""
    import anndata as ad
    import h5py
    import numpy as np
    import pandas as pd

    from scale_tsne.datasets import simulated_counts

    cells, rng = simulated_counts(CELLS_PER_PIECE, N_GENES), np.random.default_rng(0)
    n_pieces = -(-size // (cells.X.data.nbytes + cells.X.indices.nbytes))
    n_cells, per_piece = n_pieces * CELLS_PER_PIECE, cells.X.nnz
    obs = pd.DataFrame(index=[f"cell{row}" for row in range(n_cells)])
    ad.AnnData(obs=obs, var=cells.var).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (n_cells, N_GENES)})
        group["indptr"] = np.concatenate([[0], np.cumsum(np.tile(np.diff(cells.X.indptr), n_pieces))])
        data = group.create_dataset("data", (n_pieces * per_piece,), np.float32)
        indices = group.create_dataset("indices", data.shape, np.int32)
        for first in range(0, len(data), per_piece):
            data[first : first + per_piece] = cells.X.data + rng.integers(3, size=per_piece, dtype=np.uint8)
            indices[first : first + per_piece] = cells.X.indices
        print(f"{n_cells} cells x {N_GENES} genes, {(data.nbytes + indices.nbytes) / 1e6:.0f} MB stored", flush=True)


def run_capped(command: list[str], cap: int) -> int:
    """The command's exit status."""
    two_threads = os.environ | {"NUMBA_NUM_THREADS": "2"}  # each thread holds a block of its own
    with psutil.Popen(command, env=two_threads) as process:
        while process.poll() is None:
            if process.memory_info().rss > cap:
                process.kill()
            time.sleep(0.02)
        return process.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cap-mb", type=int, default=1000)
    parser.add_argument("--write-only", action="store_true", help="only write the counts")
    arguments = parser.parse_args()
    counts, cap = arguments.folder / "counts.h5ad", arguments.cap_mb * 10**6
    if arguments.write_only:
        write_counts(counts, 2 * cap)
        return
    # In a process of its own, so that this one stays small: a child's peak starts at its parent's size.
    subprocess.run([sys.executable, *sys.argv, "--write-only"], check=True)
    writer_peak = children_peak()
    embed = ["embed", str(counts), "--counts", "-o", str(arguments.folder / "map.h5ad")]
    status = run_capped([sys.executable, "-m", "scale_tsne", *embed], cap)
    peak = children_peak()
    print(f"exit status {status}, peak {'at most ' * (peak == writer_peak)}{peak / 1e6:.0f} MB, cap {cap / 1e6:.0f} MB")
    sys.exit(int(status != 0 or peak > cap))


def children_peak() -> int:
    """The kernel's own high-water mark, which misses no spike between two looks of the watchdog."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    main()
