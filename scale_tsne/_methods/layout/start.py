"""Where the descent begins."""

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import Block

from .schedule import StartKind

START_WIDTH = 1e-4  # so small that the first steps are free to reorder the points
_JITTER = 0.01


def principal_axes(sample: Block, n_axes: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The origin and the leading axes of some rows, dense or sparse, leaving out far outliers.

    Subspace iteration without BLAS, whose last digits vary with its threads.
    """
    if isinstance(sample, np.ndarray):
        sample = sample.astype(np.float64)
        radius = np.linalg.norm(sample - np.median(sample, axis=0), axis=1)
        sample = sample[radius <= 10 * np.quantile(radius, 0.99, method="lower")]
    origin = np.asarray(sample.mean(axis=0, dtype=np.float64)).ravel()
    axes = np.random.default_rng(seed).normal(size=(n_axes + 4, sample.shape[1]))
    for _ in range(10):
        scores = along_axes(sample, origin, axes)
        # The scores sum to zero, so the rows need no centring here.
        axes = (sample.T @ scores).T if sp.issparse(sample) else np.einsum("ij,ia->aj", sample - origin, scores)
        axes /= np.abs(axes).max() or 1
        strength, turn = np.linalg.eigh(np.einsum("aj,bj->ab", axes, axes))
        real = strength > 1e-14 * strength[-1]
        axes = np.einsum("ab,aj->bj", (turn * real / np.sqrt(np.where(real, strength, 1)))[:, ::-1], axes)
    return origin, fix_signs(axes[:n_axes].T).T.copy()


def along_axes(block: Block, origin: np.ndarray, axes: np.ndarray) -> np.ndarray:
    if sp.issparse(block):
        return block @ axes.T - np.einsum("j,aj->a", origin, axes)
    return np.einsum("ij,aj->ia", block - origin.astype(block.dtype), axes.astype(block.dtype))


def prepare_start(start: np.ndarray, kind: StartKind, seed: int) -> np.ndarray:
    """Centred, shrunk unless it has a map's size, with outliers drawn in and coincident points apart."""
    sample = start[:: max(1, len(start) // 10_000)].astype(np.float64)
    centre = np.median(sample, axis=0)
    # The width of the bulk; where most points coincide, that of the rest.
    widths = np.quantile(np.abs(sample - centre), 0.8, axis=0, method="lower")
    width = widths.max() or np.abs(sample - centre).max() or 1.0
    keeps_size = kind in ("placed", "finished") and START_WIDTH < width < 10 * np.sqrt(len(start)) + 100
    jitters = np.where(widths < 1e-3 * width, 0.1, _JITTER / max(width, 1) if keeps_size else _JITTER)  # flat axes too
    ready = np.random.default_rng(seed).standard_normal(start.shape, np.float32)
    for axis, given, middle, jitter in zip(ready.T, start.T, centre, jitters.astype(np.float32), strict=True):
        scaled = np.clip((given - middle) / width, -20, 20).astype(np.float32)
        axis[:] = (scaled + axis * jitter) * np.float32(width if keeps_size else START_WIDTH)
    return ready


def fix_signs(columns: np.ndarray) -> np.ndarray:
    return columns * np.where(columns.max(axis=0) < -columns.min(axis=0), -1, 1)
