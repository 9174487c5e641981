"""What a workflow file may hold: a job, and where and how it runs."""

from typing import Any, Literal

from pydantic import Field

from scale_tsne._run.job import Job
from scale_tsne._run.schedulers.settings import (
    Cluster,
    Duration,
    FilePath,
    LocalMachine,
    Memory,
    default_as_typed,
)

FORMAT_VERSION = 1


class Spec(Job):
    """A workflow of scale_tsne. Paths are relative to this file."""

    version: Literal[1]
    """The format of this file."""
    workdir: FilePath | None = None
    """The folder for the log, the record and the checkpoints. By default this file's name with
    .run for .yaml."""
    memory: Memory | None = None
    """A budget for the driver, which never changes the map. By default what the machine or the job
    allows."""
    scratch: FilePath | None = None
    """The folder for what does not fit in memory. By default the output's."""
    checkpoint: bool = True
    """Save the work after the PCs, after P, during the descent and on the scheduler's signal."""
    checkpoint_interval: Duration = default_as_typed("60s")
    """The least time between two checkpoints of the descent."""
    cluster: Cluster = Field(default_factory=lambda: LocalMachine(type="local"))
    """Where the workflow runs. By default on this machine."""


def json_schema() -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | Spec.model_json_schema() | {"title": "Workflow"}


if __name__ == "__main__":  # python -m scale_tsne._run.workflow.spec > workflows/schema.json
    import json

    print(json.dumps(json_schema(), indent=2))
