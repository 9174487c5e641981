"""The one home of Numba's flags, of its cache, and of the private parts of it that these need.

Kernels are serial, release the GIL and allocate nothing. The one fast-math flag is `contract`: sums keep their order.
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
    raise InputError("NUMBA_DISABLE_JIT is set, and scale_tsne's kernels exist only as compiled code. Unset it.")

CPU_FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
HAS_AVX2, HAS_AVX512 = (name in CPU_FEATURES.split(",") for name in ("+avx2", "+avx512f"))

COMPILING = "compiling, which later runs skip"

_FLAGS = {"fastmath": {"contract"}, "error_model": "numpy", "nogil": True, "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., object]) -> Dispatcher:
    """Compile a function that Python calls, and cache it if there is anywhere to write."""
    compiled = numba.njit(**_FLAGS)(function)
    if folder := _cache_folder(_source_folders(function)):
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            compiled.enable_caching()
        finally:
            numba.config.CACHE_DIR = usual
        # Numba has no public way to let a failed write pass.
        compiled._cache.save_overload = partial(_save_if_possible, compiled._cache.save_overload, folder)
    return compiled


def _save_if_possible(save: Callable[..., None], folder: Path, *arguments: object) -> None:
    try:
        save(*arguments)
    except OSError as error:
        warn(
            f"Compiled code cannot be kept in {folder} ({error.strerror}), so each run compiles anew. "
            "Make room, or set NUMBA_CACHE_DIR to another folder."
        )


def helper(function: Callable[..., object]) -> Dispatcher:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_FLAGS)(function)


def inlined(function: Callable[..., object]) -> Dispatcher:
    """Compile a small function into its callers, so that lanes stay in registers."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_FLAGS)(function)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view. Arrays from files and workers may be read-only, and Numba would compile for each kind."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def must_compile(compiled: Dispatcher) -> bool:
    """Whether no form of a kernel is loaded or cached, so that its first call will take some seconds."""
    if compiled.signatures:
        return False
    folder = compiled.stats.cache_path
    return folder is None or not any(Path(folder).glob(f"*.{compiled.__name__}-*.nbi"))


def _source_folders(function: Callable[..., object]) -> frozenset[Path]:
    """The function's folder, this one, and those of all the compiled functions that it can reach by imports."""
    compiled = (value.py_func for value in function.__globals__.values() if isinstance(value, Dispatcher))
    imported = (_source_folders(other) for other in compiled if other.__globals__ is not function.__globals__)
    return frozenset({Path(function.__code__.co_filename).parent, Path(__file__).parent}).union(*imported)


@cache
def _cache_folder(sources: frozenset[Path]) -> Path | None:
    # Numba's cache notices neither flags nor edits to helpers in other files, so both go into the path.
    key = hashlib.sha256(repr((numba.__version__, numba.config.BOUNDSCHECK, CPU_FEATURES)).encode())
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
