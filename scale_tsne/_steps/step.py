"""What a step declares. Its place in the order, the checks and the outputs all follow from that."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import say
from scale_tsne._options.maps import MapOptions
from scale_tsne._study.features.matrix import FeatureMatrix
from scale_tsne._study.records.model import Record
from scale_tsne._study.study import Changes, Defaults, Study

CLUSTERS = "the clusters"
"""Among what a step reads: the columns of clusters that the job makes, whatever their names."""
MATRIX = "the matrix"
"""Likewise the matrix that a map would be made from, which may have to be computed first."""


@dataclass(frozen=True)
class Writes:
    """A step's results, as far as its options name them."""

    records: Mapping[str, type[Record]] = field(default_factory=dict)
    """By their keys in uns. Each may replace only a result of its own kind."""
    maps: Sequence[MapOptions] = ()
    labels: Sequence[str] = ()
    """Categorical columns of obs. They go wherever the map does: small outputs, CSV and FCS."""
    are_clusters: bool = False
    """Whether the labels are the groups that later steps take by default."""
    joins: Mapping[str, str] = field(default_factory=dict)
    """For some labels, the column of obs that gives those of the cells that a job leaves out."""
    values: Sequence[str] = ()
    """Other columns of obs, such as scores. Small outputs keep them."""
    tables: Sequence[Path] = ()
    """CSV files."""
    files: Sequence[Path] = ()
    """Other files, whose folder is made if it is missing."""

    @property
    def paths(self) -> list[str]:
        return [*self.small_paths, *(f"uns/{key}" for key in self.records)]

    @property
    def small_paths(self) -> list[str]:
        """What a small output keeps."""
        paths = [f"obs/{name}" for name in (*self.labels, *self.values)]
        for options in self.maps:
            paths += [f"obsm/{options.obsm_key}", f"uns/{options.uns_key}"]
        return paths


@dataclass(frozen=True)
class AlsoWrites:
    """The results whose names or shapes only the study tells."""

    paths: Sequence[str] = ()
    matrices: Mapping[str, int] = field(default_factory=dict)
    """Keys of obsm, with their widths."""
    defaults: Defaults = field(default_factory=Defaults)


class UnexpectedValues(Exception):
    """A step's pass found other values than it had planned for. It is run again, and then knows."""


class Step(ABC):
    """It changes nothing itself."""

    section: ClassVar[str] = "tsne"
    """Where a job has its options, so that an error can name the flag or key that was used."""
    releases_workers: ClassVar[bool] = False
    """Such a step runs as late as it can."""

    @property
    def reads(self) -> Sequence[str]:
        """Paths such as "obs/leiden". In a job it runs after the steps that write them."""
        return ()

    @property
    def writes(self) -> Writes:
        return Writes()

    def needs_workers(self, run: Run) -> bool:
        """Whether a job should start its Dask workers for this step's sake."""
        return False

    def check(self, study: Study) -> AlsoWrites | None:
        """Refuse all that can be refused quickly. Earlier steps' results have no values yet."""
        return None

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        return Estimate()

    def unpacks(self, study: Study) -> FeatureMatrix | None:
        """The matrix that it passes to `unpack`, which then takes memory until the run ends."""
        return None

    @abstractmethod
    def run(self, study: Study, run: Run) -> Changes: ...


@dataclass(frozen=True)
class Say(Step):
    """A line on a decision that was made while the list was put together."""

    line: str

    def check(self, study: Study) -> None:
        say(self.line)

    def run(self, study: Study, run: Run) -> Changes:
        return Changes()
