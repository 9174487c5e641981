"""Remembers the cells of files that stay on disk, since these may be moved or rewritten while the map is made."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import Matrix, corner, load, take_rows, unwrap
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError
from scale_tsne._study.anndata.parts import layer_keys
from scale_tsne._study.maps import is_map

from .lazy import cell_name_blocks, open_lazily
from .readers import Input
from .readers.formats import format_of
from .saving.annotated import save_cell_names

_PLACES, _ROWS = 8, 32  # where a matrix is looked at, and how many rows at each place

Stamp = tuple[str, int, int, int]


def stamps(source: Path, others: Iterable[Path] = ()) -> list[Stamp]:
    """Each file's size and times. The change time catches what `cp -p` and `rsync -t` hide from the other.

    If `source` is a folder, what lies in it under the paths `others` is no part of it.
    """
    source = source.resolve()
    apart = [path for path in map(Path.resolve, others) if source in path.parents]
    found = []
    for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
        if path.is_file() and not any(map(path.is_relative_to, apart)) and not path.match(".scale-tsne-*/*"):
            facts = path.stat()
            found.append((str(path.relative_to(source)), facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))
    return found


class InputSnapshot:
    """Made before the work. It keeps its copy of the names in the folder `scratch`."""

    def __init__(self, inputs: Sequence[Path], source: Input, scratch: Path, run: Run, *, copies_input: bool, copies_events: bool) -> None:
        """`copies_input`: the output holds the inputs' matrices. `copies_events`: it holds FCS files' events."""
        still_read = [path for path in inputs if copies_events or not format_of(path).reader]
        self._stamps = {path: stamps(path) for path in still_read}
        self._needs_input = copies_input or copies_events
        self._marks: dict[str, str] | None = None
        self.names: Path | None = None
        """An h5ad of all the cells' names, unless they are in memory."""
        if source.lazy:
            self.names, n_cells, digests = scratch / "names.h5ad", source.adata.n_obs, list[str]()
            save_cell_names(_watched_names(inputs[0], n_cells, digests, run), n_cells, self.names)
            self._marks = _marks(inputs[0], digests)

    def check(self) -> None:
        """Refuse a file that now holds other cells. One that has only gained something, such as a map, passes."""
        for path, before in self._stamps.items():
            if not path.exists():
                if self._needs_input:
                    raise InputError(f"{path} was moved or deleted during the run")
            elif stamps(path) != before and not (self._marks and self._marks.items() <= _marks(path).items()):
                raise InputError(f"{path} was rewritten during the run, and the map is of the cells that it held")


def _watched_names(path: Path, n_cells: int, digests: list[str], run: Run) -> Iterator[pd.Index]:
    """The names in blocks, whose digests are noted on the way. A hundred million take minutes, so it shows progress."""
    done = 0
    for block in cell_name_blocks(path):
        if n_cells > len(block):
            run.raise_if_stopped()
            run.report("names", done, n_cells)
        digests.append(_names_digest(block))
        done += len(block)
        yield block
    if len(digests) > 1:
        run.report("names", n_cells, n_cells)


def _names_digest(block: pd.Index) -> str:
    return hashlib.sha256("\n".join(block.tolist()).encode(errors="surrogatepass")).hexdigest()


def _marks(path: Path, name_digests: list[str] | None = None) -> dict[str, str]:
    """Digests of the names, and of some rows of each matrix: names that only count the rows tell nothing."""
    adata = open_lazily(path, ())
    matrices = {"X": adata.X} | {f"layers/{key}": adata.layers[key] for key in layer_keys(adata)}
    matrices |= {f"obsm/{key}": matrix for key, matrix in adata.obsm.items() if not is_map(adata, key)}
    marks = {"names": "".join(name_digests or map(_names_digest, cell_name_blocks(path)))}
    for name, matrix in matrices.items():
        with suppress(Exception):  # text, or a damaged matrix that the job has no use for
            marks[name] = _digest(unwrap(matrix))
    return marks


def _digest(matrix: Matrix) -> str:
    if getattr(matrix, "form", None) == "csc":  # its first columns hold every row
        pieces = [corner(matrix)]
    else:
        firsts = np.linspace(0, max(matrix.shape[0] - _ROWS, 0), _PLACES).astype(int)
        pieces = [load(take_rows(matrix, slice(first, first + _ROWS))) for first in firsts]
    digest = hashlib.sha256()
    for piece in map(sp.coo_array, pieces):
        for part in (*piece.coords, piece.data):
            digest.update(part.astype(np.float64).data)
    return digest.hexdigest()
