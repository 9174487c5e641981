"""The options of one score of a set of genes."""

from typing import Annotated

from pydantic import Field

from .checks import Key, Number
from .expression import ExpressionOptions


class GeneScoreOptions(ExpressionOptions):
    gene_list: tuple[str, ...]
    gene_pool: tuple[str, ...] | None = None
    """The genes that the controls are drawn from."""
    ctrl_as_ref: bool = True
    ctrl_size: Annotated[int, Field(ge=1), Number] = 50
    n_bins: Annotated[int, Field(ge=2), Number] = 25
    score_name: Key = "score"
