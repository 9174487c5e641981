"""The options of a comparison of conditions."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from .checks import Key, Number, OptionsModel
from .counts import Columns

FEWEST_CELLS = 10
SIGNIFICANT = 0.05  # the adjusted p-value below which a difference is counted and marked


def _as_text(label: object) -> object:
    """A condition may be a number or a truth value, in obs and in YAML."""
    return None if label is None else str(label)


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
