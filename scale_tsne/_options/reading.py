"""How an input file is read."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

Names = tuple[Annotated[str, Field(min_length=1)], ...]


class ReadOptions(BaseModel):
    """The options of the readers. One that the input's format has no use for is refused, never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    transpose: bool = False
    """The table has genes in rows and cells in columns."""
    columns: Names = ()
    """The columns or channels to use as features; * is a wildcard. By default all that hold numbers."""
    exclude_columns: Names = ()
    """Columns that hold numbers but are no features, such as a dose. They go to obs; * is a wildcard."""
    header: bool | None = None
    """Whether the table's first row names its columns. By default it does unless it holds only numbers."""
    decimal: Literal[".", ","] | None = None
    """The table's decimal mark. By default the one that its numbers show."""
    encoding: str = "utf-8"
    """The table's text encoding, such as cp1252 or utf-16."""
    cofactor: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """Embed arcsinh(x / cofactor): usually 5 for mass cytometry and 150 for flow. 0 leaves the values as they are."""
    modality: str | None = None
    """The modality of an h5mu file, or the feature type of Cell Ranger output ("Gene Expression" by default)."""
    genome: str | None = None
    """The genome to take from Cell Ranger output that holds several."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError("is not a known text encoding; usual ones are utf-8, utf-16 and cp1252") from None
        return encoding
