"""Each file's matrices wait on disk, by rows. Those that were loaded go to a scratch file."""

import uuid
from collections.abc import Callable
from dataclasses import replace

import anndata
import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.by_columns import by_rows
from scale_tsne._engine.matrix.containers import is_sparse, load, unwrap
from scale_tsne._engine.matrix.hdf5 import writable_hdf5
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._engine.storage.scratch import Scratch, filling


def kept_on_disk(matrix: object, folder: Scratch, check_stop: Callable[[], None]) -> StoredMatrix:
    """The matrix in a file, by rows: its own if that is one.

    All that is written lies inside the folder, which lasts as long as any matrix in it.
    """
    check_stop()
    source = unwrap(matrix)
    if isinstance(source, StoredMatrix) and source.form == "csc":
        source = by_rows(source, folder.path, check_stop)
        if isinstance(source, StoredMatrix):
            return replace(source, keep_alive=(source.keep_alive, folder))
    if isinstance(source, StoredMatrix):
        return source
    values = source.tocsr() if is_sparse(source) else np.asarray(load(source))
    check_stop()
    path = folder.path / f"{uuid.uuid4().hex}.h5"
    with filling(folder), writable_hdf5(path) as file:
        anndata.io.write_elem(file, "X", values)
    return StoredMatrix(
        path,
        "X",
        form="csr" if sp.issparse(values) else "dense",
        dtype=values.dtype.newbyteorder("="),
        stored_shape=values.shape,
        rows=range(values.shape[0]),
        keep_alive=folder,
        n_entries=values.nnz if is_sparse(values) else 0,
    )
