"""scanpy's `use` and `out`, in terms of plain keys.

They name a place as `A.obsm["pca"]` or as "obsm.pca".
"""

from typing import Any

from anndata import AnnData

from scale_tsne._errors import InputError


def key_to_read(adata: AnnData, use: object, use_rep: str | None) -> str | None:
    """The `use_rep` that stands for either argument."""
    if use is None:
        return use_rep
    if use_rep is not None:
        raise InputError("`use` and `use_rep` both name the matrix. Pass only one.")
    slot, key = _place(use)
    is_x = slot == "X" and not key
    is_entry = slot in ("obsm", "layers") and bool(key)
    if not (is_x or is_entry):
        raise InputError(
            f"`use={use!r}` names no matrix of cells. Write 'X', 'obsm.KEY' or 'layers.KEY'."
        )
    # A plain key is looked up in obsm first, so the two could mean different matrices.
    key = key or "X"
    if slot == "obsm" and key not in adata.obsm:
        raise InputError(f"There is no {key!r} in obsm, which has {list(adata.obsm)}.")
    if slot != "obsm" and key in adata.obsm:
        raise InputError(f"`use={use!r}` is hidden by obsm[{key!r}]. Rename one of them.")
    return key


def layer_to_read(use: object, layer: str | None) -> str | None:
    """The `layer` that stands for either argument."""
    if use is None:
        return layer
    if layer is not None:
        raise InputError("`use` and `layer` both name the matrix. Pass only one.")
    slot, key = _place(use)
    if slot == "X" and not key:
        return "X"
    if slot != "layers" or not key:
        raise InputError(f"`use={use!r}` names no matrix of genes. Write 'X' or 'layers.KEY'.")
    return key


def key_to_write(out: object, key_added: str | None) -> str | None:
    """The `key_added` that stands for either argument."""
    if isinstance(out, bool):
        return key_added
    if key_added is not None:
        raise InputError("`out` and `key_added` both name the result. Pass only one.")
    slot, key = _place(out)
    if slot != "obsm" or not key:
        raise InputError(
            f"`out={out!r}` is no place for a map. Write 'obsm.KEY', or True to have it returned."
        )
    return key


def _place(reference: Any) -> tuple[str, str]:
    """The slot and the key. It imports nothing, since only newer anndata has accessors."""
    if isinstance(reference, str):
        slot, _, key = reference.partition(".")
        return slot, key
    match type(reference).__name__:
        case "MultiAcc":
            return f"{reference.dim}m", reference.k
        case "LayerAcc":
            return ("X", "") if reference.k is None else ("layers", reference.k)
    return "", ""
