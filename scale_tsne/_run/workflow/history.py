"""A workflow's record.json: what happened in each attempt, and whether anything is left to do."""

import hashlib
import json
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import locket

from scale_tsne._engine.storage.paths import Location
from scale_tsne._engine.storage.replacing import replacing
from scale_tsne._engine.storage.urls import Url
from scale_tsne._errors import InputError
from scale_tsne._io.readers import files_of
from scale_tsne._io.readers.repeats import sparing_repeats
from scale_tsne._io.snapshot import stamps, versions
from scale_tsne._run import exits
from scale_tsne._run.schedulers.scripts import JOB_ID_VARIABLES
from scale_tsne._steps.optional import optional_steps
from scale_tsne._version import __version__

from .spec import Spec
from .workflow import WORKDIR_NAMES, Workflow

FORMAT_VERSION = 1
_STATUS = {exits.DONE: "finished", exits.BAD_INPUT: "refused", exits.FAILURE: "failed"}


class History:
    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.path = workflow.workdir / "record.json"
        self.values: dict[str, Any] = {}
        try:
            self.values = json.loads(self.path.read_bytes())
            is_newer = self.values["format_version"] > FORMAT_VERSION
        except (FileNotFoundError, NotADirectoryError):
            return
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.path} is damaged or is not ours ({error}). Set another workdir."
            ) from None
        if is_newer:
            raise InputError(
                f"{self.path} was written by a newer scale_tsne. Upgrade, or set another workdir."
            )

    @property
    def once_finished(self) -> bool:
        return self.values.get("status") == "finished"

    def what_is_left(self) -> str | None:
        """Why the workflow has to run, or None if it is finished."""
        if not self.once_finished:
            return (
                "An earlier attempt did not finish."
                if self.values
                else "This is the first attempt."
            )
        now, then = _fingerprint(self.workflow), self.values["fingerprint"]
        if changed := [part for part in now | then if now.get(part) != then.get(part)]:
            return f"Changed since the finished run: {', '.join(changed)}."
        files = self.workflow.files
        expected = files.targets
        if files.is_folder:
            written = self.values["result"].get("files", ())
            expected += [files.target / Path(tube).name for tube in written]
        if missing := [str(path) for path in expected if not path.exists()]:
            return f"Missing since the finished run: {', '.join(missing)}."
        return None

    def begin(self) -> None:
        job_ids = filter(None, map(os.environ.get, JOB_ID_VARIABLES.values()))
        attempt = {"started": _now(), "host": socket.gethostname(), "job_id": next(job_ids, None)}
        self.values = {
            "format_version": FORMAT_VERSION,
            "package_version": __version__,
            "workflow": str(self.workflow.file),
            "status": "running",
            # It is taken now, so that a change during the run counts as one.
            "fingerprint": _fingerprint(self.workflow),
            "attempts": [*self.values.get("attempts", []), attempt],
        }
        self._save()

    def end(
        self, status: int, message: str, result: dict[str, Any] | None = None, **details: Any
    ) -> None:
        if status == exits.DONE and self.workflow.spec.output.in_place:
            self.values["fingerprint"] = _fingerprint(self.workflow)
        self.values["attempts"][-1].update(
            ended=_now(), exit_status=status, message=message, **details
        )
        self.values.update(status=_STATUS.get(status, "stopped"), result=result)
        self._save()

    def _save(self) -> None:
        with replacing(self.path) as staged:
            staged.write_text(json.dumps(self.values, indent=2) + "\n", encoding="utf-8")


def finished_line(workflow: Workflow) -> str:
    return (
        f"{workflow.file} is finished; there is nothing to do. To run it anew, delete its output."
    )


@contextmanager
def holding_workdir(workflow: Workflow) -> Iterator[None]:
    """Make the workflow's folder and hold it. The lock ends with the process."""
    try:
        workflow.workdir.mkdir(parents=True, exist_ok=True)
        (workflow.workdir / "lock").touch()
    except OSError as error:
        raise InputError(
            f"Cannot write in {workflow.workdir} ({error.strerror}). Set another workdir."
        ) from None
    with ExitStack() as stack:
        try:
            with suppress(OSError):  # some cluster file systems are mounted without locks
                stack.enter_context(locket.lock_file(str(workflow.workdir / "lock"), timeout=0))
        except locket.LockError:
            raise InputError(
                f"Another run is using {workflow.workdir}. Wait for it or stop it, "
                "or set another workdir."
            ) from None
        yield


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def _fingerprint(workflow: Workflow) -> dict[str, str]:
    """A digest of each thing that decides the outputs."""
    parts = _options_given(workflow.spec) | _files_read(workflow)
    texts = {name: json.dumps(part, sort_keys=True) for name, part in parts.items()}
    return {name: hashlib.sha256(text.encode()).hexdigest()[:32] for name, text in texts.items()}


def _options_given(spec: Spec) -> dict[str, object]:
    """Defaults are left out, since later releases add options."""
    if spec.maps:
        spec = spec.model_copy(update={"maps": dict(zip(spec.maps, spec.all_maps, strict=True))})
    given = spec.model_dump(mode="json", exclude_defaults=True)
    parts = {section: given.get(section) for section in ("input", "counts", "maps", "output")}
    parts["tsne"] = spec.tsne.model_dump(mode="json", exclude_defaults=True)
    for key in ("correct", "correct_strength", "downsample", "project", *optional_steps()):
        if key in given:
            parts[key] = given[key]
    return parts


@sparing_repeats()
def _files_read(workflow: Workflow) -> dict[str, object]:
    files = workflow.files
    ours = [workflow.file, *files.targets, *(workflow.workdir / name for name in WORKDIR_NAMES)]

    def state_of(source: Location) -> object:
        return versions(source) if isinstance(source, Url) else stamps(source, ours)

    def name_of(source: Location) -> str:
        is_url = isinstance(source, Url)
        return str(source) if is_url else os.path.relpath(str(source), workflow.file.parent)

    first, *others = files.sources
    is_simulated = workflow.spec.input.path is None
    parts: dict[str, object] = {"the input file": None if is_simulated else state_of(first)}
    for source in files.inputs:
        if isinstance(source, Path) and source.is_file():
            others += files_of(source)
    if others:
        # Their names count too, since they name the samples.
        names = list(map(name_of, (first, *others)))
        parts["another file that is read"] = [names, *map(state_of, others)]
    return parts
