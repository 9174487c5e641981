"""The options of the steps beside the map: the neighbour graph, marker genes and scores."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from .checks import Key, Number, Positive


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class GraphOptions(_Frozen):
    """What a neighbour graph needs beyond the options of a search."""

    n_neighbors: Annotated[int, Field(ge=2, le=10_000), Number] = 15
    """The size of a neighbourhood, the cell itself included."""


class MarkerOptions(_Frozen):
    groupby: Key
    """The column of obs that holds the groups."""
    groups: Literal["all"] | Annotated[tuple[str, ...], Field(min_length=1)] = "all"
    """The groups to test."""
    reference: str = "rest"
    """The group that they are compared with; "rest" means all other cells."""
    layer: Key | None = None
    use_raw: bool | None = None
    normalize: bool | None = None
    """Whether the values are counts, to be normalised and logged. By default, whether they look like counts."""
    target_sum: Positive | None = None
    n_genes: Annotated[int, Field(ge=1), Number] | None = None
    rankby_abs: bool = False
    pts: bool = False
    method: Literal["t-test", "wilcoxon"] = "t-test"
    corr_method: Literal["benjamini-hochberg", "bonferroni"] = "benjamini-hochberg"
    key_added: Key = "rank_genes_groups"


class IslandsOptions(_Frozen):
    """Find each map's islands, and which of them are joined in the data."""


class QualityOptions(_Frozen):
    """Score each map, as a whole and cell by cell."""

    labels: Key | None = None
    """A column of obs with the cells' classes."""
    seeds: Annotated[int, Field(ge=0, le=100), Number] = 0
    """Make this many more maps with other seeds, and follow the islands through them."""


# The steps that follow the maps, in their order. Each name is a file in _steps, a flag and a workflow's key.
FURTHER_STEPS: dict[str, type[BaseModel]] = {"islands": IslandsOptions, "quality": QualityOptions}
