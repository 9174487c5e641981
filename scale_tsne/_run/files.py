"""The files that a job reads and writes, and what can be refused before any is opened."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from scale_tsne._display.report.page import check_report
from scale_tsne._display.saving import check_picture
from scale_tsne._engine.storage.paths import Location, loupe_files
from scale_tsne._engine.storage.urls import Url
from scale_tsne._errors import InputError
from scale_tsne._io.saving.table import check_table
from scale_tsne._io.saving.targets import check_writable, check_writable_in_new_folder
from scale_tsne._options.analysis import StepOptions
from scale_tsne._options.reading import ReadOptions
from scale_tsne._steps.optional import optional_steps, requested_steps

from .job import Job
from .schedulers.settings import as_list
from .typed_paths import typed_inputs, typed_location, typed_path

_ENDINGS = (".h5ad", ".zarr", ".csv", ".fcs")


class JobFiles:
    """A job's paths, seen from a folder.

    Patterns are matched once, here, so that a file that arrives during the run counts as a change.
    """

    def __init__(self, job: Job, folder: Path = Path(), simulated: Path | None = None) -> None:
        self._folder = folder
        self._has_no_matrices = job.output.small or job.only_compares
        self.output = self._locate(job.output.path)
        self.is_folder = self._is_typed_as_a_folder(job.output.path)
        """The output is a folder, for one FCS file for each input."""
        self.plot = self._locate(job.output.plot)
        self.report = self._locate(job.output.report)

        asked = {name: getattr(job, name) for name in optional_steps()}
        self.step_options = {name: self._located(each) for name, each in asked.items() if each}
        """Those of the optional steps, by the steps' names."""
        steps = requested_steps(self.step_options, job.all_maps)
        self.tables = [table for step in steps for table in step.writes.tables]
        self.of_steps = [path for step in steps for path in step.writes.files]
        self._names = self._locate(str(job.names.path)) if job.names else None

        if simulated is None:
            written = [*self.outputs, *self.for_loupe, *self.of_steps]
            self.inputs = typed_inputs(as_list(job.input.path), written, folder)
        else:
            self.inputs = (simulated,)
        if job.only_compares:
            self.target = self.of_steps[0].parent
        else:
            self.target = self.output or _changed_in_place(self.inputs[0])
        """Where the maps are saved, or else the comparison."""
        self.reference = typed_location(job.project.reference, folder) if job.project else None
        reading = job.input.model_dump(include=set(ReadOptions.model_fields), exclude_unset=True)
        reading["samples"] = self._locate(job.input.samples)
        self.read = ReadOptions.model_validate(reading)

    def _locate(self, text: str | None) -> Path | None:
        return None if text is None else typed_path(text, self._folder)

    def _located(self, options: StepOptions) -> StepOptions:
        paths = {name: value for name, value in options if isinstance(value, Path)}
        return options.replacing(**{name: self._locate(str(path)) for name, path in paths.items()})

    def _is_typed_as_a_folder(self, text: str | None) -> bool:
        if text is None or self._ending in _ENDINGS:  # a shell also ends a zarr store with a slash
            return False
        return text.endswith(("/", os.sep)) or typed_path(text, self._folder).is_dir()

    @property
    def _ending(self) -> str:
        return self.output.suffix.lower() if self.output else ""

    @property
    def is_fcs(self) -> bool:
        return self.is_folder or self._ending == ".fcs"

    @property
    def is_csv(self) -> bool:
        return self._ending == ".csv"

    @property
    def is_whole_anndata(self) -> bool:
        """Whether the results are saved with all the slots of the input."""
        return not (self._has_no_matrices or self.is_csv or self.is_fcs)

    @property
    def outputs(self) -> list[Path]:
        return [path for path in (self.output, self.plot, self.report, *self.tables) if path]

    @property
    def for_loupe(self) -> list[Path]:
        """Those that may be written beside a CSV."""
        return list(loupe_files(self.output)) if self.output and self.is_csv else []

    @property
    def targets(self) -> list[Path]:
        return list(dict.fromkeys([self.target, *self.outputs, *self.of_steps]))

    @property
    def sources(self) -> list[Location]:
        """All that is read."""
        others = (self.read.samples, self.reference, self._names)
        return [*self.inputs, *filter(None, others)]


def _changed_in_place(source: Location) -> Path:
    if isinstance(source, Url):
        raise InputError(
            f"`in_place=True` cannot change {source}, since a URL is only read. "
            "Use `output=OUTPUT`."
        )
    return source


def check_files(job: Job, files: JobFiles) -> None:
    """All that can be refused without opening the input, which for a large table takes minutes."""
    _check_endings(job, files)
    written = [*files.outputs, *files.for_loupe, *files.of_steps]
    for path, count in Counter(path.resolve() for path in written).items():
        if count > 1:
            raise InputError(f"Two outputs both name {path}. Give each its own file.")
    if job.output.in_place and (len(files.inputs) > 1 or files.read.samples):
        raise InputError("`in_place=True` adds a map to one file, as it is. Use `output=OUTPUT`.")
    for path in written:
        check_is_no_input(path, files.sources)
        if path in files.of_steps:
            check_writable_in_new_folder(path)
        elif not (files.is_folder and path == files.output):
            check_writable(path)


def check_is_no_input(path: Path, sources: Sequence[Location]) -> None:
    on_disk = [source for source in sources if isinstance(source, Path)]
    if path.exists() and any(source.exists() and path.samefile(source) for source in on_disk):
        raise InputError(
            f"{path} is an input. Choose another name, or use `in_place=True` for h5ad and zarr."
        )


def _check_endings(job: Job, files: JobFiles) -> None:
    if files.is_fcs and job.output.small:
        raise InputError(
            "FCS output has every channel. Leave `small` out, or save as .h5ad or .csv."
        )
    if files.output and not files.is_folder and files.output.suffix.lower() not in _ENDINGS:
        raise InputError(
            f"Cannot write {files.output}: its name should end in .h5ad, .zarr, .csv or .fcs, "
            "or in / for an FCS file for each sample."
        )
    if files.report:
        check_report(files.report)
    if files.plot:
        check_picture(files.plot)
    for table in files.tables:
        check_table(table)
