"""The `cluster` section of a workflow file. Nothing in it changes a map."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from scale_tsne._options.checks import Number, bytes_from

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_CLOCK = r"(?:(\d{1,3})-)?(\d{1,4}):([0-5]\d):([0-5]\d)"  # days-hours:minutes:seconds
_SPAN = r"(\d{1,7}(?:\.\d+)?) ?(s|sec|seconds?|m|min|minutes?|h|hours?|d|days?)"
_SIZE = r"(\d{1,12}(?:\.\d+)?) ?([kKmMgGtT])(i?[bB])?"


def _seconds(value: object) -> int:
    if clock := re.fullmatch(_CLOCK, str(value)):
        parts = zip(clock.groups(default="0"), "dhms", strict=True)
        return sum(int(number) * _SECONDS[unit] for number, unit in parts)
    if span := re.fullmatch(_SPAN, str(value)):
        number, unit = span.groups()
        return round(float(number) * _SECONDS[unit[0]])
    # 12:00 is twelve minutes to SLURM and twelve hours to LSF
    raise ValueError(
        "should be hours:minutes:seconds or a number with its unit, such as 12:00:00, 90m or 2d"
    )


def _bytes(value: object) -> int:
    if re.fullmatch(_SIZE, str(value)):
        return bytes_from(str(value))
    raise ValueError("should be a number with its unit, such as 8GB or 8GiB")


def _one_line(value: object) -> object:
    if isinstance(value, str) and not value.isprintable():
        raise ValueError("should be one line of text")
    return value


def _word(value: object) -> object:
    if not re.fullmatch(r"\w[\w@.,:+/-]*", str(value), re.ASCII):
        raise ValueError("should be a name made of letters, digits and _ @ . , : + / -")
    return value


def as_list(value: object) -> list | tuple:
    return value if isinstance(value, list | tuple) else [value]


def _text_like(pattern: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "pattern": f"^(?:{pattern})$"})


_TIME_SCHEMA = _text_like(f"{_CLOCK}|{_SPAN}")
_AS_LIST = BeforeValidator(as_list, json_schema_input_type=list[str] | str)

Duration = Annotated[int, Field(ge=0), BeforeValidator(_seconds), _TIME_SCHEMA]
Walltime = Annotated[int, Field(gt=0), BeforeValidator(_seconds), _TIME_SCHEMA]
Memory = Annotated[int, Field(gt=0), BeforeValidator(_bytes), _text_like(_SIZE)]
Count = Annotated[int, Field(ge=1, le=10_000), Number]
CountOrZero = Annotated[int, Field(ge=0, le=10_000), Number]
Word = Annotated[str, BeforeValidator(_word, json_schema_input_type=str | int)]
Line = Annotated[str, Field(min_length=1), BeforeValidator(_one_line)]
Lines = Annotated[tuple[Line, ...], _AS_LIST]
Script = Annotated[tuple[str, ...], _AS_LIST]
FilePath = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]


def default_as_typed(text: str) -> Any:
    """A field's default, which is read as if the file held it."""
    return Field(default=text, validate_default=True)


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True
    )


class LocalMachine(Section):
    """The machine where the command is run."""

    type: Literal["local"]
    cores: Count | None = None
    """The most cores to use. By default all that the process may."""
    workers: CountOrZero = 0
    """Worker processes for the PCs and the search. With 0 they run on threads."""


class Certificates(Section):
    """A client's PEM files."""

    ca_file: FilePath
    cert: FilePath
    key: FilePath | None = None
    """Leave it out if the certificate's file holds the key."""


class DaskScheduler(Section):
    """A Dask scheduler that is already running. The descent runs where the command is run."""

    type: Literal["dask"]
    address: Line
    """Such as tls://head-node:8786."""
    tls: Certificates | None = None
    """For a tls:// address. By default those of Dask's own configuration."""
    cores: Count | None = None
    """The most cores for the descent. By default all that the process may use."""
    wait: Walltime = Field(default="10m", validate_default=True)  # type: ignore[assignment]
    """How long to wait while there is no worker."""


class WorkerJobs(Section):
    """The jobs that compute the PCs and search the neighbours. Each runs one worker."""

    jobs: Count = 1
    cores: Count = 8
    """For each job."""
    memory: Memory | None = None
    """For each job. By default from the estimate."""
    walltime: Walltime | None = None
    """By default the driver's."""
    queue: Word | None = None
    """By default the driver's."""


class Batch(Section):
    """A batch scheduler. The sizes are those of the driver's job, which runs the descent."""

    type: Literal["slurm", "pbs", "lsf", "sge"]
    queue: Word | None = None
    """The queue, or SLURM's partition."""
    account: Word | None = None
    """The account or project to charge."""
    cores: Count = 8
    memory: Memory | None = None
    """By default from the estimate."""
    walltime: Walltime = default_as_typed("04:00:00")
    workers: WorkerJobs | None = None
    """Without them the driver's job does everything."""
    wait: Walltime = Field(default="2h", validate_default=True)  # type: ignore[assignment]
    """How long the driver waits while there is no worker."""
    interface: Word | None = None
    """The network interface for Dask, such as ib0."""
    tls: bool = True
    """Encrypt and authenticate Dask's traffic, with a certificate made for the run."""
    setup: Script = ()
    """Shell lines at the start of every job, such as "module load python".
    They are run as they stand."""
    directives: Lines = ()
    """More options for the header of every job, such as "--constraint=avx512".
    They are passed as they stand."""

    @property
    def worker_nodes(self) -> int:
        """The nodes of the driver's own job that each run a worker."""
        return 0


class Slurm(Batch):
    """SLURM. The sizes are those of the driver's job, which runs the descent."""

    type: Literal["slurm"]
    nodes: Count = 1
    """Above 1, one job of this many nodes runs a worker on each, and there are no worker jobs."""
    requeues: CountOrZero = 20
    """How often the job may put itself back in the queue before its walltime."""

    @property
    def worker_nodes(self) -> int:
        return self.nodes if self.nodes > 1 else 0

    @model_validator(mode="after")
    def _one_source_of_workers(self) -> Self:
        if self.worker_nodes and self.workers:
            raise ValueError("has both nodes and workers, and each gives the workers; keep one")
        return self


class PbsOrLsf(Batch):
    """PBS or LSF. The sizes are those of the driver's job, which runs the descent."""

    type: Literal["pbs", "lsf"]


class Sge(Batch):
    """Grid Engine. The sizes are those of the driver's job, which runs the descent."""

    type: Literal["sge"]
    parallel_environment: Word = "smp"
    """The site's parallel environment for several cores on one node; `qconf -spl` lists them."""


Cluster = Annotated[
    LocalMachine | DaskScheduler | Slurm | PbsOrLsf | Sge, Field(discriminator="type")
]
