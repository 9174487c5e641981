"""The options of placing new cells on a finished map."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from .checks import Key, Number
from .counts import Columns, Corrected
from .maps import MapOptions, map_options


class ProjectOptions(BaseModel):
    """Place new cells on a reference's map, and give them its labels."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    labels: Columns = ()
    """Columns of the reference's obs to transfer."""
    key: Key | None = None
    """The reference's map: the key_added that it was made with. By default X_tsne."""
    key_added: Key | None = None
    """The key to write in the query. By default the reference's."""
    use_rep: Key | None = None
    """The query's matrix that is already in the reference's space."""
    layer: Key | None = None
    """The query's layer to put through the reference's PCA, or "raw" for .raw."""
    correct: Corrected = ()
    """The columns of the query's obs that name its batches. By default those that the reference was corrected for."""
    unknown_below: Annotated[float, Field(ge=0, le=1), Number] | None = None
    """Label a cell "unknown" below this confidence; 0 labels all. By default, if it is unlike the reference."""

    @property
    def target(self) -> MapOptions:
        return map_options(key_added=self.key_added or (None if self.key == "X_tsne" else self.key))

    @property
    def obsm_key(self) -> str:
        return self.target.obsm_key

    @property
    def uns_key(self) -> str:
        return self.target.uns_key

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        if self.use_rep and self.layer:
            raise ValueError("`use_rep` is compared as it is, and `layer` goes through a PCA first; pass only one")
        if self.unknown_below and not self.labels:
            raise ValueError("`unknown_below` changes transferred labels; name some with `labels`")
        return self
