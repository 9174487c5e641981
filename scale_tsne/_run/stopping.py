"""What a stopped job says: why it stopped, and what was kept."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, Stopped
from scale_tsne._io.saving.rescue import SaveError


@contextmanager
def explaining_stops(run: Run, signals: list[int]) -> Iterator[None]:
    """A scheduler signals the whole job, so after a signal a failure may only be that of its dying workers."""
    try:
        yield
    except (InputError, SaveError):
        raise
    except (Exception, KeyboardInterrupt) as error:
        if run.stop.is_set():
            cause = signal.Signals(signals[0]).name if signals else "request"
            raise Stopped(f"Stopped by {cause}. {_what_was_kept(run)}") from error
        if isinstance(error, KeyboardInterrupt) and not error.args and run.checkpoint.folder:
            raise KeyboardInterrupt(_what_was_kept(run)) from None
        raise


def _what_was_kept(run: Run) -> str:
    if run.checkpoint.used and (kept := run.checkpoint.kept):
        return f"Run it again to continue. The checkpoint holds {kept}."
    return f"{'Nothing was saved yet' if run.checkpoint.folder else 'Checkpoints are off'}, so it would start anew."
