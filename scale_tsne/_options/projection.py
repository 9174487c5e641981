"""The options of placing new cells on a finished map."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from .checks import Key, NewKey, Number, OptionsModel
from .counts import Columns, Corrected
from .maps import MapOptions, map_options


class ProjectOptions(OptionsModel):
    """Place new cells on a reference's map, and give them its labels."""

    labels: Columns = ()
    """Columns of the reference's obs to transfer."""
    key: Key | None = None
    """The reference's map: the key_added that it was made with. By default X_tsne."""
    key_added: NewKey | None = None
    """The key to write in the query. By default the reference's."""
    use_rep: Key | None = None
    """The query's matrix that is already in the reference's space."""
    layer: Key | None = None
    """The query's layer to put through the reference's PCA, or "raw" for .raw."""
    correct: Corrected = ()
    """The columns of the query's obs that name its batches. By default those that the reference was
    corrected for."""
    unknown_below: Annotated[float, Field(ge=0, le=1), Number] | None = None
    """Label a cell "unknown" below this confidence; 0 labels all. By default, if it is unlike the
    reference."""

    @property
    def target(self) -> MapOptions:
        """Where the query's map goes."""
        reference_key = None if self.key == "X_tsne" else self.key
        return map_options(key_added=self.key_added or reference_key)

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        if self.use_rep and self.layer:
            raise ValueError(
                "`use_rep` is compared as it is, and `layer` goes through a PCA first; "
                "pass only one"
            )
        if self.unknown_below and not self.labels:
            raise ValueError("`unknown_below` changes transferred labels; name some with `labels`")
        return self
