"""dask-jobqueue, imported on use."""

import signal
from types import ModuleType


def jobqueue() -> ModuleType:
    """Importing it turns Ctrl-C into a silent exit with status 0, so the handler is put back."""
    handler = signal.getsignal(signal.SIGINT)
    import dask_jobqueue

    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return dask_jobqueue
