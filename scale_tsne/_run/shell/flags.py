"""Makes a flag of each field of an options model, so that names, defaults and help are written only there."""

import csv
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from scale_tsne._errors import InputError
from scale_tsne._options.analysis import FURTHER_STEPS, SHORTHANDS
from scale_tsne._options.checks import Model, validated
from scale_tsne._run.typed_paths import typed_path

from .common import OutputFlags, RunningFlags

Command = Callable[..., None]
Typed = str | list[str] | bool | None
Flags = Mapping[str, Typed]
Group = TypeVar("Group", OutputFlags, RunningFlags)
_AFTER = "Clusters, markers and scores"


def flag(name: str) -> str:
    step, _, option = name.partition("_")
    return "--" + (step if SHORTHANDS.get(step) == option else name).replace("_", "-")


def with_flags(panels: Mapping[type[BaseModel], str]) -> Callable[[Command], Command]:
    """Give a command the flags of a job, and one for each field of these models, all in its `**flags`."""

    def add(command: Command) -> Command:
        inputs, *own, _ = signature(command).parameters.values()
        output, running = (signature(group).parameters.values() for group in (OutputFlags, RunningFlags))
        added = [each for model, panel in panels.items() for each in _flags_of(model, panel)]
        for name, model in FURTHER_STEPS.items():
            short = SHORTHANDS.get(name)
            metavar = short and _metavar(list(_kinds(model.model_fields[short].annotation)))
            added.append(_parameter(name, str if short else bool, flag(name), model.__doc__, metavar, _AFTER))
            added += [each for each in _flags_of(model, _AFTER, f"{name}_") if each.name != f"{name}_{short}"]
        command.__signature__ = Signature([inputs, *output, *own, *running, *added])  # type: ignore[attr-defined]
        return command

    return add


def gathered(group: type[Group], flags: Flags) -> Group:
    return group(**{name: flags[name] for name in signature(group).parameters})  # type: ignore[arg-type]


def _flags_of(model: type[BaseModel], panel: str, prefix: str = "") -> Iterator[Parameter]:
    """Each takes text and defaults to None: converting and checking is the model's job."""
    for name, field in ((prefix + name, field) for name, field in model.model_fields.items()):
        kinds = [kind for kind in _kinds(field.annotation) if kind is not False]
        kind, spelling = list[str] if tuple in kinds else bool if bool in kinds else str, flag(name)
        spelling += f"/--no-{spelling[2:]}" if kind is bool and field.default is not False else ""
        yield _parameter(name, kind, spelling, _help(field, kinds), _metavar(kinds), panel)
        if any(kind is False for kind in _kinds(field.annotation)):
            declining = f"no_{name}"
            yield _parameter(declining, bool, flag(declining), f"Decline the default of {flag(name)}.", None, panel)


def _parameter(name: str, kind: Any, spelling: str, help: str | None, metavar: str | None, panel: str) -> Parameter:
    option = typer.Option(spelling, help=help, metavar=metavar, rich_help_panel=panel, show_default=False)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option])


def given(model: type[BaseModel], flags: Flags, prefix: str = "") -> dict[str, Typed]:
    """The model's flags that were passed."""
    passed = {name: flags[prefix + name] for name in model.model_fields if flags[prefix + name] not in (None, [])}
    for name in (name for name in model.model_fields if flags.get(f"no_{prefix}{name}")):
        if passed.setdefault(name, False):
            raise InputError(f"{flag(prefix + name)} and {flag(f'no_{prefix}{name}')} contradict each other. Pass one.")
    return passed


def from_flags(model: type[Model], flags: Flags, prefix: str = "") -> Model:
    typed = given(model, flags, prefix)
    values = {name: _value(model.model_fields[name], text) for name, text in typed.items()}

    def quote(name: str) -> str:
        text = typed[name]
        return f"{flag(prefix + name)} {','.join(text) if isinstance(text, list) else text!r}"

    return validated(model, values, quote)


def further_steps(flags: Flags) -> dict[str, BaseModel]:
    """A step is asked for by its own flag, or by any of its options."""
    flags = {**flags, **{f"{name}_{short}": flags[name] for name, short in SHORTHANDS.items()}}
    asked = {name: model for name, model in FURTHER_STEPS.items() if flags[name] or given(model, flags, f"{name}_")}
    return {name: from_flags(model, flags, f"{name}_") for name, model in asked.items()}


def split_list(texts: list[str]) -> list[str]:
    """The items of a flag that may be repeated, and that takes commas. An item with a comma is in double quotes."""
    return [item for text in texts for item in next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [])]


def _value(field: FieldInfo, text: Typed) -> object:
    kinds = list(_kinds(field.annotation))
    if isinstance(text, list):
        items = split_list(text)
        alone = len(items) == 1 and get_origin(field.annotation) is not tuple
        return items[0] if alone else tuple(items)
    if Path in kinds:
        return typed_path(str(text))
    if str(text).lower() == "none" and type(None) in kinds and (field.default is not None or float in kinds):
        return None
    return next((choice for choice in _choices(kinds) if str(choice) == text), text)


def _kinds(annotation: Any) -> Iterator[Any]:
    """The types and literal values in an annotation, however they are nested."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is None:
        yield annotation
    elif origin is dict:
        return  # a model that takes one also takes it as a list of NAME=VALUE
    elif origin is Literal:
        yield from parts
    else:
        yield from [tuple] if origin is tuple else []
        for part in parts[:1] if origin in (Annotated, tuple) else parts:
            yield from _kinds(part)


def _choices(kinds: list[Any]) -> list[Any]:
    return [kind for kind in kinds if type(kind) in (str, int)]


def _metavar(kinds: list[Any]) -> str | None:
    names = [name for kind, name in ((int, "N"), (float, "NUMBER"), (str, "NAME"), (Path, "PATH")) if kind in kinds]
    choices = _choices(kinds)
    names = ["NAME"] if len(choices) > 2 else [*names, *map(str, choices)]  # a long list goes in the help
    return "|".join(names) + (",..." if tuple in kinds else "") or None


def _help(field: FieldInfo, kinds: list[Any]) -> str:
    text = " ".join((field.description or "").split())
    if len(_choices(kinds)) > 2:
        text += f" One of {', '.join(_choices(kinds))}."
    if field.default in (None, ()) or field.default is False:
        return text
    default = f"{field.default:g}" if isinstance(field.default, float) else field.default
    return f"{text} Default: {default}."
