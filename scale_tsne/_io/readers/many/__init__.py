"""Many files as one AnnData, with a sample sheet."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.paths import Location
from scale_tsne._io.readers.formats import Input, read_input
from scale_tsne._options.reading import ReadOptions

from .patterns import find_inputs

__all__ = ["find_inputs", "read_inputs"]


def read_inputs(
    paths: Sequence[Location],
    options: ReadOptions,
    obs_columns: list[str] | None = None,
    *,
    scratch: Path | None = None,
    run: Run | None = None,
) -> Input:
    """The cells of one file or of many. The counts of a Cell Ranger .h5 file stay in it.

    Many are read on the run's threads, and put into a folder inside `scratch`, as one large .mtx
    or loom file is. Soon after `run.stop` is set, this raises Stopped, and that folder is gone.
    """
    run = run or Run()
    if len(paths) == 1 and options.samples is None:
        from scale_tsne._io.readers.spilling import call_spilling

        read = partial(read_input, paths[0], options, obs_columns, on_disk=True)
        return call_spilling(run, scratch, read)
    from .in_parallel import read_study

    return read_study(paths, options, scratch, run, on_disk=True)
