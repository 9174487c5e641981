"""Where the descent begins."""

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import Block

from .schedule import StartKind

START_WIDTH = 1e-4  # so small that the first steps are free to reorder the points
_JITTER = 0.01  # of the width, or of a unit of the map if the start keeps its size
_FLAT_JITTER = 0.1  # on an axis without any width, which must unfold too
_FARTHEST = 20  # widths from the centre
_WIDTH_SAMPLE = 10_000  # points
_SPARE_AXES = 4  # they speed up the convergence of the others
_ITERATIONS = 10


def main_directions(sample: Block, n_axes: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The origin and the leading axes of some rows, dense or sparse, leaving out far outliers.

    Subspace iteration without BLAS, whose last digits vary with its threads.
    """
    if isinstance(sample, np.ndarray):
        sample = sample.astype(np.float64)
        radius = np.linalg.norm(sample - np.median(sample, axis=0), axis=1)
        outlier_radius = 10 * np.quantile(radius, 0.99, method="lower")
        sample = sample[radius <= outlier_radius]
    origin = np.asarray(sample.mean(axis=0, dtype=np.float64)).ravel()
    axes = np.random.default_rng(seed).normal(size=(n_axes + _SPARE_AXES, sample.shape[1]))
    for _ in range(_ITERATIONS):
        scores = along_axes(sample, origin, axes)
        if sp.issparse(sample):
            axes = (sample.T @ scores).T  # the scores sum to zero, so the rows need no centring
        else:
            axes = np.einsum("ij,ia->aj", sample - origin, scores)
        axes /= np.abs(axes).max() or 1
        axes = _orthonormal(axes)
    return origin, fix_signs(axes[:n_axes].T).T.copy()


def _orthonormal(axes: np.ndarray) -> np.ndarray:
    """A basis of the rows' span, strongest first. Directions that are mere rounding become zero."""
    strength, turn = np.linalg.eigh(np.einsum("aj,bj->ab", axes, axes))
    is_real = strength > 1e-14 * strength[-1]
    lengths = np.sqrt(np.where(is_real, strength, 1))
    mixing = (turn * is_real / lengths)[:, ::-1]
    return np.einsum("ab,aj->bj", mixing, axes)


def along_axes(block: Block, origin: np.ndarray, axes: np.ndarray) -> np.ndarray:
    if sp.issparse(block):
        return block @ axes.T - np.einsum("j,aj->a", origin, axes)
    return np.einsum("ij,aj->ia", block - origin.astype(block.dtype), axes.astype(block.dtype))


def prepare_start(start: np.ndarray, kind: StartKind, seed: int) -> np.ndarray:
    """Centred, shrunk unless it has a map's size, with outliers drawn in and no points alike."""
    stride = max(1, len(start) // _WIDTH_SAMPLE)
    sample = start[::stride].astype(np.float64)
    centre = np.median(sample, axis=0)
    offsets = np.abs(sample - centre)
    # The width of the bulk; where most points coincide, that of the rest.
    widths = np.quantile(offsets, 0.8, axis=0, method="lower")
    width = widths.max() or offsets.max() or 1.0

    widest_map = 10 * np.sqrt(len(start)) + 100
    if kind in ("placed", "finished") and START_WIDTH < width < widest_map:
        new_width = width
        usual_jitter = _JITTER / max(width, 1)
    else:
        new_width = START_WIDTH
        usual_jitter = _JITTER
    is_flat = widths < 1e-3 * width
    jitters = np.where(is_flat, _FLAT_JITTER, usual_jitter).astype(np.float32)

    ready = np.random.default_rng(seed).standard_normal(start.shape, np.float32)
    for axis, jitter in enumerate(jitters):
        in_widths = (start[:, axis] - centre[axis]) / width
        in_widths = np.clip(in_widths, -_FARTHEST, _FARTHEST, out=in_widths).astype(np.float32)
        ready[:, axis] = (in_widths + ready[:, axis] * jitter) * np.float32(new_width)
    return ready


def fix_signs(columns: np.ndarray) -> np.ndarray:
    """With each column's largest value positive."""
    return columns * np.where(columns.max(axis=0) < -columns.min(axis=0), -1, 1)
