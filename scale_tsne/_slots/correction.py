"""Correct a representation for the batches that columns of obs name."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from .._counts.harmony import check_harmony, harmonise
from .._errors import InputError, warn
from .._matrix.rows import Rows, as_rows
from .._matrix.values import not_finite
from .._options.checks import validated
from .._options.counts import CountsOptions
from .._runtime.estimate import PROCESS
from .._runtime.executor import Executor
from .._runtime.memory import budget
from .._runtime.run import Run
from .._storage.checkpoint import digest
from .._version import __version__
from .changes import Changes, write_entries
from .corrected import CORRECTION_KEY, FORMAT_VERSION, corrected_key, correction_note, marks_of, stored_record
from .parts import table_column
from .representation import PCA_KEYS, choose_matrix

STAGE = "correction"
MAX_WIDTH = 1000


def batch_codes(adata: AnnData, columns: Sequence[str], among: np.ndarray | None = None) -> np.ndarray:
    """Each cell's combination of these columns, numbered in order of appearance. Only cells `among` need one."""
    batches = np.zeros(adata.n_obs, np.int32)
    for key in columns:
        codes, levels = table_column(adata, "obs", key).factorize()
        if missing := np.count_nonzero(codes < 0 if among is None else codes[among] < 0):
            raise InputError(f"{missing} cells have no batch in obs[{key!r}]. Fill it in, or drop those cells.")
        if 2 * len(levels) > len(codes):
            raise InputError(f"obs[{key!r}] has {len(levels)} values, too many for batches. Name a coarser column.")
        batches = pd.factorize(batches.astype(np.int64) * len(levels) + codes.clip(0))[0].astype(np.int32)
    return batches


def check_correction(adata: AnnData, columns: Sequence[str], among: np.ndarray | None = None) -> None:
    """The checks that read no values."""
    check_harmony()
    batch_codes(adata, columns, among)


def check_room(n_cells: int, width: int, run: Run) -> None:
    if width > MAX_WIDTH:
        raise InputError(f"`correct` takes at most {MAX_WIDTH} columns, not {width}. Correct PCs instead.")
    if (needed := PROCESS + n_cells * (1200 + 22 * width)) > (allowed := budget(run)):  # Harmony cannot spill
        raise InputError(
            f"Correcting {n_cells:,} cells needs a budget of about {needed / 1e9:.1f} GB, and there is "
            f"{max(allowed, 0) / 1e9:.1f} GB. Correct and map a part of the cells, and project the others."
        )


def correct_batches(
    adata: AnnData, columns: str | Sequence[str], run: Run, use_rep: str | None = None, n_pcs: int | None = None
) -> Changes:
    """Write the corrected matrix, and its record. An equal earlier correction is used again."""
    columns = validated(CountsOptions, {"correct": columns}).correct
    check_correction(adata, columns)
    earlier = stored_record(adata, CORRECTION_KEY, FORMAT_VERSION) if corrected_key(adata) else None
    if earlier and n_pcs != 0 and use_rep in (None, earlier["key"]):
        use_rep = earlier["params"]["use_rep"]
    chosen = choose_matrix(adata, use_rep, n_pcs, run)
    check_room(adata.n_obs, chosen.n_features, run)
    values = gather(as_rows(chosen.matrix, chosen.name, run, STAGE), Executor(run, STAGE))
    if earlier and earlier["digest"] == _digest(adata, values, columns, chosen.use_rep):
        return Changes((), None, (correction_note(adata),), earlier["key"])
    pca = adata.uns.get("pca", {}) if chosen.use_rep in PCA_KEYS else {}
    entries = {f"obsm/{key}": value for key, value in chosen.computed.items()}
    entries |= corrected_entries(adata, values, columns, chosen.use_rep, pca.get("variance"), run)
    written = write_entries(adata, entries)
    return Changes(written, None, (correction_note(adata),), adata.uns[CORRECTION_KEY]["key"])


def corrected_entries(
    adata: AnnData, values: np.ndarray, columns: Sequence[str], use_rep: str, variance: Any, run: Run
) -> dict[str, Any]:
    """What to write for these values, which lie under `use_rep`. `variance` is that of the PCA that made them."""
    batches = [pd.factorize(table_column(adata, "obs", key), sort=True)[0].astype(np.int32) for key in columns]
    for key, codes in zip(columns, batches, strict=True):
        if not codes.any():
            warn(f"All cells have the same obs[{key!r}], so there is nothing to correct for it.")
    # Harmony clusters cells by their direction, which tells little unless they are centred, as PCs are.
    origin = np.zeros(values.shape[1]) if use_rep in PCA_KEYS else values.mean(axis=0, dtype=np.float64)
    run.raise_if_stopped()
    run.report(STAGE, 10, 100, note="Harmony")
    corrected, clusters = harmonise(values, batches, origin, run.threads)
    run.report(STAGE, 100, 100)
    key = "X_pca_harmony" if use_rep in PCA_KEYS else f"{use_rep}_harmony"
    record = {
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "harmonypy_version": version("harmonypy"),
        "key": key,
        "params": {"correct": np.array(columns, object), "use_rep": use_rep},
        "clusters": clusters._asdict(),
        "n_cells": len(values),
        "digest": _digest(adata, values, columns, use_rep),
        "marks": marks_of(corrected),
        "source_marks": marks_of(values),
    }
    if variance is not None:
        record["pca_variance"] = np.asarray(variance)
    return {f"obsm/{key}": corrected, f"uns/{CORRECTION_KEY}": record}


def gather(rows: Rows, executor: Executor) -> np.ndarray:
    """The rows as one dense array of finite numbers."""
    values = np.empty(rows.shape, np.float32)

    def receive(index: int, block: Any) -> None:
        values[rows.bounds[index] : rows.bounds[index + 1]] = block.toarray() if sp.issparse(block) else block

    executor.stream(rows.blocks, receive, (0, 10), "reading")
    if error := not_finite(values, rows.name):
        raise error
    return values


def _digest(adata: AnnData, values: np.ndarray, columns: Sequence[str], use_rep: str) -> str:
    parts = [use_rep, *columns, digest(values), *(digest(batch_codes(adata, [key])) for key in columns)]
    return digest(np.array(parts))
