"""The options of one test for marker genes."""

from typing import Annotated, Literal

from pydantic import Field

from .checks import Key, NewKey, Number
from .expression import ExpressionOptions


class MarkerOptions(ExpressionOptions):
    groupby: Key
    """The column of obs that holds the groups."""
    groups: Literal["all"] | Annotated[tuple[str, ...], Field(min_length=1)] = "all"
    """The groups to test."""
    reference: str = "rest"
    """The group that they are compared with; "rest" means all other cells."""
    n_genes: Annotated[int, Field(ge=1), Number] | None = None
    rankby_abs: bool = False
    pts: bool = False
    method: Literal["t-test", "wilcoxon"] = "t-test"
    tie_correct: bool = False
    corr_method: Literal["benjamini-hochberg", "bonferroni"] = "benjamini-hochberg"
    key_added: NewKey = "rank_genes_groups"
