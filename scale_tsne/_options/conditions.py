"""The options of a comparison of conditions."""

from numbers import Real
from typing import Annotated

from pydantic import BeforeValidator, Field

from .checks import Key, Number, OptionsModel
from .counts import Columns

FEWEST_CELLS = 10
SIGNIFICANT = 0.05  # the adjusted p-value below which a difference is counted and marked


def label_text(label: object) -> str:
    """A condition may be a number or a truth value. In a column with gaps, 1 has become 1.0."""
    return str(label).removesuffix(".0") if isinstance(label, Real) else str(label)


def _as_text(label: object) -> str | None:
    return None if label is None else label_text(label)


_Label = Annotated[
    str | None, BeforeValidator(_as_text, json_schema_input_type=str | float | bool | None)
]


class PseudobulkOptions(OptionsModel):
    within: Key | None = None
    sample: Key = "sample"
    layer: Key | None = None


class DesignOptions(OptionsModel):
    by: Key
    """The column of obs that holds the conditions."""
    within: Key | None = None
    """The column of obs that holds the groups, such as cell types. Each is tested on its own.
    By default all cells are one group."""
    paired: Key | None = None
    """The column of obs that names the donors, if each gave samples to several conditions."""
    reference: _Label = None
    """The condition that each other one is compared with. By default the one that is named like a
    control, or else the first."""
    sample: Key | None = None
    """The column of obs that names the replicates. By default the donors of `paired`, or else
    "sample"."""
    covariates: Columns = ()
    """Columns of obs to adjust for, such as batch, sex or age."""
    min_cells: Annotated[int, Field(ge=1), Number] = FEWEST_CELLS
    """A sample with fewer cells in a group is left out of that group's test."""


class DifferencesOptions(DesignOptions):
    layer: Key | None = None
    """The layer that holds the raw counts. By default that of the PCs."""
