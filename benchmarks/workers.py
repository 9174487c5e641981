"""The search and the affinities on threads and on worker processes.

python benchmarks/workers.py FOLDER 1m
"""

import statistics
import sys
import time
from pathlib import Path

from scaling import atlas_file

import scale_tsne
from scale_tsne._io.lazy import open_lazily
from scale_tsne._run.schedulers.clients import local_client

REPEATS = 3


def seconds(folder: Path, size: str, **options: object) -> float:
    adata = open_lazily(atlas_file(folder, size), obs_columns=[])
    began = time.perf_counter()
    scale_tsne.tl.tsne(adata, max_iter=1, progress=False, **options)
    return time.perf_counter() - began - adata.uns["tsne"]["seconds"]["layout"]


def median_seconds(folder: Path, size: str, **options: object) -> float:
    return statistics.median(seconds(folder, size, **options) for _ in range(REPEATS))


def main() -> None:
    folder, size = Path(sys.argv[1]), sys.argv[2]
    folder.mkdir(exist_ok=True)
    seconds(folder, "100k")  # the first run in a process loads the kernels
    print(f"2 threads: {median_seconds(folder, size, n_jobs=2):.1f} s", flush=True)
    for count in (1, 2):
        with local_client(count, count) as client:
            seconds(folder, "100k", client=client)

            def moved() -> int:
                return sum(
                    client.run(
                        lambda dask_worker: dask_worker.transfer_outgoing_bytes_total
                    ).values()
                )

            before, taken = moved(), median_seconds(folder, size, client=client, n_jobs=count)
            print(
                f"{count} workers: {taken:.1f} s; "
                f"they sent {(moved() - before) / REPEATS / 1e9:.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()
