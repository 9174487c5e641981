"""The options of the steps beside the map: the graph, clusters, marker genes and scores."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from .cells import CellChoice
from .checks import Key, NewKey, Number, OptionsModel, Positive, RandomState
from .conditions import DifferencesOptions
from .counts import Columns
from .reading import Encoding


class StepOptions(OptionsModel):
    """Those of a step that a job runs on request. A subclass's docstring is its flag's help."""

    shorthand: ClassVar[str | None] = None
    """The option that the step's own flag or key gives, as the resolution in `--leiden 1`."""


class GraphOptions(OptionsModel):
    """What a neighbour graph needs beyond the options of a search."""

    n_neighbors: Annotated[int, Field(ge=2, le=10_000), Number] = 15
    """The size of a neighbourhood, the cell itself included."""


def _not_zero(count: int) -> int:
    if not count:
        raise ValueError("should be at least 1, or -1")
    return count


def _one_or_more(values: Any) -> object:
    if isinstance(values, str):
        return values.split(",")
    return values if np.ndim(values) else (values,)


Resolutions = Annotated[
    tuple[Positive, ...], Field(min_length=1, max_length=100), BeforeValidator(_one_or_more)
]


class LeidenOptions(StepOptions):
    """Cluster the cells by the Leiden algorithm, at this resolution or at several."""

    shorthand = "resolution"

    resolution: Resolutions = (1.0,)
    """A higher one gives more clusters."""
    key_added: NewKey = "leiden"
    """The column in obs. With several resolutions each is added to it, as in leiden_0.5."""
    neighbors_key: Key | None = None
    """The stored graph to cluster. By default one of the matrix that is mapped."""
    restrict_to: CellChoice | None = None
    """Cluster only these cells, on their own PCs, into leiden_R. The other cells keep their values
    there, and the study its PCs, clusters and map."""
    n_iterations: Annotated[int, Field(ge=-1, le=1000), Number, AfterValidator(_not_zero)] = 2
    """How often the algorithm runs, each time from its last result. With -1, until it gains
    nothing."""
    random_state: RandomState = 0
    """The seed."""

    @property
    def columns(self) -> dict[str, float]:
        """The columns of obs, each with its resolution."""
        key = self.key_added
        if self.restrict_to and key == "leiden":  # as in scanpy, also where it is named
            key = "leiden_R"
        if len(set(self.resolution)) == 1:
            return {key: self.resolution[0]}
        return {f"{key}_{value:.12g}": value for value in self.resolution}


class MarkerTableOptions(StepOptions):
    """Find each cluster's marker genes, and write a table of them to this .csv."""

    shorthand = "path"

    path: Path | None = None
    """A .csv for the table."""
    groupby: Columns = ()
    """The columns of obs that hold the groups. By default the clusters."""
    method: Literal["t-test", "wilcoxon"] = "t-test"
    """The test."""
    n_genes: Annotated[int, Field(ge=1), Number] = 50
    """How many genes to keep for each group."""


class NamesOptions(StepOptions):
    """Name the clusters, by this table with a cluster and its name in each row."""

    shorthand = "path"

    path: Path
    """The table. Its header may name the column of obs, as in leiden,annotation."""
    groupby: Key | None = None
    """The column of obs that holds the clusters. By default the one that fits the table."""
    key_added: NewKey = "annotation"
    """The column of obs for the names."""
    replace: bool = False
    """Also replace names that no table gave, such as the explorer's."""
    encoding: Encoding = "utf-8"
    """The table's text encoding, such as cp1252 or utf-16."""


class DoubletsOptions(StepOptions):
    """Mark the droplets that held two cells, in each sample on its own."""

    batch_key: Key | None = None
    """The column of obs that tells which cells were captured together. By default "sample"."""
    expected_rate: Annotated[float, Field(gt=0, le=0.5), Number] | None = None
    """The share of doublets in each sample, such as 0.05. By default it follows the sample's size,
    as in 10x's guide, unless the sample shows more."""
    drop: bool = False
    """Leave the doublets out of the PCs, the clusters and the map."""
    layer: Key | None = None
    """The layer that holds the raw counts. By default that of the PCs."""


class IslandsOptions(StepOptions):
    """Find each map's islands, and which of them are joined in the data."""


class QualityOptions(StepOptions):
    """Score each map, as a whole and cell by cell."""

    labels: Key | None = None
    """A column of obs with the cells' classes."""
    seeds: Annotated[int, Field(ge=0, le=100), Number] = 0
    """Make this many more maps with other seeds, and follow the islands through them."""


class CompareOptions(DifferencesOptions, StepOptions):
    """Compare the conditions, with samples as replicates, and write tables and a report to this
    folder."""

    shorthand = "path"

    path: Path
    """A folder for the tables and the report."""


# By their files in _steps/optional. They lie here so that --help need not import Numba.
OPTIONS_OF_STEPS: dict[str, type[StepOptions]] = {
    "doublets": DoubletsOptions,
    "leiden": LeidenOptions,
    "islands": IslandsOptions,
    "quality": QualityOptions,
    "markers": MarkerTableOptions,
    "names": NamesOptions,
    "compare": CompareOptions,
}
