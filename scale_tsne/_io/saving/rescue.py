"""When a save fails, the results go to a file of their own, wherever there is room."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from anndata import AnnData

from scale_tsne._engine.storage.paths import AnyPath
from scale_tsne._errors import SaveError
from scale_tsne._io.lazy import cell_name_blocks

from .targets import resolved
from .whole import write_whole

_OWNER_ONLY = 0o600  # the folder may be a shared one, such as /tmp


@contextmanager
def rescuing(
    target: AnyPath,
    results: Callable[[], AnnData],
    names: Path | None = None,
    maps_alone: Callable[[], AnnData] | None = None,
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
    target: AnyPath, choices: Mapping[str, Callable[[], AnnData]], names: Path | None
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
    target: AnyPath, results: Callable[[], AnnData], names: Path | None
) -> Path | None:
    # Even naming a folder can fail, as when the working one was deleted.
    folders = (lambda: resolved(target).parent, Path.cwd, Path.home, tempfile.gettempdir)
    for folder in folders:
        with suppress(Exception), _new_private_file(Path(folder()), Path(target).stem) as path:
            write_whole(results(), path, names=cell_name_blocks(names) if names else None)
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
