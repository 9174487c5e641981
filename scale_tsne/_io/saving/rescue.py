"""When a save fails, the results go to a file of their own, wherever there is room."""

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
from scale_tsne._errors import SaveError
from scale_tsne._io.lazy import cell_name_blocks
from scale_tsne._study.anndata.objects import assemble

from .targets import resolved
from .whole import write_whole

Results: TypeAlias = ad.AnnData | Mapping[str, Any]
"""An AnnData, or entries under names such as "obsm/X_tsne"."""

CELL_SLOTS = ("obs", "obsm", "obsp", "layers")
GENE_SLOTS = ("var", "varm", "varp")

_OWNER_ONLY = 0o600  # the folder may be a shared one, such as /tmp


@contextmanager
def rescuing(
    target: AnyPath,
    results: Callable[[], Results],
    names: Path | None = None,
    maps_alone: Callable[[], Results] | None = None,
) -> Iterator[None]:
    """If the block fails to write `target`, save results() in the first folder that takes them.

    `names` is an h5ad file or a zarr store that has the cells' names, if the results do not.
    `maps_alone` is for when no folder takes all of them.
    """
    choices = {"The results are": results}
    if maps_alone:
        choices["No folder had room for all results. The map is"] = maps_alone
    try:
        yield
    except KeyboardInterrupt:
        raise KeyboardInterrupt(_rescue(target, choices, names)) from None
    except Exception as error:
        raise SaveError(
            f"Could not save {target}: {_reason(error)}. {_rescue(target, choices, names)}"
        ) from error


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return " ".join(str(error).split()).rstrip(".")


def _rescue(
    target: AnyPath, choices: Mapping[str, Callable[[], Results]], names: Path | None
) -> str:
    """Gives the sentence that says what is where."""
    for what, results in choices.items():
        if path := _save_somewhere(target, results, names):
            return f"{what} safe in {path}"
        if names and (path := _save_somewhere(target, results, None)):  # they may be what is lost
            return (
                f"The cells' names could not be read, so they are numbered. {what} safe in {path}"
            )
    return "No other folder could take the map either."


def _save_somewhere(
    target: AnyPath, results: Callable[[], Results], names: Path | None
) -> Path | None:
    # Even naming a folder can fail, as when the working one was deleted.
    folders = (lambda: resolved(target).parent, Path.cwd, Path.home, tempfile.gettempdir)
    for folder in folders:
        with suppress(Exception), _new_private_file(Path(folder()), Path(target).stem) as path:
            found = results()
            adata = found if isinstance(found, ad.AnnData) else _as_anndata(found)
            write_whole(adata, path, cell_name_blocks(names) if names else None)
            return path
    return None


@contextmanager
def _new_private_file(folder: Path, stem: str) -> Iterator[Path]:
    """An empty file under an unused name. What replaces it takes over its permissions."""
    for number in count(1):
        ending = ".rescued.h5ad" if number == 1 else f".rescued-{number}.h5ad"
        path = folder / f"{stem[:100]}{ending}"
        with suppress(FileExistsError):
            path.touch(_OWNER_ONLY, exist_ok=False)
            break
    try:
        yield path
    except BaseException:
        path.unlink()
        raise


def _as_anndata(entries: Mapping[str, Any]) -> ad.AnnData:
    slots: dict[str, dict[str, Any]] = {}
    for path, value in entries.items():
        slot, key = path.split("/", 1)
        if value is not None and slot != "layers":
            slots.setdefault(slot, {})[key] = value.array if isinstance(value, pd.Series) else value
    obs = _take_table(slots, CELL_SLOTS)
    var = _take_table(slots, GENE_SLOTS).rename(index=str)
    return assemble(None, obs, var, **slots)


def _take_table(slots: dict[str, dict[str, Any]], of_an_axis: tuple[str, ...]) -> pd.DataFrame:
    """Takes obs or var out of the slots. Its length is that of any entry along its axis."""
    lengths = [value.shape[0] for slot in of_an_axis for value in slots.get(slot, {}).values()]
    index = pd.RangeIndex(max(lengths, default=0))
    return pd.DataFrame(slots.pop(of_an_axis[0], {}), index=index, copy=False)
