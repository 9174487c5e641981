"""Hidden working folders.

Those that a killed process left behind go when the next one is made beside them.
"""

import os
import shutil
import signal
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

import locket

from scale_tsne._errors import InputError

# Holds what was moved aside to make room. A folder that has it is never swept.
PREVIOUS = "previous"

_PREFIX = ".scale-tsne-"
_LOCK = ".lock"
_LOCKED = ".locked"  # made once the lock is held, and so never where there are no locks
_Handler = signal.Handlers | Callable[..., None]
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_live: weakref.WeakValueDictionary[Path, "Scratch"] = weakref.WeakValueDictionary()


class Scratch:
    """A new folder in `parent`.

    It goes on leaving a `with` block, once nothing refers to it, or with the process.
    """

    def __init__(self, parent: Path) -> None:
        for folder in parent.glob(f"{_PREFIX}*"):
            if _is_abandoned(folder):
                shutil.rmtree(folder, ignore_errors=True)
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        held = ExitStack()
        self.remove = weakref.finalize(self, _remove, self.path, held, os.getpid())
        with suppress(OSError):
            held.enter_context(locket.lock_file(str(self.path / _LOCK)))
            (self.path / _LOCKED).touch()
        _live[self.path] = self
        _change_handlers(signal.SIG_DFL, _remove_all_and_end)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def __reduce__(self) -> tuple[Callable[[Path], object], tuple[Path]]:
        return _find, (self.path,)


def scratch_parent(chosen: Path | None, usual: Path | None = None) -> Path:
    """Where all working files go.

    In order: the user's choice, Dask's, the `usual` folder of this run, and the working folder.
    The temporary folder comes last, since it is often small, in memory, or out of workers' sight.
    """
    import dask

    named = chosen or dask.config.get("temporary-directory", None) or usual
    if named:
        return Path(named).absolute()
    return Path.cwd() if os.access(os.curdir, os.W_OK) else Path(tempfile.gettempdir())


def working_folder(parent: Path) -> Scratch:
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return Scratch(parent)
    except OSError as error:
        raise InputError(
            f"Cannot write working files in {parent} ({error.strerror}). "
            "Choose another with `scratch`."
        ) from None


@contextmanager
def filling(scratch: Scratch) -> Iterator[None]:
    """Names the cause and the remedy if a write in the block fails."""
    try:
        yield
    except OSError as error:
        raise OSError(
            f"The scratch folder {scratch.path.parent} takes no more ({error.strerror or error}). "
            "Make room or name another (`scratch`, DASK_TEMPORARY_DIRECTORY), and run it again."
        ) from None


def _find(path: Path) -> Scratch | Path:
    """A copy in this process keeps the folder alive. One in another process owns nothing."""
    return _live.get(path, path)


def _is_abandoned(folder: Path) -> bool:
    """The system drops a lock however its process ends.

    Host names and process ids would repeat in containers.
    """
    with suppress(OSError, locket.LockError):
        if (folder / _LOCKED).exists() and not os.path.lexists(folder / PREVIOUS):
            with locket.lock_file(str(folder / _LOCK), timeout=0):
                return True
    return False


def _remove(path: Path, held: ExitStack, owner: int) -> None:
    if owner == os.getpid():  # a forked child owns nothing
        held.close()
        shutil.rmtree(path, ignore_errors=True)
    _live.pop(path, None)
    if not _live:
        _change_handlers(_remove_all_and_end, signal.SIG_DFL)


def _remove_all_and_end(number: int, _: object) -> None:
    for path, scratch in list(_live.items()):
        if not os.path.lexists(path / PREVIOUS):
            scratch.remove()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _change_handlers(old: _Handler, new: _Handler) -> None:
    """A signal that nobody handles ends Python without its exit functions.

    Anyone else's handler is left alone.
    """
    if threading.current_thread() is not threading.main_thread():
        return
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) == old:
            signal.signal(number, new)
