"""Where a step's time goes, beside what the machine can do: python benchmarks/limits.py fashion

The phases of a step are told apart by leaving work out: P's entries, and then the tree walk.
"""

import sys
import time
from collections.abc import Callable

import data
import numpy as np

from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._methods.embedding.cells import Source
from scale_tsne._methods.embedding.embed import _prepare
from scale_tsne._methods.embedding.problem import Problem, Request
from scale_tsne._methods.layout.barnes_hut.steps import Stepper
from scale_tsne._methods.layout.descent import ROUND, descend
from scale_tsne._options.maps import MapOptions


def best(work: Callable[[], object], repeats: int = 7) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def descent_seconds(problem: Problem, threads: int) -> float:
    return best(
        lambda: descend(
            problem.p, problem.start, problem.steps, MapOptions(), Run(threads=threads)
        ),
        1,
    )


def main() -> None:
    values, _ = data.load(sys.argv[1])
    (problem,) = _prepare(Source(as_rows(values, "values")), [Request(MapOptions())], Run())
    p, still = problem.p, np.zeros((ROUND, 4))
    places = descend(p, problem.start, problem.steps, MapOptions(), Run()).coordinates[p.order]
    for count in (1, 2):
        with Threads(count) as threads:
            whole, without_p = (
                Stepper(q, places, 1.0, threads) for q in (p, p._replace(starts=p.starts * 0))
            )
            step = best(lambda: whole.advance(still, coarse=True)) / ROUND  # noqa: B023
            rest = best(lambda: without_p.advance(still, coarse=True)) / ROUND  # noqa: B023
            build = best(lambda: whole.builder.build(whole.motion.positions[0])) / ROUND  # noqa: B023
            stream = best(lambda: threads.map(np.max, np.array_split(p.entries, count)))  # noqa: B023
        print(
            f"{count} threads, ms: step {step * 1e3:.2f} = tree {build * 1e3:.2f} "
            f"+ repulsion {(rest - build) * 1e3:.2f} + attraction {(step - rest) * 1e3:.2f}; "
            f"only reading P takes {stream * 1e3:.2f}"
        )
    print(f"P has {len(p.entries):,} entries")
    one, two = np.median(
        [[descent_seconds(problem, count) for count in (1, 2)] for _ in range(5)], axis=0
    )
    print(f"descent: {one:.2f} s on one thread, {one / two:.2f} times as fast on two")


if __name__ == "__main__":
    main()
