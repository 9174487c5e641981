"""One object in each of the ways in which users hold it."""

import anndata as ad
import numpy as np
import scipy.sparse as sp

import scale_tsne


def stored(adata, layout, folder):
    """The same object in another layout."""
    form, _, place = layout.partition(" ")
    convert = {"dense": np.asarray, "csr": sp.csr_matrix, "csc": sp.csc_matrix}[form]

    def converted(matrix):
        return convert(matrix.toarray() if sp.issparse(matrix) else matrix)

    layers = {key: converted(each) for key, each in adata.layers.items() if key}
    matrix = None if adata.X is None else converted(adata.X)
    other = ad.AnnData(matrix, adata.obs.copy(), adata.var.copy(), dict(adata.uns), layers=layers)
    if adata.raw is not None:
        other.raw = ad.AnnData(converted(adata.raw.X), var=adata.raw.var)
    if not place:
        return other
    path = folder / f"{len(list(folder.iterdir()))}.{place}"
    scale_tsne.write(path, other) if place == "zarr" else other.write_h5ad(path)
    return scale_tsne.read(path)


LAYOUTS = ["dense", "csr", "csc", "dense h5ad", "csr h5ad", "csc h5ad", "csr zarr"]
