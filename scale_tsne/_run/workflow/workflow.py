"""A workflow file, read and checked: its job, its cluster and its folder."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from scale_tsne._errors import InputError
from scale_tsne._run.files import JobFiles
from scale_tsne._run.job import check_job
from scale_tsne._run.messages import Spelling
from scale_tsne._run.schedulers.site import Site
from scale_tsne._run.typed_paths import typed_path
from scale_tsne._steps.optional import optional_steps

from .faults import first_fault
from .spec import FORMAT_VERSION, Spec
from .spelling import as_key
from .yaml_file import Document, read_yaml

# The rest in the workdir is the user's.
WORKDIR_NAMES = ("record.json", "run.log", "lock", "checkpoints", "jobs")


@dataclass(frozen=True)
class Workflow:
    file: Path
    spec: Spec

    def locate(self, path: str) -> Path:
        """A path of the file, made absolute."""
        return typed_path(path, self.file.parent)

    @property
    def workdir(self) -> Path:
        if self.spec.workdir:
            return self.locate(self.spec.workdir)
        return self.file.parent / f"{self.file.stem}.run"

    @property
    def site(self) -> Site:
        return Site(self.spec.cluster, self.file, self.workdir)

    @property
    def spelling(self) -> Spelling:
        return partial(as_key, job=self.spec)

    @cached_property
    def files(self) -> JobFiles:
        n_cells = self.spec.input.simulated_cells
        simulated = self.workdir / f"simulated-{n_cells}.h5ad" if n_cells else None
        return JobFiles(self.spec, self.file.parent, simulated)


def load_workflow(path: Path) -> Workflow:
    document = read_yaml(path)
    _check_outline(document)
    _tidy(document.values)
    try:
        spec = Spec.model_validate(document.values)
        check_job(spec)
    except ValidationError as failure:
        raise first_fault(document, failure) from None
    except InputError as error:
        raise document.error(error.path, str(error)) from None
    return Workflow(path.absolute(), spec)


def _check_outline(document: Document) -> None:
    values = document.values
    if not isinstance(values, dict):
        raise document.error(
            (), "This is no workflow. It should hold keys, at least version, input and output."
        )
    version = values.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise document.error(
            ("version",), f"Format {version} needs a newer scale_tsne. Upgrade it."
        )
    for key in ("counts", *optional_steps()):
        if key in values and values[key] is None:  # it could mean on, or off
            raise document.error(
                (key,), f"{key} is empty. Write '{key}: true' for its defaults, or remove it."
            )


def _tidy(values: dict[str, Any]) -> None:
    """Spellings that can mean only one thing."""
    if values.get("version") == str(FORMAT_VERSION):
        values["version"] = FORMAT_VERSION
    cluster = values.get("cluster")
    if isinstance(cluster, dict) and isinstance(cluster.get("type"), str):
        cluster["type"] = cluster["type"].lower()
    for section in ("tsne", "maps", "cluster"):  # all of a section's lines may be commented out
        if section in values and values[section] is None:
            del values[section]
    maps = values.get("maps")
    if isinstance(maps, dict):
        maps.update({key: {} for key, options in maps.items() if options is None})
