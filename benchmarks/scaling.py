"""Simulated atlases from disk, through the command line: python benchmarks/scaling.py FOLDER 100k 1m 10m

It prints the time, and the peak memory beside the estimate, and draws their growth. Files are kept in FOLDER.
Further arguments, such as --checkpoint DIR, go to `scale-tsne embed`.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import anndata
import data
import h5py
import numpy as np
import pandas as pd
from peers import CORES

from scale_tsne._options.maps import Options
from scale_tsne._runtime.memory import estimate_memory

COMMAND = f"""
import atexit, sys
sys.path.append({str(Path(__file__).parent)!r})
from peers import peak_gigabytes
from scale_tsne._workflow.cli import main
atexit.register(lambda: print(peak_gigabytes()))
main()
"""


def atlas_file(folder: Path, size: str) -> Path:
    path, n = folder / f"atlas{size}.h5ad", data.cell_count(size)
    if not path.exists():
        blocks = [data.atlas(min(10**6, n - first), first) for first in range(0, n, 10**6)]
        values, labels = (np.concatenate(side) for side in zip(*blocks, strict=True))
        obs = pd.DataFrame({"type": pd.Categorical(labels)}, index=np.arange(n).astype(str))
        anndata.AnnData(obs=obs, obsm={"X_pca": values}).write_h5ad(path)
    return path


def draw(sizes: list[int], seconds: list[float], peaks: list[float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2.8), layout="constrained")
    for axes, measured, label in zip(figure.subplots(1, 2), (seconds, peaks), ("seconds", "peak GB"), strict=True):
        axes.loglog(sizes, measured, "o-", label="measured")
        axes.loglog(sizes, np.multiply(sizes, measured[-1] / sizes[-1]), ":", color="grey", label="in proportion")
        axes.set(xlabel="cells", ylabel=label)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sizes", nargs="+")
    given, further = parser.parse_known_args()
    given.folder.mkdir(exist_ok=True)
    measured = []
    for size in given.sizes:
        source, output, n = atlas_file(given.folder, size), given.folder / f"map{size}.h5ad", data.cell_count(size)
        output.unlink(missing_ok=True)
        command = [sys.executable, "-c", COMMAND, "embed", source.absolute(), "-o", output.absolute()]
        began = time.perf_counter()
        printed = subprocess.run([*command, "--small", *further], check=True, stdout=subprocess.PIPE, text=True).stdout
        seconds, peak = time.perf_counter() - began, float(printed.split()[-1])
        with h5py.File(output) as file:
            record = anndata.io.read_elem(file["uns/tsne"])
        estimate = estimate_memory(n, 50, [Options()], threads=CORES).driver / 1e9
        recall = record["neighbor_recall"]
        stages = ", ".join(f"{stage} {time:.1f}" for stage, time in record["seconds"].items())
        print(f"{size}: {seconds:.1f} s ({stages}); {peak:.2f} GB, estimated {estimate:.2f}; recall {recall:.3f}")
        measured.append((n, seconds, peak))
    if len(measured) > 1:
        draw(*map(list, zip(*measured, strict=True)), given.folder / "growth.png")


if __name__ == "__main__":
    main()
