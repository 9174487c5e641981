"""What the notebook display costs: python benchmarks/widget_overhead.py 100000

Every run has a new kernel, so the display's imports and set-up count against it. Compiling is done
beforehand. With --interrupts it also interrupts a run in the middle of each stage, and prints how
long the kernel took to stop.
"""

import argparse
import ast
import json
import statistics
import threading
import time
from typing import Any

import numpy as np
from jupyter_client.manager import run_kernel, start_new_kernel

SET_UP = """
import hashlib, time
import anndata, numpy as np, pandas as pd, scale_tsne

def cells(n):
    rng = np.random.default_rng(0)
    kind = rng.integers(20, size=n)
    pcs = (
        rng.standard_normal((20, 50), np.float32)[kind] * 2
        + rng.standard_normal((n, 50), np.float32)
    )
    pcs *= (1 + np.arange(50, dtype=np.float32)) ** -0.7
    obs = pd.DataFrame({{"kind": pd.Categorical(kind)}}, index=np.arange(n).astype(str))
    return anndata.AnnData(obs=obs, obsm={{"X_pca": pcs}})

scale_tsne.tl.tsne(cells(min({n}, 20_000)), use_rep="X_pca", progress=False, max_iter=120)
adata = cells({n})
"""
RUN = """
began = time.perf_counter()
scale_tsne.tl.tsne(adata, use_rep="X_pca", {arguments})
seconds = time.perf_counter() - began
"""
RESULT = {"result": "seconds, hashlib.sha256(adata.obsm['X_tsne'].tobytes()).hexdigest()"}


def measure(n_cells: int, arguments: str) -> tuple[float, str, np.ndarray]:
    """The seconds, a hash of the map, and the time and bytes of each message that the kernel
    sent.
    """
    messages = []

    def note(message: dict[str, Any]) -> None:
        size = len(json.dumps(message["content"])) + sum(map(len, message["buffers"]))
        messages.append((message["header"]["date"].timestamp(), size))

    with run_kernel() as kernel:
        for code, expressions in (
            (SET_UP.format(n=n_cells), {}),
            (RUN.format(arguments=arguments), RESULT),
        ):
            messages.clear()
            reply = kernel.execute_interactive(
                code, user_expressions=expressions, output_hook=note
            )["content"]
            if reply["status"] != "ok":
                raise SystemExit("\n".join(reply["traceback"]))
    seconds, digest = ast.literal_eval(reply["user_expressions"]["result"]["data"]["text/plain"])
    return seconds, digest, np.array(messages)


def interrupt_each_stage(n_cells: int) -> None:
    manager, kernel = start_new_kernel()

    def execute(code: str, expression: str = "None") -> Any:
        reply = kernel.execute_interactive(
            code, user_expressions={"it": expression}, output_hook=lambda _: None
        )
        content = reply["content"]
        return content.get("ename") or ast.literal_eval(
            content["user_expressions"]["it"]["data"]["text/plain"]
        )

    try:
        run, elapsed = RUN.format(arguments="color='kind'"), 0.0
        execute(SET_UP.format(n=n_cells))
        for stage, seconds in execute(run, "list(adata.uns['tsne']['seconds'].items())"):
            execute("adata.obsm.pop('X_tsne', None), adata.uns.clear()")
            timer = threading.Timer(elapsed + seconds / 2, manager.interrupt_kernel)
            due = time.perf_counter() + timer.interval
            timer.start()
            raised = execute(run)
            delay = time.perf_counter() - due
            timer.cancel()
            unchanged = execute("", "list(adata.obsm) == ['X_pca'] and not adata.uns")
            print(
                f"{stage}: {raised} after {delay:.2f} s, object unchanged: {unchanged}", flush=True
            )
            elapsed += seconds
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", type=int)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--interrupts", action="store_true")
    given = parser.parse_args()

    off, on = [], []
    pair = [(off, "progress=False"), (on, "color='kind'")]
    for _ in range(given.repeats):
        for runs, arguments in pair:
            runs.append(measure(given.cells, arguments))
        pair.reverse()  # so that a drift in the machine's speed favours neither
        print(f"off {off[-1][0]:.2f} s, on {on[-1][0]:.2f} s", flush=True)

    ratio = statistics.median(run[0] for run in on) / statistics.median(run[0] for run in off)
    print(f"{given.cells:,} cells: time on / off {ratio:.3f} (medians of {given.repeats})")
    print(f"same bits: {len({run[1] for run in off + on}) == 1}")
    seconds, _, messages = on[-1]
    times, sizes = messages.T
    windows = [(start <= times) & (times < start + 1) for start in times]
    print(f"{len(times)} messages, {sizes.sum():,.0f} bytes, the largest {sizes.max():,.0f}")
    print(f"mean: {len(times) / seconds:.1f} messages/s, {sizes.sum() / seconds:,.0f} bytes/s")
    print(
        f"busiest second: {max(window.sum() for window in windows)} messages, "
        f"{max(sizes[window].sum() for window in windows):,.0f} bytes "
        "(Jupyter's limits: 1,000 and 1,000,000)"
    )
    if given.interrupts:
        interrupt_each_stage(given.cells)


if __name__ == "__main__":
    main()
