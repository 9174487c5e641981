"""Remembers the cells of files that stay on disk, which may be moved or rewritten during a run."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from scale_tsne._engine.matrix.checksum import sampled_rows
from scale_tsne._engine.matrix.containers import (
    Matrix,
    corner,
    is_stored_by_columns,
    load,
    take_rows,
    unwrap,
)
from scale_tsne._engine.matrix.stored import open_store
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.paths import Location
from scale_tsne._engine.storage.urls import Url
from scale_tsne._errors import InputError
from scale_tsne._study.anndata.parts import layer_keys
from scale_tsne._study.maps import is_map

from .lazy import cell_name_blocks, open_lazily
from .readers import Input
from .readers.formats import format_of
from .saving.annotated import save_cell_names

_ROWS_PER_PLACE = 32  # at each place where a matrix is looked at

Stamp = tuple[str, int, int, int]
"""A file's path within the source, its size, its modification time and its change time."""


def stamps(source: Path, others: Iterable[Path] = ()) -> list[Stamp]:
    """Each file's size and times. The change time catches what `cp -p` and `rsync -t` hide.

    If `source` is a folder, what lies in it under the paths `others` is no part of it.
    """
    source = source.resolve()
    excluded = [path for path in map(Path.resolve, others) if source in path.parents]
    paths = sorted(source.rglob("*")) if source.is_dir() else [source]
    found = []
    for path in paths:
        is_excluded = any(path.is_relative_to(other) for other in excluded)
        is_scratch = path.match(".scale-tsne-*/*")
        if path.is_file() and not is_excluded and not is_scratch:
            name = str(path.relative_to(source))
            status = path.stat()
            found.append((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return found


def versions(url: Url) -> dict[str, str]:
    """What `stamps` are on a disk: for files of the store, a text that changes when they do."""
    with open_store(url) as root:
        return root.store.versions()


class InputSnapshot:
    """Made before the work. It keeps its copy of the names in the folder `scratch`."""

    def __init__(
        self,
        inputs: Sequence[Location],
        source: Input,
        scratch: Path,
        run: Run,
        *,
        copies_input: bool,
        copies_events: bool,
    ) -> None:
        """With `copies_input` the output holds the inputs' matrices.

        With `copies_events` it holds FCS files' events.
        """
        still_read = [path for path in inputs if copies_events or not format_of(path).reader]
        self._stamps = {path: stamps(path) for path in still_read if isinstance(path, Path)}
        self._versions = {url: versions(url) for url in still_read if isinstance(url, Url)}
        self._needs_input = copies_input or copies_events
        self._digests: dict[str, str] | None = None
        self.names: Path | None = None
        """An h5ad of all the cells' names, unless they are in memory."""
        if source.lazy:
            self.names = scratch / "names.h5ad"
            names_digest = _copy_names(inputs[0], self.names, source.adata.n_obs, run)
            if isinstance(inputs[0], Path):
                self._digests = _content_digests(inputs[0], names_digest)

    def check(self) -> None:
        """Refuse a file that now holds other cells. One that has only gained, say a map, passes."""
        for path, before in self._stamps.items():
            if not path.exists():
                if self._needs_input:
                    raise InputError(f"{path} was moved or deleted during the run")
            elif stamps(path) != before and not self._has_only_gained(path):
                raise _rewritten(path)
        for url, versions_before in self._versions.items():
            self._check_store_at(url, versions_before)

    def _check_store_at(self, url: Url, before: dict[str, str]) -> None:
        """Its chunks must be as they were. Metadata also change when it gains a column."""
        from scale_tsne._engine.storage.servers import is_metadata

        try:
            now = versions(url.anew())
        except (InputError, ConnectionError):
            if self._needs_input:
                raise
            return
        if any(now.get(key) != before[key] for key in before if not is_metadata(key)):
            raise _rewritten(url)

    def _has_only_gained(self, path: Path) -> bool:
        if self._digests is None:
            return False
        now = _content_digests(path)
        return all(now.get(name) == digest for name, digest in self._digests.items())


def _rewritten(path: Location) -> InputError:
    return InputError(
        f"{path} was rewritten during the run, and the map is of the cells that it held"
    )


def _copy_names(source: Location, target: Path, n_cells: int, run: Run) -> str:
    """Returns their digest. A hundred million take minutes, so it shows progress."""
    digests = []

    def blocks() -> Iterator[pd.Index]:
        done = 0
        for block in cell_name_blocks(source):
            if n_cells > len(block):
                run.raise_if_stopped()
                run.report("names", done, n_cells)
            digests.append(_digest_of_names(block))
            done += len(block)
            yield block
        if len(digests) > 1:
            run.report("names", n_cells, n_cells)

    save_cell_names(blocks(), n_cells, target)
    return "".join(digests)


def _content_digests(path: Path, names_digest: str | None = None) -> dict[str, str]:
    """Of the names, and of some rows of each matrix: names that only count rows tell nothing."""
    adata = open_lazily(path, ())
    matrices = {"X": adata.X}
    matrices |= {f"layers/{key}": adata.layers[key] for key in layer_keys(adata)}
    matrices |= {f"obsm/{key}": adata.obsm[key] for key in adata.obsm if not is_map(adata, key)}
    if names_digest is None:
        names_digest = "".join(map(_digest_of_names, cell_name_blocks(path)))
    digests = {"names": names_digest}
    for name, matrix in matrices.items():
        with suppress(Exception):  # text, or a damaged matrix that the job has no use for
            digests[name] = _digest_of_values(unwrap(matrix))
    return digests


def _digest_of_names(block: pd.Index) -> str:
    text = "\n".join(block.tolist())
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _digest_of_values(matrix: Matrix) -> str:
    """Of some rows. Unlike a MatrixChecksum, it is the same whether they are dense or CSR."""
    if is_stored_by_columns(matrix):  # its first columns hold every row
        pieces = [corner(matrix)]
    else:
        stretches = sampled_rows(matrix.shape[0], _ROWS_PER_PLACE)
        pieces = [load(take_rows(matrix, rows)) for rows in stretches]
    digest = hashlib.sha256()
    for piece in map(sp.coo_array, pieces):
        for array in (*piece.coords, piece.data):
            digest.update(array.astype(np.float64).data)
    return digest.hexdigest()
