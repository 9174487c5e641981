"""The options of the way from raw counts to PCs."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from .checks import Key, Number, Positive

MAX_GENES = 10_000  # their covariance takes 0.8 GB
Count = Annotated[int, Field(ge=1, le=MAX_GENES), Number]


class CountsOptions(BaseModel):
    """Normalise, take logs, pick variable genes and compute PCs."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    layer: Key | None = None
    """The layer that holds the raw counts. By default X."""
    target_sum: Positive | None = 10_000.0
    """Each cell's total after normalising. None means the median of the cells' totals."""
    n_top_genes: Count = 2000
    """The number of variable genes."""
    mask: Key | None = None
    """A true/false column of var that gives the genes, in place of picking variable ones."""
    batch_key: Key | None = None
    """A column of obs. Variable genes are picked within each of its batches; the PCs are not corrected."""
    scale: bool = False
    """Scale each gene to unit variance before the PCA."""
    n_comps: Count = 50
    """The number of PCs, or as many as the cells and genes allow."""

    @model_validator(mode="after")
    def _one_choice_of_genes(self) -> Self:
        if self.mask and (self.batch_key or self.n_top_genes != type(self).model_fields["n_top_genes"].default):
            raise ValueError("mask gives the genes, so n_top_genes and batch_key would do nothing; leave them out")
        return self
