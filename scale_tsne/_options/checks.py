"""The checks that the options share, and the one wording of what pydantic finds wrong."""

import re
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, ValidationError
from pydantic_core import ErrorDetails

from scale_tsne._errors import InputError, suggest

Seed = int | np.random.RandomState | np.random.Generator | np.random.SeedSequence | np.random.BitGenerator | None
Model = TypeVar("Model", bound=BaseModel)


def _plain_number(value: object) -> object:
    if isinstance(value, bool | np.bool_):
        raise ValueError("should be a number, not true or false")
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


Number = BeforeValidator(_plain_number)
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), Number]
Key = Annotated[str, Field(min_length=1)]


def validated(model: type[Model], given: Mapping[str, Any], quote: Callable[[str], str] | None = None) -> Model:
    """The model, or one line on what is wrong. `quote` shows how an option was given; by default as a keyword."""
    for name in given.keys() - model.model_fields.keys():
        raise InputError(f"Unknown option {name!r}. {suggest(name, model.model_fields)}")
    try:
        return model(**given)
    except ValidationError as failure:
        error = telling_error(failure)
        subject = [quote(name) if quote else f"{name}={given.get(name)!r}" for name in map(str, error["loc"][:1])]
        raise InputError(" ".join([*subject, reason(error)]) + ".") from None


def from_arguments(model: type[Model], arguments: Mapping[str, object], **others: object) -> Model:
    """From a function's arguments, as `locals()` gives them: those that are named like the model's fields."""
    return validated(model, {name: arguments[name] for name in model.model_fields if name in arguments} | others)


def telling_error(failure: ValidationError) -> ErrorDetails:
    """A misspelt key also shows as a missing one. Of a union's branches, the one that met its limit says most."""
    kinds = ("extra_forbidden", "too_long", "_than")
    return next((error for kind in kinds for error in failure.errors() if kind in error["type"]), failure.errors()[0])


def reason(error: ErrorDetails) -> str:
    """What follows the option's name, such as "should be greater than 0"."""
    if error["type"] == "too_long":
        return f"should have at most {error['ctx']['max_length']} values"
    text = error["msg"].removeprefix("Value error, ").removeprefix("Input ").split(", unable to")[0].rstrip(".")
    return text[0].lower() + text[1:]


def bytes_from(size: int | str) -> int:
    """A number of bytes, or a size as people write it. As to batch schedulers, 8G is 8 GiB."""
    from dask.utils import parse_bytes

    if written := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([kmgt])(i?b)?", str(size).strip().lower()):
        return parse_bytes(f"{written[1]}{written[2]}{written[3] or 'ib'}")
    if isinstance(size, Real) and 1e6 <= size < 1e18:
        return int(size)
    raise InputError(f"`memory={size!r}` should be a number with its unit, such as 8GB or 8GiB.")


def seed_from(source: Seed) -> int:
    """An integer seed from an int, None, a RandomState or a Generator. The global state is never touched."""
    if isinstance(source, np.random.RandomState):
        return int(source.randint(2**31))
    if source is None or isinstance(source, np.random.Generator | np.random.SeedSequence | np.random.BitGenerator):
        return int(np.random.default_rng(source).integers(2**31))
    return source
