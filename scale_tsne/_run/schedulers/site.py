"""Where a job runs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from .settings import Cluster

if TYPE_CHECKING:
    from .processes import WorkerProcess


@dataclass(frozen=True)
class Site:
    cluster: Cluster
    file: Path = Path()
    """The workflow file, which a batch job runs, and to which the cluster's paths are relative."""
    workdir: Path = Path()
    """The folder for a batch cluster's scripts, logs and keys."""
    processes: Sequence["WorkerProcess"] = ()
    """For this machine's workers, once `with_processes` has started them."""

    def locate(self, path: str) -> Path:
        # Path.expanduser would raise on "~name".
        return self.file.parent / os.path.expanduser(path)  # noqa: PTH111
