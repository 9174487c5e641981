"""Cytometry's transformation, with one cofactor or one for each feature."""

import numpy as np
from anndata import AnnData

from scale_tsne._errors import InputError, suggest

from .columns import matching
from .notes import ReadingNotes, listed


def transform(
    adata: AnnData, cofactor: float | tuple[float, ...] | dict[str, float], report: ReadingNotes
) -> None:
    if isinstance(cofactor, float):
        adata.X = np.arcsinh(adata.X / np.float32(cofactor))
        adata.uns["arcsinh"] = {"cofactor": cofactor}
        report.notes.append(f"Values: arcsinh(x / {cofactor:g})")
        return
    cofactors = _by_name(adata, cofactor) if isinstance(cofactor, dict) else np.array(cofactor)
    if len(cofactors) != adata.n_vars:
        raise InputError(
            f"`cofactor` has {len(cofactors)} values for {adata.n_vars} features "
            f"({listed(list(adata.var_names))}). Give one for each, or name them: CD3=150,CD4=500."
        )
    transformed = cofactors != 0  # a cofactor of 0 leaves its feature as it is
    scaled = adata.X / np.where(transformed, cofactors, 1).astype(np.float32)
    adata.X = np.arcsinh(scaled, out=scaled, where=transformed)
    adata.var["cofactor"] = cofactors
    adata.uns["arcsinh"] = {"cofactor": cofactors}
    pairs = [f"{name} {value:g}" for name, value in zip(adata.var_names, cofactors, strict=True)]
    report.notes.append(f"Values: arcsinh(x / cofactor), with {listed(pairs)}")


def _by_name(adata: AnnData, by_pattern: dict[str, float]) -> np.ndarray:
    """Where several patterns fit a feature, the one that fits fewest counts."""
    namings = [list(adata.var_names), list(adata.var.get("channel", []))]
    matches = {pattern: matching(pattern, namings) for pattern in by_pattern}
    widest_first = sorted(matches, key=lambda pattern: (pattern != "*", -len(matches[pattern])))
    cofactors = np.full(adata.n_vars, np.nan)
    for pattern in widest_first:
        if not matches[pattern] and pattern not in adata.obs:
            raise InputError(
                f"{pattern!r} in `cofactor` matches no feature. {suggest(pattern, adata.var_names)}"
            )
        cofactors[matches[pattern]] = by_pattern[pattern]
    lacking = list(adata.var_names[np.isnan(cofactors)])
    if lacking:
        raise InputError(
            f"`cofactor` has no value for {listed(lacking)}. "
            "Name them, or give a value for the rest under '*'."
        )
    return cofactors
