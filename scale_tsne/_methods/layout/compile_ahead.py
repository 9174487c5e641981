"""Compile the descent in a second process while this one compiles the search. Numba compiles one thing at a time."""

import gc
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from scale_tsne._engine.jit.lanes import WIDTH
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._methods.affinities.matrices import Joint
from scale_tsne._options.maps import MapOptions

from .barnes_hut.steps import Stepper, steps_can_be_cached, steps_must_compile


@contextmanager
def compiling_ahead(options: MapOptions, threads: int) -> Iterator[None]:
    """The block's end waits for the cache to be filled. If that fails, the descent compiles as usual."""
    with ExitStack() as stack:
        if threads > 1 and steps_must_compile() and steps_can_be_cached():
            command = [sys.executable, "-P", "-m", __name__, str(options.n_components), str(options.dof)]
            same_imports = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
            silent = subprocess.DEVNULL
            with suppress(OSError):
                process = subprocess.Popen(command, env=same_imports, stdin=silent, stdout=silent, stderr=silent)
                stack.enter_context(process)
                stack.push(lambda failure, *_: process.kill() if failure else None)
        yield


def _take_a_step(n_axes: int, dof: float) -> None:
    own, none = np.arange(WIDTH, dtype=np.uint32), np.empty(0)
    p = Joint(own, np.array([0, WIDTH]), own, np.array([8, 0, 0], np.uint32), np.array(1.0), none, none, none)
    with Threads(1) as threads:
        Stepper(p, np.eye(WIDTH, n_axes), dof, threads).advance(np.zeros((1, 4)))


if __name__ == "__main__":
    gc.disable()  # collecting the compiler's garbage, now or on exit, would keep the run waiting for a second
    _take_a_step(int(sys.argv[1]), float(sys.argv[2]))
    os._exit(0)
