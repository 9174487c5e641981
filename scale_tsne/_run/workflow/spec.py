"""What a workflow file may hold. The options of readers, counts and maps are the Python API's own models."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    create_model,
    field_validator,
    model_validator,
)

from scale_tsne._options.analysis import FURTHER_STEPS, SHORTHANDS
from scale_tsne._options.checks import Key, Number
from scale_tsne._options.counts import Corrected, CountsOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.projection import ProjectOptions
from scale_tsne._options.reading import ReadOptions
from scale_tsne._run.schedulers.settings import (
    Cluster,
    Duration,
    FilePath,
    LocalMachine,
    Memory,
    Section,
    as_list,
)

FORMAT_VERSION = 1
MAX_MAPS = 100


def _labels(value: object) -> object:
    return [str(label) if isinstance(label, bool) else label for label in as_list(value)]


def _path_or_section(value: object) -> object:
    return value if isinstance(value, dict) else {"path": value}


def _switch_or_section(value: object) -> object:
    return ({} if value else None) if isinstance(value, bool) else value


_Label = str | float | bool
_SHORT: Any = str | float | list[float]
Paths = Annotated[tuple[FilePath, ...], Field(min_length=1)]


class Cells(Section):
    """Embed only the cells that have one of these values in this column of obs."""

    column: Key
    values: Annotated[
        tuple[str, ...], Field(min_length=1), BeforeValidator(_labels, json_schema_input_type=list[_Label] | _Label)
    ]


class Input(ReadOptions):
    """The files to map, and how to read them."""

    model_config = Section.model_config

    path: FilePath | Paths | None = None
    """A file or a folder, a pattern such as "runs/*/", or a list of these."""
    samples: FilePath | None = None  # type: ignore[assignment]
    """A sample sheet: a table with a row for each input, whose columns go to obs."""
    simulated_cells: Annotated[int, Field(ge=100, le=1_000_000)] | None = None
    """In place of a path: simulate this many cells' raw counts, to try a workflow without data."""
    cells: Cells | None = None

    @field_validator("samples")
    @classmethod
    def _from_home(cls, path: Any) -> Any:
        return path  # in place of the readers' own: it is relative to the workflow file

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.simulated_cells is None):
            raise ValueError("needs either a path or simulated_cells")
        return self


class Project(ProjectOptions):
    """Place the input's cells on a finished map, in place of making one."""

    model_config = Section.model_config

    reference: FilePath
    """An h5ad or zarr with a map. It is not changed."""


class Output(Section):
    """Where the maps go."""

    path: FilePath | None = None
    """An .h5ad or .zarr with the input and the results, or a .csv of the maps and the labels. For FCS input also an
    .fcs, or a folder ending in / for a file for each tube."""
    in_place: bool = False
    """In place of a path: add the maps to the input."""
    small: bool = False
    """Write only the maps and their records, and the cells' names, labels and scores."""
    plot: FilePath | None = None
    """A .png, .pdf or .svg with a panel for each map and colour, or an .html page of the first map."""
    color: Key | tuple[Key, ...] | None = None
    """The columns of obs or the genes that colour the plot."""
    report: FilePath | None = None
    """An .html page on the run, the maps' scores and the methods."""

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if (self.path is not None) == self.in_place:
            raise ValueError("needs either a path or in_place: true")
        return self


def _further(model: type[BaseModel], short: str | None) -> tuple[object, object]:
    def section(value: object) -> object:
        return {short: value} if short and not isinstance(value, dict | bool | None) else _switch_or_section(value)

    either = BeforeValidator(section, json_schema_input_type=model | bool | None | (_SHORT if short else None))
    return Annotated[model | None, either], Field(None, description=model.__doc__)


_fields: dict[str, Any] = {name: _further(model, SHORTHANDS.get(name)) for name, model in FURTHER_STEPS.items()}
_FurtherSteps = create_model("FurtherSteps", __base__=Section, **_fields)


class Spec(_FurtherSteps):  # type: ignore[valid-type, misc]
    """A workflow of scale_tsne. Paths are relative to this file."""

    version: Literal[1]
    """The format of this file."""
    input: Annotated[Input, BeforeValidator(_path_or_section, json_schema_input_type=Input | str | list[str])]
    counts: Annotated[
        CountsOptions | None, BeforeValidator(_switch_or_section, json_schema_input_type=CountsOptions | bool | None)
    ] = None
    """The input holds raw counts: make PCs from them first. Either true, or the recipe's options."""
    correct: Corrected = ()
    """Columns of obs whose batches Harmony evens out, in the new PCs or in what is stored."""
    downsample: Annotated[int, Field(ge=1), Number] | None = None
    """Map this many cells of each input, and place the others on that map."""
    tsne: MapOptions = Field(default_factory=MapOptions)
    """The options of the map, or those that all of `maps` have in common."""
    maps: Annotated[dict[Key, MapOptions], Field(min_length=1, max_length=MAX_MAPS)] | None = None
    """Several maps: each one's key in obsm and uns, and the options in which it differs from `tsne`."""
    project: Project | None = None
    """Place the input's cells on a finished map, in place of making one."""
    output: Annotated[Output, BeforeValidator(_path_or_section, json_schema_input_type=Output | str)]
    workdir: FilePath | None = None
    """The folder for the log, the record and the checkpoints. By default this file's name with .run for .yaml."""
    memory: Memory | None = None
    """A budget for the driver, which never changes the map. By default what the machine or the job allows."""
    scratch: FilePath | None = None
    """The folder for what does not fit in memory. By default the output's."""
    checkpoint: bool = True
    """Save the work after the PCs, after P, during the descent and on the scheduler's signal."""
    checkpoint_interval: Duration = Field(default="60s", validate_default=True)  # type: ignore[assignment]
    """The least time between two checkpoints of the descent."""
    cluster: Cluster = Field(default_factory=lambda: LocalMachine(type="local"))
    """Where the workflow runs. By default on this machine."""


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Spec.model_json_schema(), "title": "Workflow"}


if __name__ == "__main__":  # python -m scale_tsne._workflow.spec > workflows/schema.json
    import json

    print(json.dumps(json_schema(), indent=2))
