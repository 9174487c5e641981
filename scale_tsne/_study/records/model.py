"""What every record in uns has. A step's own file adds its fields and its sentences."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from scale_tsne._study.fingerprints import Fingerprint, Partition, Stored, Texts
from scale_tsne._study.study import Entries
from scale_tsne._version import __version__

from .fields import portable

FORMAT_VERSION = 3  # of all records. Raise it when a field changes its meaning, and add a migration

RECIPE_KEY = "tsne_counts"  # in uns
UNIT_LENGTH_KEY = "tsne_unit_length"
CORRECTION_KEY = "tsne_harmony"

KINDS: dict[str, type["Record"]] = {}
"""By their `step`. A kind enters itself when it is defined."""


class Origin(Stored):
    """The matrix that a result was made from."""

    key: str
    fingerprint: Fingerprint
    """Of the columns that were used."""
    of_totals: bool = False
    """The matrix holds counts, and the fingerprint is only of the cells' totals."""
    corrected: bool = False
    source: "Origin | None" = None
    """For a matrix that was corrected or scaled, the one before, if that was still there."""
    history: Texts = Field(default_factory=list)
    """The steps that led to it, a sentence or two each. They are only ever shown."""

    @property
    def lineage(self) -> list["Origin"]:
        return [self, *self.source.lineage] if self.source else [self]

    def __str__(self) -> str:
        source = self.key.partition("_harmony")[0] if self.corrected else self.key
        if source == "X":
            what = "features"
        elif source.lower().removeprefix("x_") in ("pca", "pca_unit"):
            what = "principal components"
        else:
            what = f"columns of {source}"
        if self.corrected:
            what = f"corrected {what}"
        return f"{self.fingerprint.width:,} {what}"


class Content(Stored):
    """A graph in obsp or a map in obsm that a result was made from."""

    key: str
    checksum: str


class OlderGraph(Stored):
    """The graph in uns["neighbors"] when new PCs or a correction took the place of its matrix."""

    serial: int = 0
    use_rep: str | None = None
    checksum: str | None = None


class Params(Stored):
    """The options that were really used, as scanpy too records them."""

    use_rep: str | None = None
    layer: str | None = None
    n_pcs: int | None = None
    n_features: int | None = None
    metric: Any = None
    graph_metric: Any = None
    """For a map of a stored graph, whose `metric` is only that of its start."""
    neighbors: str | None = None
    dof: float | None = None
    correct: Texts = Field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


class Record(Stored):
    """Another tool's entry of uns is read as one too, with nothing but its `params`."""

    field_of_other_tools: ClassVar[str | None] = None
    """It tells another tool's result of this kind, which ours may replace."""
    outlasts_subsets: ClassVar[bool] = False
    """Whether what it says of each cell still holds once other cells are gone."""

    format_version: int = FORMAT_VERSION
    package_version: str = __version__
    step: str = ""
    """Empty for another tool's."""
    params: Params = Params()
    methods: Texts = Field(default_factory=list)
    """Its sentences, as they were when it was made."""

    # The inputs, by which `current.py` judges the result.
    n_cells: int = 0
    made_from: Origin | None = None
    of_graph: Content | None = None
    of_map: Content | None = None
    partition: Partition | None = None

    # The outputs.
    matrices: dict[str, Fingerprint] = Field(default_factory=dict)
    """What the step left in obsm."""
    wrote: Texts = Field(default_factory=list)
    """All its other entries, such as "obs/leiden"."""
    older_graph: OlderGraph | None = None

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        if cls.step_name():
            KINDS[cls.step_name()] = cls

    @classmethod
    def step_name(cls) -> str:
        return cls.model_fields["step"].default

    def sentences(self) -> Iterator[str]:
        """Its part of a paper's methods, from what was really used."""
        yield from ()

    @property
    def history(self) -> list[str]:
        return self.made_from.history if self.made_from else []

    @property
    def use_rep(self) -> str | None:
        named = self.params.use_rep or self.params.layer
        if named is None and self.made_from:
            return self.made_from.key
        return named

    @property
    def columns(self) -> list[str]:
        """Those that it wrote in obs."""
        return [path.removeprefix("obs/") for path in self.wrote if path.startswith("obs/")]

    def entries(self, key: str, others: Mapping[str, object] = {}) -> Entries:
        """The step's other entries, with this record of them under uns[key]."""
        wrote = {*self.wrote, *others} - {f"obsm/{name}" for name in self.matrices}
        whole = self.replacing(wrote=sorted(wrote), methods=self.methods or list(self.sentences()))
        fields = whole.model_dump(exclude_none=True) | {"params": self.params.as_dict()}
        return {**others, f"uns/{key}": portable(fields)}


class GraphParams(Params):
    n_neighbors: int | None = None
    method: Any = None


class StoredGraph(Record):
    """Of a neighbour graph, in scanpy's form, or of affinities."""

    field_of_other_tools = "distances_key"

    params: GraphParams = GraphParams()
    distances_key: str | None = None
    connectivities_key: str | None = None
    n_edges: int | None = None
    """Of the distances. A choice of the cells cuts some, and joining the cells again does not
    bring them back."""
    serial: int = 0
    """Tells a graph of ours from an equal earlier one."""


def shown(value: object) -> str:
    """An option's value, or its values, in a sentence or a table."""
    values = np.ravel([value]).tolist()
    return ", ".join(f"{each:g}" if isinstance(each, float) else str(each) for each in values)
