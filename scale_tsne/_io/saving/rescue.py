"""When a save fails, the results go to a small file of their own, wherever there is room."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import anndata as ad
import pandas as pd

from scale_tsne._engine.storage.paths import AnyPath
from scale_tsne._engine.storage.replacing import only_writer
from scale_tsne._io.lazy import cell_name_blocks
from scale_tsne._study.anndata.objects import assemble

from .targets import resolved
from .whole import write_whole

Results: TypeAlias = ad.AnnData | Mapping[str, Any]
"""An AnnData, or entries under names such as "obsm/X_tsne"."""

CELL_SLOTS = ("obs", "obsm", "obsp", "layers")
GENE_SLOTS = ("var", "varm", "varp")


class SaveError(OSError):
    """The result could not be saved where it was wanted. The message says where it is instead."""


@contextmanager
def rescuing(target: AnyPath, results: Callable[[], Results], names: Path | None = None) -> Iterator[None]:
    """If the block fails to write `target`, save results() in the first folder that takes it, and say where.

    `names` is an h5ad file or a zarr store that has the cells' names, if the results do not.
    """
    try:
        yield
    except SaveError:
        raise
    except KeyboardInterrupt as interrupt:
        if interrupt.args:  # an inner block has rescued them
            raise
        raise KeyboardInterrupt(_rescue(target, results, names)) from None
    except Exception as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
        failure = f"Could not save {target}: {' '.join(reason.split()).rstrip('.')}."
        raise SaveError(f"{failure} {_rescue(target, results, names)}") from error


def _rescue(target: AnyPath, results: Callable[[], Results], names: Path | None) -> str:
    folders = (lambda: resolved(target).parent, Path.cwd, Path.home, lambda: Path(tempfile.gettempdir()))
    for source in dict.fromkeys([names, None]):  # the names may be just what went missing
        for folder in folders:
            with suppress(Exception), only_writer(folder() / "rescued"):
                found, path = results(), _unused_name(folder(), Path(target).stem[:100])
                adata = found if isinstance(found, ad.AnnData) else _as_anndata(found)
                write_whole(adata, path, None if source is None else cell_name_blocks(source))
                lack = "The cells' names could not be read, so they are numbered. " if source != names else ""
                return f"{lack}The map is safe in {path}"
    return "No other folder could take the map either."


def _unused_name(folder: Path, stem: str) -> Path:
    paths = (folder / f"{stem}.rescued{f'-{number}' if number > 1 else ''}.h5ad" for number in count(1))
    return next(path for path in paths if not path.exists())


def _as_anndata(entries: Mapping[str, Any]) -> ad.AnnData:
    slots: dict[str, dict[str, Any]] = {}
    for name, value in (entry for entry in entries.items() if entry[1] is not None):
        slot, key = name.split("/", 1)
        slots.setdefault(slot, {})[key] = value.array if isinstance(value, pd.Series) else value
    slots.pop("layers", None)

    def table(axis: tuple[str, ...]) -> pd.DataFrame:
        length = next((value.shape[0] for slot in axis for value in slots.get(slot, {}).values()), 0)
        return pd.DataFrame(slots.pop(axis[0], {}), index=pd.RangeIndex(length), copy=False)

    return assemble(None, table(CELL_SLOTS), table(GENE_SLOTS).rename(index=str), **slots)
