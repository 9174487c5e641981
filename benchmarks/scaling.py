"""Simulated atlases from disk, through the command line.

    python benchmarks/scaling.py FOLDER 100k 1m 10m

It prints the time, and the peak memory beside the estimate, and draws their growth. Files are kept
in FOLDER. With --columns 10 the cells are narrower, and with --cap-mb a run is killed as soon as it
takes more memory. Further arguments, such as --memory 20GB or --checkpoint DIR, go to
`scale-tsne embed`.
"""

import argparse
import hashlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anndata
import data
import h5py
import numpy as np
import pandas as pd
from memory_cap import run_capped
from peers import CORES

from scale_tsne._engine.runtime.estimate import estimate_maps
from scale_tsne._options.maps import MapOptions

COMMAND = f"""
import atexit, sys
sys.path.append({str(Path(__file__).parent)!r})
from peers import peak_gigabytes
from scale_tsne._run.shell.app import main
atexit.register(lambda: print(peak_gigabytes()))
main()
"""


def atlas_file(folder: Path, size: str, width: int = 50) -> Path:
    """Written a million cells at a time."""
    path, n = folder / f"atlas{size}x{width}.h5ad", data.cell_count(size)
    if path.exists():
        return path
    staged, one = (
        path.with_suffix(".partial"),
        pd.DataFrame({"type": pd.Categorical([0], range(48))}, index=["0"]),
    )
    anndata.AnnData(obs=one, obsm={"X_pca": np.zeros((1, width), np.float32)}).write_h5ad(staged)
    with h5py.File(staged, "r+") as file:
        kinds = {
            "obs/_index": f"S{len(str(n))}",
            "obs/type/codes": np.int8,
            "obsm/X_pca": np.float32,
        }
        for name, dtype in kinds.items():
            del file[name]
            array = file.create_dataset(name, (n, width) if "obsm" in name else (n,), dtype)
            array.attrs.update(
                {
                    "encoding-type": "string-array" if "index" in name else "array",
                    "encoding-version": "0.2.0",
                }
            )
        for first in range(0, n, 10**6):
            rows = np.arange(first, min(first + 10**6, n))
            for name, values in zip(
                kinds,
                (rows.astype(kinds["obs/_index"]), *data.atlas(len(rows), first, width)[::-1]),
                strict=True,
            ):
                file[name][first : first + len(rows)] = values
    return staged.rename(path)


def peak_of(command: list[str], cap_mb: int | None) -> float:
    with tempfile.TemporaryFile("w+") as printed:
        if cap_mb is None:
            subprocess.run(command, check=True, stdout=printed)
        elif status := run_capped(command, Path.cwd(), cap_mb * 10**6, printed):
            sys.exit(f"Under the cap, the run ended with status {status}.")
        printed.seek(0)
        return float(printed.read().split()[-1])


def types_whole_and_apart(source: Path, output: Path) -> str:
    """On two million cells: whether each type's neighbours in the map are its own, and its largest
    island holds it.
    """
    from scipy import ndimage
    from scipy.spatial import KDTree

    with h5py.File(source) as given, h5py.File(output) as made:
        labels, places = given["obs/type/codes"][:2_000_000], made["obsm/X_tsne"][:2_000_000]
    own = labels[KDTree(places).query(places[:200_000], 11)[1][:, 1:]] == labels[:200_000, None]
    squares = ((places - places.min(axis=0)) / np.ptp(places, axis=0).max() * 199).astype(int)
    apart, whole = [], []
    for kind in range(48):
        taken, its = np.zeros((200, 200), bool), squares[labels == kind]
        taken[*its.T] = True
        apart.append(own[labels[:200_000] == kind].mean())
        whole.append(np.bincount(ndimage.label(taken, np.ones((3, 3)))[0][*its.T]).max() / len(its))
    return f"worst type: {min(apart):.3f} of its neighbours its own, {min(whole):.3f} in one piece"


def draw(sizes: list[int], seconds: list[float], peaks: list[float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2.8), layout="constrained")
    for axes, measured, label in zip(
        figure.subplots(1, 2), (seconds, peaks), ("seconds", "peak GB"), strict=True
    ):
        axes.loglog(sizes, measured, "o-", label="measured")
        axes.loglog(
            sizes,
            np.multiply(sizes, measured[-1] / sizes[-1]),
            ":",
            color="grey",
            label="in proportion",
        )
        axes.set(xlabel="cells", ylabel=label)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sizes", nargs="+")
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--cap-mb", type=int)
    given, further = parser.parse_known_args()
    given.folder.mkdir(exist_ok=True)
    measured = []
    for size in given.sizes:
        source, output, n = (
            atlas_file(given.folder, size, given.columns),
            given.folder / f"map{size}.h5ad",
            data.cell_count(size),
        )
        output.unlink(missing_ok=True)
        command = [
            sys.executable,
            "-c",
            COMMAND,
            "embed",
            str(source),
            "-o",
            str(output),
            "--small",
            *further,
        ]
        began = time.perf_counter()
        peak = peak_of(command, given.cap_mb)
        seconds = time.perf_counter() - began
        with h5py.File(output) as file:
            digest = hashlib.sha256(file["obsm/X_tsne"][:]).hexdigest()[:12]
            record = anndata.io.read_elem(file["uns/tsne"])
        estimate = estimate_maps(n, given.columns, [MapOptions()], threads=CORES)
        recall = record["search_recall"]
        stages = ", ".join(f"{stage} {time:.1f}" for stage, time in record["seconds"].items())
        print(f"{size}: {seconds:.1f} s ({stages}); {peak:.2f} GB; recall {recall:.3f}")
        print(
            f"  estimated {estimate.driver / 1e9:.2f} GB, or {estimate.least / 1e9:.2f} GB spilled"
        )
        print(f"  {types_whole_and_apart(source, output)}", flush=True)
        print(f"  digest of the map: {digest}")
        measured.append((n, seconds, peak))
    if len(measured) > 1:
        draw(*map(list, zip(*measured, strict=True)), given.folder / "growth.png")


if __name__ == "__main__":
    main()
