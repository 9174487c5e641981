"""The options of the steps beside the map: the neighbour graph, clusters, marker genes and scores."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from .checks import Key, Number, Positive
from .counts import Columns


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class GraphOptions(_Frozen):
    """What a neighbour graph needs beyond the options of a search."""

    n_neighbors: Annotated[int, Field(ge=2, le=10_000), Number] = 15
    """The size of a neighbourhood, the cell itself included."""


def _not_zero(count: int) -> int:
    if not count:
        raise ValueError("should be at least 1, or -1")
    return count


def _one_or_more(values: object) -> object:
    return values.split(",") if isinstance(values, str) else values if np.ndim(values) else (values,)  # type: ignore[arg-type]


class LeidenOptions(_Frozen):
    """Cluster the cells by the Leiden algorithm, at this resolution or at several."""

    resolution: Annotated[tuple[Positive, ...], Field(min_length=1, max_length=100), BeforeValidator(_one_or_more)] = (
        1.0,
    )
    """A higher one gives more clusters."""
    key_added: Key = "leiden"
    """The column in obs. With several resolutions each is added to it, as in leiden_0.5."""
    neighbors_key: Key | None = None
    """The stored graph to cluster. By default one of the matrix that is mapped."""
    n_iterations: Annotated[int, Field(ge=-1, le=1000), Number, AfterValidator(_not_zero)] = 2
    """How often the algorithm runs, each time from its last result. With -1, until it gains nothing."""
    random_state: Annotated[int, Field(ge=0, lt=2**63), Number] = 0
    """The seed."""

    @property
    def keys(self) -> dict[str, float]:
        if len(set(self.resolution)) == 1:
            return {self.key_added: self.resolution[0]}
        return {f"{self.key_added}_{value:.12g}": value for value in self.resolution}


class MarkerTableOptions(_Frozen):
    """Find each cluster's marker genes, and write a table of them to this .csv."""

    path: Path | None = None
    """A .csv for the table."""
    groupby: Columns = ()
    """The columns of obs that hold the groups. By default the clusters."""
    method: Literal["t-test", "wilcoxon"] = "t-test"
    """The test."""
    n_genes: Annotated[int, Field(ge=1), Number] = 50
    """How many genes to keep for each group."""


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


# The steps beside the maps, in their order. Each name is a file in _steps, a flag and a workflow's key.
FURTHER_STEPS: dict[str, type[BaseModel]] = {
    "leiden": LeidenOptions,
    "islands": IslandsOptions,
    "quality": QualityOptions,
    "markers": MarkerTableOptions,
}
SHORTHANDS = {"leiden": "resolution", "markers": "path"}  # the option that a step's own flag or key gives
