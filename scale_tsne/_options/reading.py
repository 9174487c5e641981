"""How an input file is read."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from .values import StatedKind

Names = tuple[Annotated[str, Field(min_length=1)], ...]
Cofactor = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def _known_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError:
        raise ValueError(
            "is not a known text encoding; usual ones are utf-8, utf-16 and cp1252"
        ) from None
    return encoding


Encoding = Annotated[str, AfterValidator(_known_encoding)]


class ReadOptions(BaseModel):
    """The options of the readers.

    One that the input's format has no use for is refused, never ignored.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    samples: Path | None = None
    """A sample sheet: a table with a row for each input, whose columns go to obs."""
    join: Literal["inner", "outer", "detector"] | None = None
    """For files whose features differ: keep those that all have (inner), or all, with zeros
    (outer); or match FCS channels by detector, whatever their labels. By default, what the files
    show to be right."""
    transpose: bool | None = None
    """Whether the table has genes in rows and cells in columns.
    By default it has if its names show so."""
    columns: Names = ()
    """The columns or channels to use as features; * is a wildcard.
    By default all that hold measurements."""
    exclude_columns: Names = ()
    """Columns that hold numbers but are no features, such as a dose.
    They go to obs; * is a wildcard."""
    header: bool | None = None
    """Whether the table's first row names its columns.
    By default it does unless it holds only numbers."""
    decimal: Literal[".", ","] | None = None
    """The table's decimal mark. By default the one that its numbers show."""
    encoding: Encoding = "utf-8"
    """The table's text encoding, such as cp1252 or utf-16."""
    values: StatedKind | None = None
    """What X holds, or the layer that is named: counts, also corrected ones or TPM; their
    logarithms, to base e, 2 or 10; a cytometer's intensities; scaled values; or other ones. By
    default, what the format and the values show."""
    cofactor: Cofactor | tuple[Cofactor, ...] | dict[str, Cofactor] | None = None
    """Embed arcsinh(x / cofactor): usually 5 for mass cytometry and 150 for flow. 0 leaves the
    values as they are. Also one for each channel, as in CD3=500,CD4=300,150, where the bare number
    is for the rest."""
    compensate: bool | None = None
    """Whether to apply each FCS file's spillover matrix.
    By default it is, unless the values are compensated."""
    data_set: Annotated[int, Field(ge=1)] | None = None
    """Which of an FCS file's data sets to read, from 1.
    Of an LMD file, by default the finer one."""
    modality: str | None = None
    """The modality of an h5mu file, or the feature type of Cell Ranger output
    ("Gene Expression" by default)."""
    genome: str | None = None
    """The genome to take from Cell Ranger output that holds several."""

    @field_validator("samples")
    @classmethod
    def _from_home(cls, path: Path | None) -> Path | None:
        if path is None:
            return None
        # Path.expanduser would raise on an unknown user.
        return Path(os.path.expanduser(path))  # noqa: PTH111

    @field_validator("cofactor", mode="before")
    @classmethod
    def _cofactors_from_text(cls, given: Any) -> Any:
        items = given.split(",") if isinstance(given, str) else given
        if not isinstance(items, list | tuple) or not items:
            return given
        if not all(isinstance(item, str) for item in items):
            return given
        if not any("=" in item for item in items):
            return items[0] if len(items) == 1 else items
        cofactors = {}
        for item in items:
            name, _, value = item.rpartition("=")
            channel = name.strip() or "*"  # a bare number is for the rest
            if channel in cofactors:
                raise ValueError(
                    "should give each channel once, and at most one number for the rest"
                )
            cofactors[channel] = value
        return cofactors
