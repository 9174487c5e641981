"""A whole step, which marks the cells with few counts. Copy it to _steps/optional to try it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scale_tsne._engine.runtime.run import Run
from scale_tsne._options.analysis import StepOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.step import Step, Writes
from scale_tsne._study.records.model import Record
from scale_tsne._study.study import Changes, Study


class DepthOptions(StepOptions):
    """Mark the shallow cells, and count them in this .csv."""

    shorthand = "path"

    path: Path
    below: int = 1000
    """The least total of a deep cell."""


OPTIONS = DepthOptions


class DepthRecord(Record):
    step: str = "depth"
    below: int

    def sentences(self) -> Iterator[str]:
        yield f"Cells with fewer than {self.below:,} counts were called shallow."


def steps_of_a_job(options: DepthOptions, maps: Sequence[MapOptions]) -> list[Step]:
    return [MarkDepth(options)]


@dataclass(frozen=True)
class MarkDepth(Step):
    section = "depth"

    options: DepthOptions

    @property
    def reads(self) -> list[str]:
        return ["obs/total_counts"]

    @property
    def writes(self) -> Writes:
        return Writes({"depth": DepthRecord}, labels=["depth"], tables=[self.options.path])

    def check(self, study: Study) -> None:
        study.column("obs", "total_counts")  # it refuses a column that is missing

    def run(self, study: Study, run: Run) -> Changes:
        totals = study.column("obs", "total_counts")
        labels = np.where(totals < self.options.below, "shallow", "deep")
        table = totals.groupby(labels).size().rename_axis("depth").reset_index(name="cells")
        record = DepthRecord(n_cells=study.n_obs, below=self.options.below)
        entries = record.entries("depth", {"obs/depth": labels})
        return Changes(entries, tables={self.options.path: table})
