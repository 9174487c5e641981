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

from .cells import DistinctCells, highest_perplexity
from .gather import RowRule, gather
from .landmarks import find_landmarks, principal_scores
from .problem import Request

ATLAS_EXAGGERATION = 4.0
ATLAS_SAMPLE = 6000
_ATLAS_WIDTH = 13  # of a map of a million cells or more
_ATLAS_NEIGHBORS = 10
# The part of the sample's bar that each of its stages fills, in percent.
_ATLAS_SPANS = {"neighbors": (0, 20), "layout": (20, 70), "placing": (70, 100)}


class Start(NamedTuple):
    places: np.ndarray | None
    """Ready for the descent; or None where they come from P."""
    kind: StartKind
    thinness: float = 0.0
    anchors: Anchors | None = None
    """If the distances between clusters are to be kept."""


def choose_start(request: Request, cells: DistinctCells, points: Points | None, run: Run) -> Start:
    options = request.options
    if points is None and options.distance_weight:
        raise InputError(
            "`distance_weight` needs the cells' values, and this graph has none. "
            "Name them in `use_rep`."
        )
    executor = Executor(run, "neighbors")
    untangling = _untangling(request, cells.count)
    landmarks = None
    anchors = None
    if points is not None and (untangling or options.distance_weight):
        landmarks = find_landmarks(points, executor)
        if options.distance_weight:
            anchors = landmarks.anchors

    kind = request.kind
    thinness = 0.0
    if request.start is not None:
        places = request.start if cells.kept is None else request.start[cells.kept]
    elif options.init == "random":
        rng = np.random.default_rng([options.random_state, 1])
        places = rng.standard_normal((cells.count, options.n_components), np.float32)
    elif options.init == "spectral" or points is None:
        return Start(None, "informed", anchors=anchors)
    elif options.recipe == "atlas":
        kind = "placed"
        places = atlas_start(points, cells.method, options, run)
    elif landmarks is not None and untangling:
        kind = "untangled"
        places = landmarks.start(options.n_components, untangling, executor)
        thinness = landmarks.thinness
    else:
        kind = "informed"
        places = pca_start(points, options.n_components, run)
    return Start(prepare_start(places, kind, options.random_state), kind, thinness, anchors)


def _untangling(request: Request, n: int) -> float:
    """How far a PCA start is untangled, from 0 to 1. A small map's is not, on any schedule."""
    options = request.options
    if request.start is not None or options.init != "pca" or options.recipe:
        return 0.0
    return min(haste_of(options, n), along(n, HASTE))


def pca_start(points: Points, n_axes: int, run: Run) -> np.ndarray:
    executor = Executor(run, "neighbors")
    scores = principal_scores(points, n_axes, executor)
    return np.concatenate(executor.compute(scores.blocks, (0, 0), "start"))


def atlas_start(points: Points, method: str, options: MapOptions, run: Run) -> np.ndarray:
    """Map a sample at two scales, and put each cell amid its neighbours there.

    After Kobak and Berens (2019).
    """
    inner = _as_one_stage(run)
    sample = points.subset(points.sample(ATLAS_SAMPLE, SEED))
    sample = replace(sample, blocks=Executor(inner, "neighbors").keep(sample.blocks, (0, 0)))
    places = _map_at_two_scales(sample, options, inner, run.threads)
    if len(sample) < len(points):
        executor = Executor(inner, "placing")
        found = find_neighbors(sample, _ATLAS_NEIGHBORS, method, options, executor, points)
        sample_map = constant("sample-map", places[found.order])
        tasks = [task("place", _median_place, part, sample_map) for part in found.parts]
        medians = executor.compute(tasks, (20, 100))
        places = np.concatenate(medians)[np.argsort(found.query_order)]
    run.report("sample", 100, 100)
    # A smaller start spaces its clusters evenly as it expands. A larger one strands cells between
    # them.
    width = _ATLAS_WIDTH * min(len(points) / 1e6, 1) ** (1 / 6)
    return places * (width / np.abs(places).mean())


def _as_one_stage(run: Run) -> Run:
    """A run without checkpoints, all of whose stages are reported as the stage "sample"."""

    def relay(event: Event) -> None:
        first, last = _ATLAS_SPANS[event.stage]
        percent = first + (last - first) * event.done // event.total
        run.report("sample", percent, 100, workers=event.workers)

    return Run(
        run.tasks, run.client, relay, stop=run.stop, worker_wait=run.worker_wait, spill=run.spill
    )


def _map_at_two_scales(sample: Points, options: MapOptions, run: Run, n_threads: int) -> np.ndarray:
    n = len(sample)
    seed = options.random_state
    start = prepare_start(pca_start(sample, options.n_components, run), "informed", seed)

    local_scale = min(30.0, highest_perplexity(n))
    global_scale = max(n / 5, 1)
    perplexities = tuple({local_scale, global_scale})
    k = neighbors_needed(perplexities, n - 1)
    executor = Executor(run, "neighbors")
    found = find_neighbors(sample, k, "exact", options, executor)
    (conditional,) = gather(found, k, [RowRule(perplexities, Thinning(k // 3, seed))], executor)
    with Threads(n_threads) as threads:
        p = symmetrise(conditional, threads, thinned=True)

    plain = MapOptions(n_components=options.n_components, schedule="fast")
    return descend(p, start, plan_steps(plain, n, "informed"), plain, run).coordinates


def _median_place(part: tuple[np.ndarray, np.ndarray], places: np.ndarray) -> np.ndarray:
    ids, _ = part
    return np.median(places[filled(ids)], axis=1)
