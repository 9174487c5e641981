"""Where a job runs."""

import os
from dataclasses import dataclass
from pathlib import Path

from .settings import Cluster


@dataclass(frozen=True)
class Site:
    cluster: Cluster
    file: Path = Path()
    """The workflow file, which a batch job runs, and to which the cluster's paths are relative."""
    workdir: Path = Path()
    """The folder for a batch cluster's scripts, logs and keys."""

    def locate(self, path: str) -> Path:
        # Path.expanduser would raise on "~name".
        return self.file.parent / os.path.expanduser(path)  # noqa: PTH111
