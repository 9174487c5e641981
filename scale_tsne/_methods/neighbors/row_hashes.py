"""A 64-bit hash of each row, to find copies and to tie checkpoints to their data."""

import numpy as np
from numpy import uint64

from scale_tsne._engine.jit.compiling import frozen, kernel
from scale_tsne._engine.jit.sort_keys import bits_of, mix, pack
from scale_tsne._engine.matrix.containers import Block


def row_hashes(block: Block) -> np.ndarray:
    hashes = np.empty(block.shape[0], uint64)
    if isinstance(block, np.ndarray):
        starts = np.arange(len(block) + 1) * block.shape[1]
        _hash_rows(frozen(block.ravel()), starts, None, hashes)
    else:
        starts = block.indptr.astype(np.int64)
        _hash_rows(frozen(block.data), starts, block.indices.astype(np.int64), hashes)
    return hashes


@kernel
def _hash_rows(
    values: np.ndarray, starts: np.ndarray, columns: np.ndarray | None, hashes: np.ndarray
) -> None:
    for row in range(len(hashes)):
        result = uint64(0)
        for index in range(starts[row + 1] - starts[row]):
            at = uint64(starts[row] + index)
            column = index if columns is None else columns[at]
            # Zeros add nothing, whether stored, negative or absent.
            result += mix(pack(column, bits_of(values[at]))) if values[at] != 0 else uint64(0)
        hashes[row] = result
