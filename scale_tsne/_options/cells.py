"""A choice of cells by their values in a column of obs."""

from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field

from .checks import Key, OptionsModel

_Label = str | float | bool


def _as_texts(value: Any) -> list[str]:
    """Clusters are often given as numbers, and YAML reads the label `true` as a truth value."""
    labels = sorted(value) if isinstance(value, set) else np.ravel(np.array(value, object))
    if not len(labels) or not all(map(np.isscalar, labels)):
        raise ValueError("should name a value of the column, or a list of them")
    return list(map(str, labels))


class CellChoice(OptionsModel):
    """The cells that have one of these values in this column of obs."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    column: Key
    values: Annotated[
        tuple[str, ...],
        Field(min_length=1),
        BeforeValidator(_as_texts, json_schema_input_type=list[_Label] | _Label),
    ]

    def __str__(self) -> str:
        return f"whose {self.column} is {' or '.join(map(repr, self.values))}"
