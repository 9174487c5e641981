"""What workers cost in CPU seconds, the driver's share, and a projection to more nodes.

python benchmarks/workers.py INPUT...

The inputs are raw counts, as the command takes them: several samples, or a file with obs["sample"].
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import psutil

from scale_tsne._engine.runtime.threads import allowed_threads

STUDY = "--counts --correct sample --leiden 1 --markers markers.csv --quiet"
AS_IN_THE_README = "-o study.h5ad --report report.html"
TO_ZARR = "-o study.zarr"
WORKERS = f"--workers {allowed_threads()}"
REPEATS = 3
NODES = (4, 32)


class Cpu(NamedTuple):
    """In seconds."""

    driver: float
    workers: float

    @property
    def total(self) -> float:
        return self.driver + self.workers


def run_once(inputs: list[Path], flags: str) -> Cpu:
    command = [sys.executable, "-m", "scale_tsne", "embed", *inputs, *f"{STUDY} {flags}".split()]
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, cwd=folder) as driver:
        os.waitid(os.P_PID, driver.pid, os.WEXITED | os.WNOWAIT)  # its times can still be read
        times = psutil.Process(driver.pid).cpu_times()
    if driver.returncode:
        sys.exit(driver.returncode)
    return Cpu(times.user + times.system, times.children_user + times.children_system)


def on_threads_and_workers(inputs: list[Path], flags: str) -> tuple[Cpu, Cpu]:
    """The medians. The two take turns, so that a busy spell of the machine slows both."""
    turns = [
        (run_once(inputs, flags), run_once(inputs, f"{flags} {WORKERS}")) for _ in range(REPEATS)
    ]
    threads, workers = zip(*turns, strict=True)
    return median(threads), median(workers)


def median(runs: tuple[Cpu, ...]) -> Cpu:
    return Cpu(*map(statistics.median, zip(*runs, strict=True)))


def compare(name: str, threads: Cpu, workers: Cpu) -> None:
    print(
        f"{name}: {threads.total:.1f} CPU seconds on threads, {workers.total:.1f} with workers, "
        f"which is {workers.total / threads.total:.2f} times as many",
        flush=True,
    )


def project(threads: Cpu, workers: Cpu) -> None:
    """By Amdahl's law: the driver's seconds stay, and the workers' are divided among the nodes."""
    print(f"The driver's share of those: {workers.driver / workers.total:.0%}")
    print("A projection from that share, for nodes like this one and a network that costs nothing:")
    for nodes in NODES:
        speed = threads.total / (workers.driver + workers.workers / nodes)
        print(f"  {nodes} nodes: {speed:.1f} times as fast as threads on one")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    inputs = [Path(name).absolute() for name in sys.argv[1:]]
    for method in ("t-test", "wilcoxon"):
        flags = f"{AS_IN_THE_README} --markers-method {method}"
        run_once(inputs, flags)  # it may compile
        compare(method, *on_threads_and_workers(inputs, flags))
    threads, workers = on_threads_and_workers(inputs, TO_ZARR)
    compare("To zarr, without the report", threads, workers)
    project(threads, workers)


if __name__ == "__main__":
    main()
