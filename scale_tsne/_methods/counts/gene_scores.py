"""The score of a set of genes, against control genes of like expression (Tirosh et al. 2016)."""

from collections.abc import Iterable
from itertools import repeat

import numpy as np
import pandas as pd
from dask.delayed import Delayed

from scale_tsne._engine.matrix.containers import Block
from scale_tsne._engine.runtime.executor import Executor, constant, task

from .pca import Span

Randomness = np.random.RandomState | np.random.Generator


def control_genes(
    means: pd.Series,
    scored: np.ndarray,
    n_bins: int,
    n_from_a_bin: int,
    draws_scored: bool,
    randomness: Randomness,
) -> np.ndarray:
    """Those that scanpy draws with the same randomness.

    `means` are those of the genes to draw from, under their columns. With `draws_scored` the scored
    genes take part in the draw, and are then thrown back.
    """
    genes_a_bin = round(len(means) / (n_bins - 1))
    bins = means.rank(method="min") // genes_a_bin
    needed = np.unique(bins.loc[scored])
    candidates = bins if draws_scored else bins.drop(scored)
    drawn = []
    for number, source in zip(needed, _sources(randomness, len(needed)), strict=True):
        peers = candidates[candidates == number]
        if len(peers) > n_from_a_bin:
            peers = peers.sample(n_from_a_bin, random_state=source)
        drawn.append(peers.index.to_numpy())
    return np.setdiff1d(np.concatenate(drawn), scored)


def _sources(randomness: Randomness, n_bins: int) -> Iterable[Randomness]:
    """A generator gives each bin one of its own. A RandomState serves them all in turn."""
    if isinstance(randomness, np.random.Generator):
        return randomness.spawn(n_bins)
    return repeat(randomness, n_bins)


def weighted_sums(
    blocks: list[Delayed], weights: np.ndarray, executor: Executor, span: Span
) -> np.ndarray:
    """Of each row."""
    shared = constant("weights", weights)
    tasks = [task("score-genes", _weighted_sums, block, shared) for block in blocks]
    return np.concatenate(executor.compute(tasks, span, "scoring"))


def _weighted_sums(block: Block, weights: np.ndarray) -> np.ndarray:
    return block @ weights
