"""Compile the descent in a second process while this one compiles the steps before it.

Within a process, Numba compiles one thing at a time.
"""

import gc
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from scale_tsne._engine.jit.lanes import WIDTH
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._methods.affinities.matrices import Joint
from scale_tsne._options.maps import MapOptions

from .barnes_hut.steps import Stepper, steps_can_be_cached, steps_must_compile

_compilers: list[subprocess.Popen[bytes]] = []  # those that enclosing blocks have started


@contextmanager
def compiling_ahead(options: MapOptions, threads: int) -> Iterator[None]:
    """The block's end waits until the cache is filled. If that fails, the descent compiles.

    A whole job starts the process, and the block of its maps then only waits for it.
    """
    worthwhile = not _compilers and threads > 1 and steps_must_compile() and steps_can_be_cached()
    process = _start_compiling(options) if worthwhile else None
    if process is None:
        yield
        for started in tuple(_compilers):
            started.wait()
        return
    with process:
        _compilers.append(process)
        try:
            yield
        except BaseException:
            process.kill()
            raise
        finally:
            _compilers.remove(process)


def _start_compiling(options: MapOptions) -> subprocess.Popen[bytes] | None:
    """Run this module as a program; None if no process can be started."""
    command = [sys.executable, "-P", "-m", __name__, str(options.n_components), str(options.dof)]
    same_imports = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    null = subprocess.DEVNULL
    try:
        return subprocess.Popen(command, env=same_imports, stdin=null, stdout=null, stderr=null)
    except OSError:
        return None


def _take_a_step(n_axes: int, dof: float) -> None:
    """On the smallest P, in which each point's one entry is itself."""
    own = np.arange(WIDTH, dtype=np.uint32)
    p = Joint(
        order=own,
        starts=np.array([0, WIDTH]),
        entries=own,
        coding=np.array([8, 0, 0], np.uint32),
        total=np.array(1.0),
        pairs=np.empty(0),
        pair_p=np.empty(0),
        pair_share=np.empty(0),
    )
    with Threads(1) as threads:
        Stepper(p, np.eye(WIDTH, n_axes), dof, threads).advance(np.zeros((1, 4)))


if __name__ == "__main__":
    # Collecting the compiler's garbage, now or on exit, would keep the run waiting for a second.
    gc.disable()
    _take_a_step(int(sys.argv[1]), float(sys.argv[2]))
    os._exit(0)
