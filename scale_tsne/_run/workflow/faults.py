"""What pydantic finds wrong with a workflow, as one line on the file's own keys."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from scale_tsne._engine.storage.urls import without_secrets
from scale_tsne._errors import InputError, suggest
from scale_tsne._options.checks import reason, telling_error
from scale_tsne._run.messages import SECTIONS

from .spec import FORMAT_VERSION, Spec
from .yaml_file import Document, Place

_NO_SECTION = ("model_type", "model_attributes_type", "dict_type", "union_tag_not_found")
_NO_KIND = ("union_tag_invalid", "union_tag_not_found")


def first_fault(document: Document, failure: ValidationError) -> InputError:
    error = telling_error(failure)
    place, value = _follow(document.values, error["loc"])
    name = _dotted(place)
    if error["type"] == "extra_forbidden":
        return document.error(place, _unknown_key(place, error))
    if error["type"] == "missing":
        key = error["loc"][-1]
        remedy = f"Add 'version: {FORMAT_VERSION}'." if key == "version" else "Add it."
        return document.error(place, f"{name or 'The file'} lacks the key {key!r}. {remedy}")
    if not isinstance(value, dict):
        shown = "empty" if value is None else without_secrets(repr(value))[:80]
        return document.error(place, f"{name} is {shown}, but {_reason_in_yaml(error)}.")
    if error["type"] in _NO_KIND:
        return document.error((*place, "type"), _unknown_kind(name, value.get("type")))
    return document.error(place, f"{name}: {_reason_in_yaml(error)}.")


def _dotted(place: Place) -> str:
    return ".".join(map(str, place))


def _unknown_key(place: Place, error: ErrorDetails) -> str:
    key, section = place[-1], place[:-1]
    where = f" in {_dotted(section)}" if section else ""
    known = _section_at(error["loc"][:-1]).model_fields
    return f"Unknown key {key!r}{where}. {_home_of(key)}{suggest(key, known)}"


def _unknown_kind(name: str, kind: object) -> str:
    sections = _sections(Spec.model_fields[name].annotation)
    known = [each for section in sections for each in _kinds(section)]
    fault = f"{kind!r:.80} is not a known type" if kind else "type is missing"
    return f"{name}: {fault}. {suggest(kind or '', known)}"


def _reason_in_yaml(error: ErrorDetails) -> str:
    kind, given = error["type"], error["input"]
    if kind in _NO_SECTION:
        return "should be a section of 'key: value' lines"
    if kind == "string_type":
        return "should be text" if given is None else "should be text; put it in quotes"
    if kind == "literal_error" and isinstance(given, str) and given.isdigit():
        return f"should be {error['ctx']['expected']}, without quotes"
    if kind == "string_pattern_mismatch":
        return "holds a character that no path can"
    return reason(error)


def _follow(value: Any, location: Place) -> tuple[Place, Any]:
    """The place in the file and its value. pydantic's location also names branches of unions."""
    place: Place = ()
    for step in location:
        is_key = isinstance(value, dict) and step in value
        is_position = isinstance(value, list) and step in range(len(value))
        if is_key or is_position:
            place = (*place, step)
            value = value[step]
    return place, value


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    """The models that a type is made of."""
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _sections(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation


def _kinds(section: type[BaseModel]) -> tuple[str, ...]:
    return get_args(section.model_fields["type"].annotation)


def _section_at(location: Place) -> type[BaseModel]:
    model: type[BaseModel] = Spec
    steps = iter(location)
    for step in steps:
        field = model.model_fields[str(step)]
        candidates = list(_sections(field.annotation))
        if field.discriminator:
            kind = next(steps)
            candidates = [section for section in candidates if kind in _kinds(section)]
        model = candidates[0]
        if step == "maps":
            next(steps)  # the map's name
    return model


def _home_of(key: str | int) -> str:
    """A hint for a good key with the wrong indentation."""
    if key in Spec.model_fields:
        return "It belongs at the top, without indentation. "
    for name, section in SECTIONS.items():
        if key in section.model_fields:
            return f"It belongs under {name}. "
    return ""
