"""Starts that are computed from the cells' values, on Dask."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._affinity.perplexity import neighbors_needed
from .._affinity.symmetrise import symmetrise
from .._affinity.thinning import Thinning
from .._jit.compiling import COMPILING
from .._layout.descent import descend
from .._layout.schedule import StartKind, plan_steps
from .._layout.start import along_axes, prepare_start, principal_axes
from .._layout.untangling import path_lengths, untangle
from .._neighbors.buckets import k_means, nearest_in_one, one_bucket
from .._neighbors.found import filled
from .._neighbors.points import NARROW, Points
from .._neighbors.scan import scan_must_compile
from .._neighbors.search import SEED, find_neighbors
from .._neighbors.tiles import Tiles
from .._options.maps import Options
from .._options.sizes import FAST_FROM, schedule_name
from .._runtime.events import Event
from .._runtime.executor import Executor, constant, task
from .._runtime.run import Run
from .._runtime.threads import Threads
from .cells import Cells, highest_perplexity
from .gather import RowRule, gather
from .problem import Request

ATLAS_EXAGGERATION = 4.0
ATLAS_SAMPLE = 6000
_ATLAS_WIDTH = 13  # of a map of a million cells or more
_ATLAS_NEIGHBORS = 10
_LANDMARKS, _CELLS_A_LANDMARK = 192, 24
_THREAD_LINKS = 2.6  # along a thread a landmark touches two others, and in a cluster many


def pca_start(points: Points, n_axes: int, run: Run) -> np.ndarray:
    sample = points.take(points.sample(min(3000, max(2**23 // points.width, 200)), SEED))
    axes = task("principal-axes", principal_axes, sample, n_axes=n_axes, seed=SEED)
    tasks = [task("start", _along, block, axes) for block in points.blocks]
    return np.concatenate(Executor(run, "neighbors").compute(tasks, (0, 0), "start"))


def untangled_start(points: Points, n_axes: int, run: Run) -> tuple[np.ndarray, StartKind]:
    """The PCA of some landmarks, untangled; and each cell amid its nearest landmarks."""
    sample = points.take(points.sample(_LANDMARKS * _CELLS_A_LANDMARK, SEED))
    executor, note = Executor(run, "neighbors"), COMPILING if scan_must_compile() else "start"
    (found,) = executor.compute([task("landmarks", _placed_landmarks, sample, n_axes=n_axes)], (0, 0), note)
    landmarks = constant("landmarks", found)
    places = executor.compute(
        [task("start", _amid_landmarks, block, landmarks) for block in points.blocks], (0, 0), "start"
    )
    return np.concatenate(places), "threads" if found.links_each < _THREAD_LINKS else "untangled"


class _Landmarks(NamedTuple):
    tiles: Tiles
    places: np.ndarray
    links_each: float


def _placed_landmarks(sample: np.ndarray, n_axes: int) -> _Landmarks:
    centres = k_means(np.random.default_rng(SEED).permutation(sample), _LANDMARKS)
    tiles = one_bucket(centres)
    links = np.sort(nearest_in_one(sample, tiles, 2)[0])  # a cell is a witness that its two nearest landmarks touch
    places = untangle(along_axes(centres, *principal_axes(centres, n_axes, SEED)), path_lengths(centres, links))
    return _Landmarks(tiles, places, 2 * len(np.unique(links[:, 0] * _LANDMARKS + links[:, 1])) / _LANDMARKS)


def _amid_landmarks(block: np.ndarray, landmarks: _Landmarks) -> np.ndarray:
    ids, squared = nearest_in_one(block, landmarks.tiles, 5)
    # The fifth nearest weighs nothing, so that a place changes smoothly where the nearest change.
    weights = np.square(1 - squared / np.maximum(squared[:, -1:], 1e-30)) + np.float32(1e-9)
    return np.einsum("ik,ika->ia", weights / weights.sum(axis=1, keepdims=True), landmarks.places[ids])


def choose_start(
    request: Request, cells: Cells, points: Points | None, run: Run
) -> tuple[np.ndarray | None, StartKind]:
    """The start, ready for the descent; or None where it comes from P."""
    options, kind = request.options, request.kind
    if request.start is not None:
        start = request.start if cells.kept is None else request.start[cells.kept]
    elif options.init == "random":
        shape = cells.count, options.n_components
        start = np.random.default_rng([options.random_state, 1]).standard_normal(shape, np.float32)
    elif options.init == "spectral" or points is None:
        return None, "informed"
    elif options.recipe == "atlas":
        start, kind = atlas_start(points, cells.method, options, run), "placed"
    elif schedule_name(options, len(points)) == "fast" and len(points) >= FAST_FROM and points.width <= NARROW:
        start, kind = untangled_start(points, options.n_components, run)
    else:
        start, kind = pca_start(points, options.n_components, run), "informed"
    return prepare_start(start, kind, options.random_state), kind


def atlas_start(points: Points, method: str, options: Options, run: Run) -> np.ndarray:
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
    plain = Options(n_components=options.n_components, schedule="fast")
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


def _along(block: Any, frame: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return along_axes(block, *frame).astype(np.float32, copy=False)


def _median_place(part: tuple[np.ndarray, np.ndarray], places: np.ndarray) -> np.ndarray:
    return np.median(places[filled(part[0])], axis=1)
