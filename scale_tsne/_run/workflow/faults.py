"""What pydantic finds wrong with a workflow, as one line on the file's own keys."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from scale_tsne._errors import InputError, suggest
from scale_tsne._options.checks import reason, telling_error

from .spec import FORMAT_VERSION, Spec
from .yaml_file import Document, Place


def first_fault(document: Document, failure: ValidationError) -> InputError:
    error = telling_error(failure)
    place, value = _follow(document.values, error["loc"])
    name = ".".join(map(str, place))
    if error["type"] == "extra_forbidden":
        within = f" in {'.'.join(map(str, place[:-1]))}" if place[:-1] else ""
        known = _section_at(error["loc"][:-1]).model_fields
        message = f"Unknown key {place[-1]!r}{within}. {_home_of(place[-1])}{suggest(place[-1], known)}"
    elif error["type"] == "missing":
        example = f" Add 'version: {FORMAT_VERSION}'." if error["loc"] == ("version",) else " Add it."
        message = f"{name or 'The file'} lacks the key {error['loc'][-1]!r}.{example}"
    elif error["type"] in ("union_tag_invalid", "union_tag_not_found") and isinstance(value, dict):
        kinds = [kind for section in _sections(Spec.model_fields[name].annotation) for kind in _kinds(section)]
        place = (*place, "type")
        fault = f"{value['type']!r:.80} is not a known type" if value.get("type") else "type is missing"
        message = f"{name}: {fault}. {suggest(value.get('type', ''), kinds)}"
    elif isinstance(value, dict):
        message = f"{name}: {reason_in_yaml(error)}."
    else:
        shown = "empty" if value is None else f"{value!r:.80}"
        message = f"{name} is {shown}, but {reason_in_yaml(error)}."
    return document.error(place, message)


def reason_in_yaml(error: Any) -> str:
    if error["type"] in ("model_type", "model_attributes_type", "dict_type", "union_tag_not_found"):
        return "should be a section of 'key: value' lines"
    if error["type"] == "string_type":
        return "should be text" + ("" if error["input"] is None else "; put it in quotes")
    if error["type"] == "literal_error" and isinstance(error["input"], str) and error["input"].isdigit():
        return f"should be {error['ctx']['expected']}, without quotes"
    if error["type"] == "string_pattern_mismatch":
        return "holds a character that no path can"
    return reason(error)


def _follow(value: Any, location: Place) -> tuple[Place, Any]:
    """The place in the file and its value. pydantic's location also names the branches of unions."""
    place: Place = ()
    for step in location:
        if (isinstance(value, dict) and step in value) or (isinstance(value, list) and step in range(len(value))):
            place, value = (*place, step), value[step]  # type: ignore[index]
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
        if field.discriminator:
            kind = next(steps)
            model = next(section for section in _sections(field.annotation) if kind in _kinds(section))
        else:
            model = next(_sections(field.annotation))
        if step == "maps":
            next(steps)  # the map's name
    return model


def _home_of(key: str | int) -> str:
    """A hint for a good key with the wrong indentation."""
    if key in Spec.model_fields:
        return "It belongs at the top, without indentation. "
    for name in ("input", "counts", "tsne", "project", "output"):
        if key in _section_at((name,)).model_fields:
            return f"It belongs under {name}. "
    return ""
