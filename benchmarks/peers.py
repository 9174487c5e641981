"""Time and score scale_tsne beside other programs: python benchmarks/peers.py fashion [PROGRAM ...]

Each program has a process of its own and every core. Imports and compiling are not timed. A program
may carry keyword arguments after a colon, as in "scale_tsne:schedule='classic'".
"""

import argparse
import ast
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import data
import numpy as np

PROGRAMS = [
    "scale_tsne",
    "scale_tsne:schedule='classic'",
    "h2pack",
    "manifolds",
    "opentsne",
    "scanpy",
]
CORES = len(os.sched_getaffinity(0))


def embed(program: str, values: np.ndarray, options: dict[str, Any]) -> np.ndarray:
    if program in ("scale_tsne", "scanpy"):
        import anndata

        adata = anndata.AnnData(shape=(len(values), 0), obsm={"X_pca": values})
        __import__(program).tl.tsne(adata, use_rep="X_pca", **{"n_jobs": CORES, **options})
        return adata.obsm["X_tsne"]
    if program == "opentsne":
        from openTSNE import TSNE

        if isinstance(options.get("perplexity"), tuple):
            options = options | {"perplexity": list(options["perplexity"])}
        return np.asarray(TSNE(n_jobs=CORES, random_state=0, **options).fit(values))
    if program == "umap":
        return __import__("umap").UMAP(**options).fit_transform(values)
    if program == "pacmap":
        return __import__("pacmap").PaCMAP(**options).fit_transform(values)
    # These take 1,000 steps by default; they get the 750 that openTSNE and the classic schedule
    # take.
    if program == "manifolds":
        from manifolds_rs import TSNE

        return TSNE(approx="fft_3k", n_epochs=750, **options).fit_transform(values)
    if program == "h2pack":
        from tsne_h2pack import TSNE

        return TSNE(max_iter=750, n_jobs=CORES, random_state=0, **options).fit_transform(values)
    if program == "intelex":
        from sklearnex.manifold import TSNE

        return TSNE(max_iter=750, n_jobs=CORES, random_state=0, **options).fit_transform(values)
    raise SystemExit(f"Unknown program {program!r}.")


def parse(description: str) -> tuple[str, dict[str, Any]]:
    program, _, keywords = description.partition(":")
    call: Any = ast.parse(f"f({keywords})", mode="eval").body
    return program, {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}


def timed(description: str, values: np.ndarray) -> tuple[np.ndarray, float, float]:
    program, options = parse(description)
    warm_up = {
        "scale_tsne": {"max_iter": 10},
        "opentsne": {"n_iter": 0, "early_exaggeration_iter": 1},
    }.get(program, {})
    embed(program, values[: 12_000 if program == "scale_tsne" else 1000], options | warm_up)
    began = time.perf_counter()
    places = embed(program, values, options)
    return places, time.perf_counter() - began, peak_gigabytes()


def peak_gigabytes() -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e9


def draw(maps: dict[str, np.ndarray], labels: np.ndarray, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.6 * len(maps), 4.1), layout="constrained")
    for axes, (title, places) in zip(
        figure.subplots(1, len(maps), squeeze=False)[0], maps.items(), strict=True
    ):
        axes.scatter(
            *places[:, :2].T, c=labels % 20, s=min(8, 2e4 / len(places)), cmap="tab20", linewidths=0
        )
        axes.set(title=title, aspect="equal")
        axes.axis("off")
    figure.savefig(path, dpi=110)


def main() -> None:
    from scores import Scorer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=data.load.__doc__)
    parser.add_argument("programs", nargs="*", default=PROGRAMS)
    parser.add_argument("--cells", type=int, help="use only the first cells")
    parser.add_argument("--plot", type=Path, help="draw the maps side by side")
    parser.add_argument("--no-kl", action="store_true", help="skip the slowest score")
    given = parser.parse_args()
    values, labels = (array[: given.cells] for array in data.load(given.data))
    score, maps, first = Scorer(values, labels, not given.no_kl), {}, 0.0
    for program in given.programs:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            places, seconds, peak = process.submit(timed, program, values).result()
        first = first or seconds
        scores = " | ".join(f"{name} {value:.3f}" for name, value in score(places).items())
        maps[f"{program}\n{scores}"] = places
        print(
            f"| {program} | {seconds:.2f} s | {seconds / first:.1f} x | {peak:.2f} GB | {scores} |",
            flush=True,
        )
    if given.plot:
        draw(maps, labels, given.plot)


if __name__ == "__main__":
    main()
