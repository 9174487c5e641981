"""The one home of Numba's flags, of its cache, and of the private parts of it that these need.

Kernels are serial, release the GIL and allocate nothing. The one fast-math flag is `contract`: sums
keep their order.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numba
import numpy as np
from numba.core.codegen import get_host_cpu_features
from numba.core.dispatcher import Dispatcher

from scale_tsne._errors import InputError, warn

if numba.config.DISABLE_JIT:
    raise InputError(
        "NUMBA_DISABLE_JIT is set, and scale_tsne's kernels exist only as compiled code. Unset it."
    )

CPU_FEATURES = numba.config.CPU_FEATURES
if CPU_FEATURES is None:
    CPU_FEATURES = get_host_cpu_features()
HAS_AVX2 = "+avx2" in CPU_FEATURES.split(",")
HAS_AVX512 = "+avx512f" in CPU_FEATURES.split(",")

COMPILING = "compiling, which later runs skip"

_FLAGS = {
    "fastmath": {"contract"},
    "error_model": "numpy",
    "nogil": True,
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., object]) -> Dispatcher:
    """Compile a function that Python calls, and cache it if there is anywhere to write."""
    compiled = numba.njit(**_FLAGS)(function)
    if folder := _cache_folder(_source_folders(function)):
        _cache_in(folder, compiled)
    return compiled


def _cache_in(folder: Path, compiled: Dispatcher) -> None:
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        compiled.enable_caching()
    finally:
        numba.config.CACHE_DIR = usual
    # Numba has no public way to let a failed write pass.
    save = compiled._cache.save_overload
    compiled._cache.save_overload = partial(_save_if_possible, save, folder)


def _save_if_possible(save: Callable[..., None], folder: Path, *arguments: object) -> None:
    try:
        save(*arguments)
    except OSError as error:
        warn(
            f"Compiled code cannot be kept in {folder} ({error.strerror}), "
            "so each run compiles anew. Make room, or set NUMBA_CACHE_DIR to another folder."
        )


def helper(function: Callable[..., object]) -> Dispatcher:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_FLAGS)(function)


def inlined(function: Callable[..., object]) -> Dispatcher:
    """Compile a small function into its callers, so that lanes stay in registers."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_FLAGS)(function)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view.

    Arrays from files and workers may be read-only, and Numba would compile for each kind.
    """
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def must_compile(compiled: Dispatcher) -> bool:
    """Whether no form of a kernel is loaded or cached, so that its first call takes seconds."""
    if compiled.signatures:
        return False
    folder = compiled.stats.cache_path
    return folder is None or not any(Path(folder).glob(f"*.{compiled.__name__}-*.nbi"))


def _source_folders(function: Callable[..., object]) -> frozenset[Path]:
    """The function's folder, this one, and those of the compiled functions that imports lead to."""
    folders = {Path(function.__code__.co_filename).parent, Path(__file__).parent}
    module = function.__globals__
    for value in module.values():
        if isinstance(value, Dispatcher) and value.py_func.__globals__ is not module:
            folders |= _source_folders(value.py_func)
    return frozenset(folders)


@cache
def _cache_folder(sources: frozenset[Path]) -> Path | None:
    """None if it cannot be written to.

    Numba's cache notices neither flags nor edits to helpers in other files, so both go into the
    path.
    """
    settings = numba.__version__, numba.config.BOUNDSCHECK, numba.config.OPT, CPU_FEATURES
    key = hashlib.sha256(repr(settings).encode())
    for source in sorted({path for folder in sources for path in folder.rglob("*.py")}):
        key.update(source.read_bytes())
    root = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    try:
        folder = Path(root).expanduser() / "scale_tsne" / key.hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        return None
    return folder
