"""The small matrices of an opened file come into memory, since scanpy takes them only there."""

from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from typing import Any

import scipy.sparse as sp
from anndata import AnnData

from scale_tsne._engine.matrix.containers import is_dask, is_sparse, load, unwrap
from scale_tsne._engine.matrix.sizes import bytes_in_memory
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._engine.runtime.estimate import gigabytes
from scale_tsne._errors import InputError, say
from scale_tsne._study.graphs import matrix_keys

_MOST_AXES = 3  # of a map
_LARGEST_GRAPH = 2**29  # bytes; the usual graph of some 1.7 million cells
_SHARE_OF_THE_BUDGET = 0.25


def loaded(matrix: object) -> Any:
    """scanpy wants a csr_matrix, and no csr_array."""
    values = load(matrix)
    return sp.csr_matrix(values) if is_sparse(values) else values


def load_maps(adata: AnnData) -> None:
    """They take less room than the cells' names."""
    for key, matrix in _stored_numbers(adata.obsm).items():
        if matrix.form == "dense" and len(matrix.shape) == 2 and matrix.shape[1] <= _MOST_AXES:
            _load(adata.obsm, key)


def load_graphs(adata: AnnData, budget: int) -> None:
    """The neighbour graphs, the usual one first, as far as they are small."""
    room = min(_LARGEST_GRAPH, _SHARE_OF_THE_BUDGET * budget)
    stored = _stored_numbers(adata.obsp)
    left_on_disk = 0
    for keys in _keys_of_graphs(adata.uns):
        graph = {key: stored.pop(key) for key in keys if key in stored}
        size = sum(map(bytes_in_memory, graph.values()))
        if size > room:
            left_on_disk += size
            continue
        room -= size
        for key in graph:
            _load(adata.obsp, key)
    if left_on_disk:
        say(
            f"A neighbour graph of {gigabytes(left_on_disk)} stays on disk. For scanpy's PAGA, "
            "UMAP and Leiden, `get.normalized(adata, genes=[])` loads it"
        )


def _load(slot: MutableMapping[str, Any], key: str) -> None:
    with suppress(InputError):  # a damaged matrix is refused only by the call that needs it
        slot[key] = loaded(slot[key])


def _keys_of_graphs(uns: Mapping[str, Any]) -> list[tuple[str, str]]:
    """For each graph, those of its distances and its connectivities."""
    keys = [matrix_keys(None)]
    for record in uns.values():
        if isinstance(record, Mapping) and "connectivities_key" in record:
            keys.append((str(record.get("distances_key")), str(record["connectivities_key"])))
    return keys


def _stored_numbers(slot: Mapping[str, Any]) -> dict[str, StoredMatrix]:
    matrices = {key: unwrap(value) for key, value in slot.items() if is_dask(value)}
    return {
        key: matrix
        for key, matrix in matrices.items()
        if isinstance(matrix, StoredMatrix) and matrix.dtype.kind in "biuf"
    }
