"""What the tests of saving share."""

import warnings

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr

from scale_tsne._study.anndata.objects import quietly


def small():
    adata = ad.AnnData(np.eye(6, dtype=np.float32), obsm={"X_tsne": np.zeros((6, 2), np.float32)})
    adata.obs_names, adata.uns["tsne"] = list("abcdeé"), {"seed": 0, "stale": 1}
    return adata


def rich():
    adata = small()
    adata.obs["type"] = pd.Categorical(["x", None, "y"] * 2, ordered=True)
    adata.obs["note"] = pd.array(["<b>", None, ""] * 2, "string")
    adata.obs["n"] = pd.array([1, None, 3] * 2, "Int32")
    adata.layers["csc"], adata.obsp["empty"] = sp.csc_matrix(adata.X), sp.csr_matrix((6, 6))
    adata.obsm["table"] = adata.obs[["n"]]
    adata.uns["mixed"] = {
        "text": "é",
        "flag": True,
        "none": np.zeros((0, 3)),
        "cube": np.ones((2, 2, 2)),
    }
    adata.raw = adata
    return adata


def write(adata, folder, kind):
    with quietly(), ad.settings.override(allow_write_nullable_strings=True):
        if kind == "h5ad":
            adata.write_h5ad(path := folder / "in.h5ad", convert_strings_to_categoricals=False)
        else:
            ad.io.write_elem(
                zarr.open_group(path := folder / "in.zarr", mode="w", zarr_format=int(kind[4])),
                "/",
                adata,
            )
            if not kind.endswith("plain"):
                zarr.consolidate_metadata(path)
    return path


def read(path):
    with warnings.catch_warnings(action="ignore"):
        if path.suffix == ".zip":
            return ad.read_zarr(zarr.open_group(zarr.storage.ZipStore(path), mode="r"))
        return ad.read_zarr(path) if path.is_dir() else ad.read_h5ad(path)


def plain(value):
    """An AnnData as nested lists and dicts, to compare."""
    if isinstance(value, ad.AnnData | ad.Raw):
        slots = ("X", "obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns", "raw")
        return {slot: plain(getattr(value, slot, None)) for slot in slots}
    if isinstance(value, pd.DataFrame):
        kinds = [(dtype.kind, getattr(dtype, "ordered", False)) for dtype in value.dtypes]
        return [value.to_csv(na_rep="<missing>"), kinds]
    if sp.issparse(value):
        return [value.format, value.toarray()]
    if hasattr(value, "items"):
        return {key: plain(each) for key, each in value.items()}
    return (
        value.tolist()
        if isinstance(value, np.ndarray) and value.dtype.kind not in "biuf"
        else value
    )


def files(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def encodings(path):
    if path.is_dir():
        return {
            member.attrs.get("encoding-type")
            for _, member in zarr.open_group(path, mode="r").members(None)
        }
    found = set()
    with h5py.File(path) as file:
        file.visititems(lambda _, element: found.add(element.attrs.get("encoding-type")))
    return found
