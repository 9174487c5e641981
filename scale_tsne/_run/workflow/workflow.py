"""A workflow file, read and checked: its job, its cluster and its folder."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from scale_tsne._options.analysis import FURTHER_STEPS
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.reading import ReadOptions
from scale_tsne._run.job import Job, Outputs, Projection
from scale_tsne._run.messages import Spelling
from scale_tsne._run.schedulers.settings import as_list
from scale_tsne._run.schedulers.site import Site
from scale_tsne._run.typed_paths import names_a_folder, typed_inputs, typed_path

from .faults import first_fault, reason_in_yaml
from .spec import FORMAT_VERSION, Spec
from .spelling import as_key
from .yaml_file import Document, read_yaml

WORKDIR_NAMES = ("record.json", "run.log", "lock", "checkpoints", "jobs")  # the rest in it is the user's


@dataclass(frozen=True)
class Workflow:
    file: Path
    spec: Spec

    def locate(self, path: str) -> Path:
        """A path of the file, made absolute."""
        return typed_path(path, self.file.parent)

    @property
    def workdir(self) -> Path:
        return self.locate(self.spec.workdir) if self.spec.workdir else self.file.parent / f"{self.file.stem}.run"

    @property
    def site(self) -> Site:
        return Site(self.spec.cluster, self.file, self.workdir)

    @property
    def spelling(self) -> Spelling:
        return partial(as_key, projects=bool(self.spec.project))

    @cached_property
    def job(self) -> Job:
        """Patterns are matched once, so that a file that arrives during an attempt counts as a change."""
        spec, source = self.spec, self.spec.input
        simulated = (self.workdir / f"simulated-{source.simulated_cells}.h5ad",)
        read = source.model_dump(include=set(ReadOptions.model_fields), exclude_unset=True)
        counts = spec.counts and spec.counts.model_copy(update={} if spec.correct == () else {"correct": spec.correct})
        further = {name: options for name in FURTHER_STEPS if (options := getattr(spec, name)) is not None}
        if spec.markers and spec.markers.path:
            further["markers"] = spec.markers.model_copy(update={"path": self.locate(str(spec.markers.path))})
        outputs = self._outputs().with_table_of(further)
        return Job(
            typed_inputs(as_list(source.path), outputs, self.file.parent) if source.path else simulated,
            outputs,
            read=ReadOptions.model_validate(read | {"samples": source.samples and self.locate(source.samples)}),
            cells=(source.cells.column, source.cells.values) if source.cells else None,
            counts=counts,
            correct=() if counts else spec.correct,
            downsample=spec.downsample,
            maps=tuple(spec.maps.values()) if spec.maps else (spec.tsne,),
            projection=Projection(self.locate(spec.project.reference), spec.project) if spec.project else None,
            further=further,
        )

    def _outputs(self) -> Outputs:
        output = self.spec.output
        return Outputs(
            path=self.locate(output.path) if output.path else None,
            is_folder=names_a_folder(output.path, self.file.parent),
            in_place=output.in_place,
            small=output.small,
            plot=self.locate(output.plot) if output.plot else None,
            report=self.locate(output.report) if output.report else None,
            colors=tuple(as_list(output.color or ())),
        )


def load_workflow(path: Path) -> Workflow:
    document = read_yaml(path)
    _check_outline(document)
    _tidy(document.values)
    try:
        spec = Spec.model_validate(document.values)
    except ValidationError as failure:
        raise first_fault(document, failure) from None
    _check_sections(document, spec)
    if spec.maps:
        spec = spec.model_copy(update={"maps": {key: _whole_map(document, spec, key) for key in spec.maps}})
    return Workflow(path.absolute(), spec)


def _check_outline(document: Document) -> None:
    values = document.values
    if not isinstance(values, dict):
        raise document.error((), "This is no workflow. It should hold keys, at least version, input and output.")
    version = values.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise document.error(("version",), f"Format {version} needs a newer scale_tsne. Upgrade it.")
    for key in (key for key in ("counts", *FURTHER_STEPS) if values.get(key, False) is None):  # on or off?
        raise document.error((key,), f"{key} is empty. Write '{key}: true' for its defaults, or remove it.")


def _check_sections(document: Document, spec: Spec) -> None:
    if spec.counts and () not in (spec.correct, spec.counts.correct):
        raise document.error(("correct",), "correct is also given under counts. Remove one.")
    for key in ("counts", "correct", "downsample", "tsne", "maps") if spec.project else ():
        if document.values.get(key):
            raise document.error((key,), f"{key} is for making a map, and project uses the reference's. Remove one.")


def _tidy(values: dict[str, Any]) -> None:
    """Spellings that can mean only one thing."""
    if values.get("version") == str(FORMAT_VERSION):
        values["version"] = FORMAT_VERSION
    if isinstance(cluster := values.get("cluster"), dict) and isinstance(cluster.get("type"), str):
        cluster["type"] = cluster["type"].lower()
    for section in ("tsne", "maps", "cluster"):  # all of a section's lines may be commented out
        if section in values and values[section] is None:
            del values[section]
    if isinstance(maps := values.get("maps"), dict):
        maps.update({key: {} for key, options in maps.items() if options is None})


def _whole_map(document: Document, spec: Spec, key: str) -> MapOptions:
    """The options of `tsne`, with one map's own on top."""
    assert spec.maps
    for place, options in ((("tsne",), spec.tsne), (("maps", key), spec.maps[key])):
        if options.key_added is not None:
            raise document.error((*place, "key_added"), "Under maps, a map's name is its key. Remove key_added.")
    given = spec.tsne.model_dump(exclude_unset=True) | spec.maps[key].model_dump(exclude_unset=True)
    try:
        return MapOptions(**given, key_added=key)
    except ValidationError as failure:
        raise document.error(("maps", key), f"The map {key!r}: {reason_in_yaml(failure.errors()[0])}.") from None
