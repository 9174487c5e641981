"""Cytometry's transformation, with one cofactor or one for each marker."""

import numpy as np
from anndata import AnnData

from scale_tsne._errors import InputError, suggest

from .columns import list_markers, matching, storable_names
from .notes import ReadingNotes, listed


def transform(
    adata: AnnData, cofactor: float | tuple[float, ...] | dict[str, float], report: ReadingNotes
) -> None:
    """Of the features, and of the markers that were left out of them."""
    if isinstance(cofactor, float):
        adata.X = np.arcsinh(adata.X / np.float32(cofactor))
        adata.uns["arcsinh"] = {"cofactor": cofactor}
        report.notes.append(f"Values: arcsinh(x / {cofactor:g})")
        _transform_left_out(adata, np.full(len(report.left_out), cofactor), report)
        return
    if isinstance(cofactor, dict):
        cofactors, of_left_out = np.split(_by_name(adata, cofactor, report), [adata.n_vars])
    else:
        cofactors, of_left_out = np.array(cofactor), np.full(len(report.left_out), np.nan)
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
    _transform_left_out(adata, of_left_out, report)


def _transform_left_out(adata: AnnData, cofactors: np.ndarray, report: ReadingNotes) -> None:
    """One whose cofactor is NaN stays as it is, and so cannot be compared with the others."""
    done = []
    lacking = []
    for marker, cofactor in zip(report.left_out, cofactors, strict=True):
        if np.isnan(cofactor):
            lacking.append(marker.title)
            continue
        if cofactor:
            values = adata.obs[marker.title].to_numpy(np.float32)
            adata.obs[marker.title] = np.arcsinh(values / np.float32(cofactor))
        done.append(marker.title)
    list_markers(adata, done)
    if done:
        report.decisions.append(f"Markers in obs, transformed as the features are: {listed(done)}")
    if lacking:
        report.decisions.append(
            f"Not transformed, since `cofactor` has no value for them: {listed(lacking)}"
        )


def _by_name(adata: AnnData, by_pattern: dict[str, float], report: ReadingNotes) -> np.ndarray:
    """For the features, and then for the markers that were left out, which may have none.

    Where several patterns fit a marker, the one that fits fewest counts.
    """
    names = [*adata.var_names, *(marker.name for marker in report.left_out)]
    channels = list(adata.var.get("channel", adata.var_names))
    channels += [marker.channel for marker in report.left_out]
    matches = {pattern: matching(pattern, [names, channels]) for pattern in by_pattern}
    widest_first = sorted(matches, key=lambda pattern: (pattern != "*", -len(matches[pattern])))
    cofactors = np.full(len(names), np.nan)
    for pattern in widest_first:
        if not matches[pattern] and not _is_set_aside(pattern, adata):
            raise InputError(
                f"{pattern!r} in `cofactor` matches no feature. {suggest(pattern, names)}"
            )
        cofactors[matches[pattern]] = by_pattern[pattern]
    lacking = list(adata.var_names[np.isnan(cofactors[: adata.n_vars])])
    if lacking:
        raise InputError(
            f"`cofactor` has no value for {listed(lacking)}. "
            "Name them, or give a value for the rest under '*'."
        )
    return cofactors


def _is_set_aside(pattern: str, adata: AnnData) -> bool:
    """As a viability stain is. The pattern is spelled as the titles in obs are: Live_Dead."""
    [as_stored] = storable_names([pattern])
    return bool(matching(as_stored, [list(adata.obs)]))
