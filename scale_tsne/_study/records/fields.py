"""An entry of uns before it is read as a record."""

from collections.abc import Mapping
from typing import Any

import numpy as np

# Version 1 did not name its step. The first of these fields that it has tells.
_STEPS_BY_FIELD = {
    "loadings": "pcs",
    "clusters": "correction",
    "seconds": "map",
    "distances_key": "graph",
    "names": "markers",
    "pairs": "islands",
    "distance_correlation": "quality",
    "keys": "query",
    "n_cells": "affinities",
}


def step_of(fields: object) -> str:
    """The step that an entry of uns is a record of. Empty if it is none of ours."""
    if not (isinstance(fields, Mapping) and "format_version" in fields):
        return ""
    if "step" in fields:
        return str(np.ravel(fields["step"])[0])
    return next((step for name, step in _STEPS_BY_FIELD.items() if name in fields), "")


def is_remnant(fields: object) -> bool:
    """Whether it is what anndata.concat left of records of ours that share not even a version."""
    if not isinstance(fields, Mapping) or "format_version" in fields:
        return False
    return "made_from" in fields or "wrote" in fields


def portable(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A record's fields in a form that other programs can open.

    anndata before 0.12 fails on None, and CELLxGENE's validator also on a matrix without rows.
    """
    kept = {}
    for name, value in fields.items():
        if isinstance(value, Mapping):
            value = portable(value)
        elif isinstance(value, np.ndarray) and not value.size:
            value = value.ravel()
        if value is not None:
            kept[name] = value
    return kept


def in_memory(value: Any) -> Any:
    """anndata's read_lazy leaves even uns on disk, and R stores a number as an array of one."""
    if hasattr(value, "to_memory"):
        return value.to_memory()
    if isinstance(value, Mapping):
        return {key: in_memory(item) for key, item in value.items()}
    if hasattr(value, "compute"):
        value = value.compute()
    if not isinstance(value, np.ndarray | np.generic):
        return value
    is_one_value = value.size == 1 and value.ndim < 2 and not value.dtype.names
    return value.item() if is_one_value else value
