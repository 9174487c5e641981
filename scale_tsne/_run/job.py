"""The one model of a job. Flags and workflow files both fill it in. Importing this is quick."""

from inspect import cleandoc
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)

from scale_tsne._errors import InputError
from scale_tsne._options.analysis import StepOptions
from scale_tsne._options.cells import CellChoice
from scale_tsne._options.checks import Key, Number, reason
from scale_tsne._options.counts import AS_THE_STUDY, Columns, Corrected, CountsOptions, Strength
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.projection import ProjectOptions
from scale_tsne._options.reading import ReadOptions
from scale_tsne._steps.optional import optional_steps

from .schedulers.settings import FilePath, Section

MAX_MAPS = 100
CORRECTION_OPTIONS = ("correct", "correct_strength")  # a job has them, and so has its `counts`


def _path_or_section(value: object) -> object:
    return value if isinstance(value, dict) else {"path": value}


def _switch_or_section(value: object) -> object:
    if isinstance(value, bool):
        return {} if value else None
    return value


class InputSection(ReadOptions):
    """The files to map, and how to read them."""

    model_config = Section.model_config

    path: FilePath | Annotated[tuple[FilePath, ...], Field(min_length=1)] | None = None
    """A file or a folder, a pattern such as "runs/*/", the s3:// or https:// URL of a zarr store,
    or a list of these."""
    samples: FilePath | None = None  # type: ignore[assignment]
    """A sample sheet: a table with a row for each input, whose columns go to obs."""
    simulated_cells: Annotated[int, Field(ge=100, le=1_000_000)] | None = None
    """In place of a path: simulate this many cells' raw counts, to try a workflow without data."""
    cells: CellChoice | None = None

    @field_validator("samples")
    @classmethod
    def _from_home(cls, path: Any) -> Any:
        return path  # in place of the readers' own: it is located with the job's other paths

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.simulated_cells is None):
            raise ValueError("needs either a path or simulated_cells")
        return self


class ProjectSection(ProjectOptions):
    """Place the input's cells on a finished map, in place of making one."""

    model_config = Section.model_config

    reference: FilePath
    """An h5ad or zarr with a map. It is not changed."""


class OutputSection(Section):
    """Where the results go."""

    path: FilePath | None = None
    """An .h5ad or .zarr with the input and the results, or a .csv of the maps and the labels. Also
    an .fcs, or a folder ending in / for an FCS file for each sample."""
    in_place: bool = False
    """Add the results to the input, an h5ad or zarr."""
    small: bool = False
    """Save only the maps and their records, and the cells' names, labels and scores."""
    obs: Columns = ()
    """More columns of obs for a .csv, an .fcs or a small output, such as sample or condition."""
    plot: FilePath | None = None
    """Draw the maps as .png, .pdf or .svg, or the first as an .html page."""
    color: Key | tuple[Key, ...] | None = None
    """Colour the plot by columns of obs or genes."""
    report: FilePath | None = None
    """Write an .html page on the run, the maps' scores and the methods."""


def _section_of(options: type[StepOptions]) -> tuple[object, object]:
    """A step's key takes its options, true or false, or the value of its shorthand."""

    def as_section(value: object) -> object:
        if options.shorthand and not isinstance(value, dict | bool | None):
            return {options.shorthand: value}
        return _switch_or_section(value)

    accepted: Any = options | bool | None
    if options.shorthand:
        accepted |= str | float | list[float]
    validator = BeforeValidator(as_section, json_schema_input_type=accepted)
    return Annotated[options | None, validator], Field(
        None, description=cleandoc(options.__doc__ or "")
    )


_sections: dict[str, Any] = {name: _section_of(each) for name, each in optional_steps().items()}
_OptionalSteps = create_model("OptionalSteps", __base__=Section, **_sections)


class Job(_OptionalSteps):  # type: ignore[valid-type, misc]
    """Its paths are text, as they were typed. `JobFiles` locates them."""

    input: Annotated[
        InputSection,
        BeforeValidator(_path_or_section, json_schema_input_type=InputSection | str | list[str]),
    ]
    counts: Annotated[
        CountsOptions | None,
        BeforeValidator(_switch_or_section, json_schema_input_type=CountsOptions | bool | None),
    ] = None
    """Normalise raw counts, take logs, pick genes, and embed their PCs."""
    correct: Corrected = AS_THE_STUDY
    """Columns of obs with the batches for Harmony, in the new PCs or in what is stored. A part
    of a corrected study is corrected as it was."""
    correct_strength: Strength | None = None
    """By default 1. More joins batches that differ more; less keeps more of their own types."""
    downsample: Annotated[int, Field(ge=1), Number] | None = None
    """Map this many cells of each input, and place the others on that map."""
    tsne: MapOptions = Field(default_factory=MapOptions)
    """The options of the map, or those that all of `maps` have in common."""
    maps: Annotated[dict[Key, MapOptions], Field(min_length=1, max_length=MAX_MAPS)] | None = None
    """Several maps: each one's key in obsm and uns, and the options in which it differs from
    `tsne`."""
    project: ProjectSection | None = None
    """Place the input's cells on a finished map, in place of making one."""
    output: Annotated[
        OutputSection, BeforeValidator(_path_or_section, json_schema_input_type=OutputSection | str)
    ] = OutputSection()
    """Where the results go. A job that only compares conditions needs none."""

    @property
    def only_compares(self) -> bool:
        """Then it makes no map, and saves no study."""
        others = self.model_fields_set & Job.model_fields.keys() - {"input", "compare", "output"}
        is_saved = self.output != OutputSection()
        return self.compare is not None and not is_saved and not others

    @property
    def recipe(self) -> CountsOptions | None:
        """How raw counts become PCs. None embeds what is stored."""
        of_correction = self.model_dump(include=set(CORRECTION_OPTIONS), exclude_defaults=True)
        return self.counts.replacing(**of_correction) if self.counts else None

    @property
    def layer(self) -> str | None:
        """The layer of features that it names, if any."""
        section = self.counts or self.project or (self.compare if self.only_compares else None)
        return section.layer if section else None

    @property
    def drops_cells(self) -> bool:
        return self.drops_doublets or (self.counts is not None and self.counts.drops_cells)

    @property
    def drops_doublets(self) -> bool:
        return self.doublets is not None and self.doublets.drop

    @property
    def saves_only_kept_cells(self) -> bool:
        """If not, the cells that were left out stay in the output, with NaN in what is new."""
        return self.drops_cells or not (self.output.in_place or self.input.cells)

    @property
    def all_maps(self) -> list[MapOptions]:
        """Those that it makes, or places the cells on."""
        if self.only_compares:
            return []
        if self.project:
            return [self.project.target]
        return [self._whole_map(key) for key in self.maps] if self.maps else [self.tsne]

    @property
    def asks_for_a_map(self) -> bool:
        """If not, a stored map may do."""
        changes_the_cells = self.counts or self.correct or self.input.cells or self.downsample
        return bool(changes_the_cells or self.maps or self.tsne.model_fields_set)

    def _whole_map(self, key: str) -> MapOptions:
        """The options of `tsne`, with one map's own on top."""
        assert self.maps
        given: dict[str, Any] = {}
        for path, options in ((("tsne",), self.tsne), (("maps", key), self.maps[key])):
            if options.key_added is not None:
                message = "Under maps, a map's name is its key. Remove key_added."
                raise InputError(message, (*path, "key_added"))
            given |= options.model_dump(exclude_unset=True)
        try:
            return MapOptions.model_validate(given | {"key_added": key})
        except ValidationError as failure:
            message = f"The map {key!r}: {reason(failure.errors()[0])}."
            raise InputError(message, ("maps", key)) from None


def check_job(job: Job) -> None:
    """Refuse sections that do not go together. It looks at no file."""
    output = job.output
    if output.in_place == (output.path is not None) and not job.only_compares:
        raise InputError(
            "Say where the map goes: either `output=OUTPUT` (.h5ad, .zarr or .csv) or "
            "`in_place=True`.",
            ("output",),
        )
    if output.in_place and output.small:
        raise InputError(
            "`small=True` would replace the input by the map alone. Use `output=OUTPUT` instead.",
            ("output", "small"),
        )
    if output.color and not (output.plot or output.report):
        raise InputError(
            "`color` colours a picture. Add `plot='map.png'`, or leave it out.", ("output", "color")
        )
    if job.counts and job.input.cofactor:
        raise InputError(
            "`cofactor` and `counts` are two ways to transform the values. Pass only one.",
            ("input", "cofactor"),
        )
    if job.counts and job.input.values not in (None, "counts"):
        raise InputError(
            f"`counts` takes raw counts, and not `values={job.input.values!r}`. Pass only one.",
            ("input", "values"),
        )
    if job.counts:
        for name in CORRECTION_OPTIONS:
            if not {getattr(job, name), getattr(job.counts, name)} & {AS_THE_STUDY, None}:
                raise InputError(f"{name} is also given under counts. Remove one.", (name,))
    if job.drops_doublets and not job.counts:
        raise InputError(
            "`drop` leaves the doublets out of new PCs, so it needs `counts`. "
            "Add that, or only mark them.",
            ("doublets", "drop"),
        )
    if job.project:
        _check_projection(job)
    keys = [key for each in job.all_maps for key in {each.obsm_key, each.uns_key}]
    for key in keys:
        if keys.count(key) > 1:
            raise InputError(
                f"{keys.count(key)} maps would be saved as {key!r}. Give each its own key.",
                ("maps",),
            )


def _check_projection(job: Job) -> None:
    given = {
        "counts": job.counts,
        "correct": job.correct,
        "correct_strength": job.correct_strength,
        "downsample": job.downsample,
        "tsne": job.tsne.model_fields_set,
        "maps": job.maps,
    }
    for key, value in given.items():
        if value:
            raise InputError(
                f"{key} is for making a map, and project uses the reference's. Remove one.", (key,)
            )
