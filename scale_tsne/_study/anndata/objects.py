"""What counts as an annotated object, and how a new one is put together."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from anndata import AnnData, OldFormatWarning

from scale_tsne._errors import InputError


def check_annotated(adata: object, name: str = "adata") -> None:
    """A MuData has the slots that a map needs, so it passes for an AnnData throughout."""
    if not all(hasattr(adata, slot) for slot in ("obsm", "uns", "n_obs")):
        raise TypeError(
            f"{name} must be an AnnData or a MuData, not {type(adata).__name__}. "
            "For arrays, use scale_tsne.TSNE."
        )


def refuse_modalities(adata: AnnData) -> None:
    if hasattr(adata, "mod"):
        raise InputError("This is a MuData. Pass one modality, as in `mdata['rna']`.")


@contextmanager
def quietly() -> Iterator[None]:
    """Silence remarks on old formats, coming defaults and repeated names. None bears on a map."""
    with warnings.catch_warnings():
        for category in (OldFormatWarning, FutureWarning, UserWarning):
            warnings.simplefilter("ignore", category)
        yield


def assemble(matrix: Any, obs: pd.DataFrame, var: pd.DataFrame, **slots: Any) -> AnnData:
    """AnnData(...), except that an index of row numbers is not turned into as many strings."""
    raw = slots.pop("raw", None)
    with quietly():
        adata = AnnData(var=var)
        adata.obs.index = obs.index  # pandas lets a table without columns change its length
        for name, column in obs.items():
            adata.obs[name] = column.array
        adata.X = matrix
        for slot, values in slots.items():
            setattr(adata, slot, values)
        if raw is not None:  # a dict of X, var and varm
            adata.raw = assemble(raw["X"], obs[[]], raw["var"], varm=raw.get("varm", {}))
    return adata
