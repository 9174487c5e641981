"""A flag for each option of a job, so that names, defaults and help are written only once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter, cleandoc
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from scale_tsne._engine.storage.urls import without_secrets
from scale_tsne._errors import InputError, OptionPath
from scale_tsne._options.analysis import CompareOptions
from scale_tsne._options.cells import CellChoice
from scale_tsne._options.checks import reason, split_list, telling_error
from scale_tsne._run.job import CORRECTION_OPTIONS, Job, check_job
from scale_tsne._run.messages import SECTIONS
from scale_tsne._run.typed_paths import typed_location, typed_path
from scale_tsne._steps.optional import optional_steps

from .choices import typed_choice

Typed = str | list[str] | bool | None

_PANELS = {
    "output": "Output",
    "tsne": "The map",
    "downsample": "The map",
    "counts": "Raw counts and batches",
    "correct": "Raw counts and batches",
    "correct_strength": "Raw counts and batches",
    "project": "The projection",
    "input": "Reading",
    "compare": "Conditions",
}
_PANEL_OF_STEPS = "Clusters, markers and scores"

_WITHOUT_A_FLAG = {
    ("input", "path"),  # the command's arguments
    ("input", "cells"),  # the command gives it a form of its own
    ("input", "simulated_cells"),
    *(("counts", name) for name in CORRECTION_OPTIONS),  # the job has them too
}
_REFERENCE = ("project", "reference")
_PATHS_AS_TEXT = {
    ("output", "path"),
    ("output", "plot"),
    ("output", "report"),
    ("input", "samples"),
    _REFERENCE,
}
_COLORS = ("output", "color")  # a name may hold commas, which only the input can tell
_MOST_CHOICES_SHOWN = 2  # beside the flag; more go in its help


@dataclass(frozen=True)
class Flag:
    """It takes text and defaults to None: converting and checking is the job's model's work."""

    path: OptionPath
    name: str
    """As in Python: `n_pcs` is typed as --n-pcs."""
    field: FieldInfo | None = None
    """None for a switch that asks for a whole section."""
    help: str | None = None
    """In place of the field's own."""

    def __str__(self) -> str:
        return _dashed(self.name)

    @property
    def kinds(self) -> list[Any]:
        return [bool] if self.field is None else list(_kinds(self.field.annotation))

    @property
    def choices(self) -> list[Any]:
        return [kind for kind in self.kinds if type(kind) in (str, int)]

    @property
    def declining(self) -> str | None:
        """The name of a second flag, for an option that also takes False."""
        return f"no_{self.name}" if any(kind is False for kind in self.kinds) else None

    def parameters(self) -> Iterator[Parameter]:
        """For the signature from which typer makes the command."""
        panel = _PANELS.get(self.path[0], _PANEL_OF_STEPS)
        spellings = [str(self)]
        is_repeated = tuple in self.kinds or CellChoice in self.kinds
        kind: Any = list[str] if is_repeated else str
        if bool in self.kinds:
            kind = bool
            if self.field is not None and self.path[0] != "output":  # a study or a file may say yes
                spellings = [f"{self}/{_dashed(f'no_{self.name}')}"]
        if self.name == "output":
            spellings.insert(0, "-o")
        is_of_a_step = self.path[0] in optional_steps()  # which need not be asked for
        is_required = self.field is not None and self.field.is_required() and not is_of_a_step
        declared = option(panel, self._help(), *spellings, metavar=self._metavar())
        yield _parameter(self.name, kind, declared, is_required)
        if self.declining:
            declared = option(panel, f"Decline the default of {self}.", _dashed(self.declining))
            yield _parameter(self.declining, bool, declared)

    def _help(self) -> str:
        if self.help or self.field is None:
            return " ".join(cleandoc(self.help or "").split())
        text = " ".join((self.field.description or "").split())
        if len(self.choices) > _MOST_CHOICES_SHOWN:
            text += f" One of {', '.join(self.choices)}."
        default = self.field.default
        if self.field.is_required() or default in (None, ()) or default is False:
            return text
        shown = f"{default:g}" if isinstance(default, float) else default
        return f"{text} Default: {shown}."

    def _metavar(self) -> str | None:
        if self.path in _PATHS_AS_TEXT:
            return "PATH"
        if CellChoice in self.kinds:
            return "KEY=VALUE"
        words = {int: "N", float: "NUMBER", str: "NAME", Path: "PATH"}
        names = [word for kind, word in words.items() if kind in self.kinds]
        names += map(str, self.choices)
        if len(self.choices) > _MOST_CHOICES_SHOWN:
            names = ["NAME"]
        if not names:
            return None
        return "|".join(names) + (",..." if tuple in self.kinds else "")

    def value(self, typed: Typed) -> object:
        """What the job's model is given."""
        if self.field is None or isinstance(typed, bool) or self.path == _COLORS:
            return typed
        if isinstance(typed, list) and CellChoice in self.kinds:
            return typed_choice(str(self), typed)
        if isinstance(typed, list):
            items = split_list(typed)
            takes_one_alone = get_origin(self.field.annotation) is not tuple
            return items[0] if len(items) == 1 and takes_one_alone else tuple(items)
        text = str(typed)
        if Path in self.kinds:
            return typed_path(text)
        if self.path in _PATHS_AS_TEXT:
            locate = typed_location if self.path == _REFERENCE else typed_path
            locate(text)  # its refusals say more than the model's
            return text
        can_be_none = type(None) in self.kinds and float in self.kinds  # else "none" may be a name
        if can_be_none and text.lower() == "none":
            return None
        return next((choice for choice in self.choices if str(choice) == text), text)


def option(panel: str | None, help: str, *spellings: str, **more: Any) -> Any:
    return typer.Option(*spellings, help=help, rich_help_panel=panel, show_default=False, **more)


def flags_of_embed() -> list[Flag]:
    counts = Flag(("counts",), "counts", help=Job.model_fields["counts"].description)
    of_the_job = (*CORRECTION_OPTIONS, "downsample")
    return [
        *_flags_of("output"),
        counts,
        *_flags_of("counts"),
        *(Flag((name,), name, Job.model_fields[name]) for name in of_the_job),
        *_flags_of("tsne"),
        *_flags_of("input"),
        *_flags_of_steps(),
    ]


def flags_of_project() -> list[Flag]:
    return [*_flags_of("output"), *_flags_of("project"), *_flags_of("input"), *_flags_of_steps()]


def flags_of_compare() -> list[Flag]:
    folder = Flag(("compare", "path"), "output", CompareOptions.model_fields["path"])
    others = [flag for flag in _flags_of("compare") if flag.path != folder.path]
    return [folder, *others, *_flags_of("input")]


def _flags_of(section: str, prefix: str = "") -> Iterator[Flag]:
    for name, field in SECTIONS[section].model_fields.items():
        path = (section, name)
        if path not in _WITHOUT_A_FLAG:
            yield Flag(path, "output" if path == ("output", "path") else prefix + name, field)


def _flags_of_steps() -> Iterator[Flag]:
    """A step's own flag is a switch, or takes its shorthand. Its other flags ask for it too."""
    for step, options in optional_steps().items():
        if options.shorthand is None:
            own = Flag((step,), step, help=options.__doc__)
        else:
            field = options.model_fields[options.shorthand]
            own = Flag((step, options.shorthand), step, field, options.__doc__)
        yield own
        yield from (flag for flag in _flags_of(step, f"{step}_") if flag.path != own.path)


def job_from_flags(
    flags: Sequence[Flag], passed: Mapping[str, Typed], source: Mapping[str, object]
) -> Job:
    """`source` is the part of the input's section that has no such flags."""
    given = {flag.path: _typed(flag, passed) for flag in flags}
    given = {path: typed for path, typed in given.items() if typed not in (None, [])}
    by_path = {flag.path: flag for flag in flags}
    values: dict[str, Any] = {"input": dict(source), "output": {}}
    for path, typed in given.items():
        flag, section = by_path[path], path[0]
        if section == "counts" and ("counts",) not in given:
            raise InputError(f"{flag} is about raw counts. Add --counts, or leave it out.")
        if flag.field is None:
            values.setdefault(section, {})
        elif len(path) == 1:
            values[section] = flag.value(typed)
        else:
            values.setdefault(section, {})[path[1]] = flag.value(typed)
    try:
        job = Job.model_validate(values)
    except ValidationError as failure:
        raise _refusal(failure, by_path, given) from None
    check_job(job)
    return job


def _typed(flag: Flag, passed: Mapping[str, Typed]) -> Typed:
    typed = passed.get(flag.name)
    if flag.declining is None or not passed.get(flag.declining):
        return typed
    if typed:
        raise InputError(f"{flag} and {_dashed(flag.declining)} contradict each other. Pass one.")
    return False


def _refusal(
    failure: ValidationError, flags: Mapping[OptionPath, Flag], given: Mapping[OptionPath, Typed]
) -> InputError:
    error = telling_error(failure)
    location = tuple(map(str, error["loc"]))
    if error["type"] == "missing" and location in flags:
        asked = next(flags[path] for path in given if path[0] == location[0])
        return InputError(f"{asked} needs {flags[location]}. Add it.", location)
    for path in (location[:2], location[:1]):
        if path in given and flags[path].field is not None:
            typed = given[path]
            text = ",".join(typed) if isinstance(typed, list) else typed
            return InputError(f"{flags[path]} {without_secrets(repr(text))} {reason(error)}.", path)
    return InputError(f"{reason(error)}.", location[:1])  # the options do not go together


def _dashed(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parameter(name: str, kind: Any, declared: Any, is_required: bool = False) -> Parameter:
    default = Parameter.empty if is_required else None
    annotation = Annotated[kind | None, declared]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _kinds(annotation: Any) -> Iterator[Any]:
    """The types and literal values in an annotation, however they are nested."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is None:
        yield annotation
    elif origin is Literal:
        yield from parts
    elif origin is tuple:
        yield tuple
        yield from _kinds(parts[0])
    elif origin is Annotated:
        yield from _kinds(parts[0])
    elif origin is not dict:  # a model that takes one also takes it as a list of NAME=VALUE
        for part in parts:
            yield from _kinds(part)
