"""Starts that are computed from the cells' values, on Dask."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scale_tsne._engine.runtime.events import Event
from scale_tsne._engine.runtime.executor import Executor, constant, task
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._errors import InputError
from scale_tsne._methods.affinities.perplexity import neighbors_needed
from scale_tsne._methods.affinities.symmetrise import symmetrise
from scale_tsne._methods.affinities.thinning import Thinning
from scale_tsne._methods.layout.anchoring import Anchors
from scale_tsne._methods.layout.descent import descend
from scale_tsne._methods.layout.schedule import StartKind, plan_steps
from scale_tsne._methods.layout.start import prepare_start
from scale_tsne._methods.neighbors.found import filled
from scale_tsne._methods.neighbors.points import Points
from scale_tsne._methods.neighbors.search import SEED, find_neighbors
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.sizes import HASTE, along, haste_of

from .cells import Cells, highest_perplexity
from .gather import RowRule, gather
from .landmarks import find_landmarks, principal_scores
from .problem import Request

ATLAS_EXAGGERATION = 4.0
ATLAS_SAMPLE = 6000
_ATLAS_WIDTH = 13  # of a map of a million cells or more
_ATLAS_NEIGHBORS = 10


class Start(NamedTuple):
    places: np.ndarray | None
    """Ready for the descent; or None where they come from P."""
    kind: StartKind
    thinness: float = 0.0
    anchors: Anchors | None = None
    """If the distances between clusters are to be kept."""


def choose_start(request: Request, cells: Cells, points: Points | None, run: Run) -> Start:
    options, kind, start, executor = request.options, request.kind, None, Executor(run, "neighbors")
    from_values = request.start is None and options.init == "pca" and not options.recipe
    untangled = from_values * min(haste_of(options, cells.count), along(cells.count, HASTE))
    if points is None and options.distance_weight:
        raise InputError("`distance_weight` needs the cells' values, and this graph has none. Name them in `use_rep`.")
    landmarks = find_landmarks(points, executor) if points and (untangled or options.distance_weight) else None
    if request.start is not None:
        start = request.start if cells.kept is None else request.start[cells.kept]
    elif options.init == "random":
        shape = cells.count, options.n_components
        start = np.random.default_rng([options.random_state, 1]).standard_normal(shape, np.float32)
    elif options.init == "spectral" or points is None:
        kind = "informed"
    elif options.recipe == "atlas":
        start, kind = atlas_start(points, cells.method, options, run), "placed"
    elif landmarks and untangled:
        start, kind = landmarks.start(options.n_components, untangled, executor), "untangled"
    else:
        start, kind = pca_start(points, options.n_components, run), "informed"
    return Start(
        None if start is None else prepare_start(start, kind, options.random_state),
        kind,
        landmarks.thinness if landmarks and untangled else 0.0,
        landmarks.anchors if landmarks and options.distance_weight else None,
    )


def pca_start(points: Points, n_axes: int, run: Run) -> np.ndarray:
    executor = Executor(run, "neighbors")
    return np.concatenate(executor.compute(principal_scores(points, n_axes, executor).blocks, (0, 0), "start"))


def atlas_start(points: Points, method: str, options: MapOptions, run: Run) -> np.ndarray:
    """After Kobak and Berens (2019): map a sample at two scales, and put each cell amid its neighbours there."""
    spans = {"neighbors": (0, 20), "layout": (20, 70), "placing": (70, 100)}

    def relay(event: Event) -> None:
        first, last = spans[event.stage]
        run.report("sample", first + (last - first) * event.done // event.total, 100, workers=event.workers)

    inner = Run(run.tasks, run.client, relay, stop=run.stop, worker_wait=run.worker_wait, spill=run.spill)
    executor, sample = Executor(inner, "neighbors"), points.subset(points.sample(ATLAS_SAMPLE, SEED))
    n, seed = len(sample), options.random_state
    sample = replace(sample, blocks=executor.keep(sample.blocks, (0, 0)))
    start = prepare_start(pca_start(sample, options.n_components, inner), "informed", seed)
    setting = tuple({min(30.0, highest_perplexity(n)), max(n / 5, 1)})
    k = neighbors_needed(setting, n - 1)
    found = find_neighbors(sample, k, "exact", options, executor)
    (conditional,) = gather(found, k, [RowRule(setting, Thinning(k // 3, seed))], executor)
    plain = MapOptions(n_components=options.n_components, schedule="fast")
    with Threads(run.threads) as threads:
        p = symmetrise(conditional, threads, thinned=True)
    placed = descend(p, start, plan_steps(plain, n, "informed"), plain, inner).coordinates
    if n < len(points):
        executor = Executor(inner, "placing")
        found = find_neighbors(sample, _ATLAS_NEIGHBORS, method, options, executor, points)
        places = constant("sample-map", placed[found.order])
        medians = executor.compute([task("place", _median_place, part, places) for part in found.parts], (20, 100))
        placed = np.concatenate(medians)[np.argsort(found.query_order)]
    run.report("sample", 100, 100)
    # A smaller start spaces its clusters evenly as it expands; a larger one strands cells between them.
    return placed * (_ATLAS_WIDTH * min(len(points) / 1e6, 1) ** (1 / 6) / np.abs(placed).mean())


def _median_place(part: tuple[np.ndarray, np.ndarray], places: np.ndarray) -> np.ndarray:
    return np.median(places[filled(part[0])], axis=1)
