"""The checks that the options share, and the one wording of what pydantic finds wrong."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from scale_tsne._errors import InputError, suggest

_Generator = np.random.Generator | np.random.SeedSequence | np.random.BitGenerator
Seed = int | np.random.RandomState | _Generator | None
Model = TypeVar("Model", bound=BaseModel)


def _plain_number(value: object) -> object:
    if isinstance(value, bool | np.bool_):
        raise ValueError("should be a number, not true or false")
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _storable(key: str) -> str:
    if key.startswith(".") or "/" in key or "\\" in key or not key.isprintable():
        raise ValueError(
            "cannot be saved as a key; leave out slashes, control characters and a leading dot"
        )
    return key


Number = BeforeValidator(_plain_number)
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), Number]
Key = Annotated[str, Field(min_length=1)]
NewKey = Annotated[Key, AfterValidator(_storable)]
"""One that a result is saved under."""
RandomState = Annotated[int, Field(ge=0, lt=2**63), Number]


class OptionsModel(BaseModel):
    """A field's docstring is its help in the shell, and its description in a workflow's schema."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    def replacing(self, **fields: object) -> Self:
        return self.model_copy(update=fields)


def validated(
    model: type[Model], given: Mapping[str, Any], quote: Callable[[str], str] | None = None
) -> Model:
    """The model, or one line on what is wrong. `quote` shows how an option was given."""
    if unknown := given.keys() - model.model_fields.keys():
        name = min(unknown)
        raise InputError(f"Unknown option {name!r}. {suggest(name, model.model_fields)}")
    try:
        return model(**given)
    except ValidationError as failure:
        error = telling_error(failure)
    if not error["loc"]:  # the options do not go together
        raise InputError(f"{reason(error)}.")
    name = str(error["loc"][0])
    option = quote(name) if quote else f"{name}={given.get(name)!r}"
    raise InputError(f"{option} {reason(error)}.")


def from_arguments(model: type[Model], arguments: Mapping[str, object], **others: object) -> Model:
    """From a function's `locals()`: those that are named like the model's fields, unless `...`."""
    given = {name: arguments.get(name, ...) for name in model.model_fields} | others
    return validated(model, {name: value for name, value in given.items() if value is not ...})


def telling_error(failure: ValidationError) -> ErrorDetails:
    """The error that says most.

    A misspelt key also shows as a missing one. Of a union's branches, one has met its limit.
    """
    errors = failure.errors()
    for kind in ("extra_forbidden", "too_long", "_than"):
        for error in errors:
            if kind in error["type"]:
                return error
    return errors[0]


def reason(error: ErrorDetails) -> str:
    """What follows the option's name, such as "should be greater than 0"."""
    if error["type"] == "too_long":
        return f"should have at most {error['ctx']['max_length']} values"
    text = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    text = text.partition(", unable to")[0].rstrip(".")
    return text[0].lower() + text[1:]


def split_list(texts: list[str]) -> list[str]:
    """The items of a flag that takes commas and repeats. One with a comma is in double quotes."""
    items = []
    for text in texts:
        items += next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [])
    return items


def names_from(given: object, option: str) -> tuple[str, ...]:
    """One name or several, each once."""
    if isinstance(given, str):
        return (given,)
    if isinstance(given, Iterable) and not isinstance(given, Mapping):
        names = list(given)
        if all(isinstance(name, str) for name in names):
            return tuple(dict.fromkeys(map(str, names)))
    raise InputError(f"`{option}` should be a name, or a list of names.")


def bytes_from(size: int | str) -> int:
    """A number of bytes, or a size as people write it. As to batch schedulers, 8G is 8 GiB."""
    from dask.utils import parse_bytes

    if written := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([kmgt])(i?b)?", str(size).strip().lower()):
        number, prefix, unit = written.groups(default="ib")
        return parse_bytes(number + prefix + unit)
    if isinstance(size, Real) and 1e6 <= size < 1e18:
        return int(size)
    raise InputError(f"`memory={size!r}` should be a number with its unit, such as 8GB or 8GiB.")


def seed_from(source: Seed) -> int:
    """An integer seed. NumPy's global state is never touched."""
    if isinstance(source, np.random.RandomState):
        return int(source.randint(2**31))
    if source is None or isinstance(source, _Generator):
        return int(np.random.default_rng(source).integers(2**31))
    return source
