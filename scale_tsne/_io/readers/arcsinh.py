"""Cytometry's transformation, with one cofactor or one for each feature."""

import numpy as np
from anndata import AnnData

from scale_tsne._errors import InputError, suggest

from .columns import matching
from .notes import Report, listed


def transform(adata: AnnData, cofactor: float | tuple[float, ...] | dict[str, float], report: Report) -> None:
    if isinstance(cofactor, float):
        adata.X = np.arcsinh(adata.X / np.float32(cofactor))
        adata.uns["arcsinh"] = {"cofactor": cofactor}
        report.notes.append(f"Values: arcsinh(x / {cofactor:g})")
        return
    each = _by_name(adata, cofactor) if isinstance(cofactor, dict) else np.array(cofactor)
    if len(each) != adata.n_vars:
        raise InputError(
            f"`cofactor` has {len(each)} values for {adata.n_vars} features ({listed(list(adata.var_names))}). "
            "Give one for each, or name them: CD3=150,CD4=500."
        )
    scaled = adata.X / np.where(each, each, 1).astype(np.float32)
    adata.X = np.arcsinh(scaled, out=scaled, where=each != 0)
    adata.var["cofactor"] = each
    adata.uns["arcsinh"] = {"cofactor": each}
    pairs = [f"{name} {value:g}" for name, value in zip(adata.var_names, each, strict=True)]
    report.notes.append(f"Values: arcsinh(x / cofactor), with {listed(pairs)}")


def _by_name(adata: AnnData, cofactors: dict[str, float]) -> np.ndarray:
    """Where several patterns fit a feature, the one that fits fewest counts."""
    namings = [list(adata.var_names), list(adata.var.get("channel", []))]
    found = {pattern: matching(pattern, namings) for pattern in cofactors}
    each = np.full(adata.n_vars, np.nan)
    for pattern in sorted(found, key=lambda pattern: (pattern != "*", -len(found[pattern]))):
        if not found[pattern] and pattern not in adata.obs:
            raise InputError(f"{pattern!r} in `cofactor` matches no feature. {suggest(pattern, adata.var_names)}")
        each[found[pattern]] = cofactors[pattern]
    if np.isnan(each).any():
        lacking = listed(list(adata.var_names[np.isnan(each)]))
        raise InputError(f"`cofactor` has no value for {lacking}. Name them, or give a value for the rest under '*'.")
    return each
