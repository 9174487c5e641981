"""One job, as flags and workflow files both describe it. Importing this is quick."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from scale_tsne._options.counts import Corrected, CountsOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.projection import ProjectOptions
from scale_tsne._options.reading import ReadOptions

OUTPUT_ENDINGS = (".h5ad", ".zarr", ".csv", ".fcs")


@dataclass(frozen=True)
class Projection:
    reference: Path
    options: ProjectOptions = field(default_factory=ProjectOptions)


@dataclass(frozen=True)
class Outputs:
    path: Path | None = None
    is_folder: bool = False
    """The path is a folder, for one FCS file for each input."""
    in_place: bool = False
    small: bool = False
    """Save only the maps and their records, and the cells' names, labels and scores."""
    plot: Path | None = None
    colors: tuple[str, ...] = ()
    report: Path | None = None
    markers: Path | None = None

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.path, self.plot, self.report, self.markers) if path]

    def with_table_of(self, further: Mapping[str, BaseModel]) -> Self:
        return replace(self, markers=getattr(further.get("markers"), "path", None))

    @property
    def is_fcs(self) -> bool:
        return self.is_folder or (self.path is not None and self.path.suffix.lower() == ".fcs")

    @property
    def is_csv(self) -> bool:
        return self.path is not None and self.path.suffix.lower() == ".csv"

    @property
    def is_whole_anndata(self) -> bool:
        """Whether the maps are saved with all the slots of the input."""
        return not (self.small or self.is_csv or self.is_fcs)


@dataclass(frozen=True)
class Job:
    inputs: tuple[Path, ...]
    outputs: Outputs
    read: ReadOptions = field(default_factory=ReadOptions)
    cells: tuple[str, tuple[str, ...]] | None = None
    """A column of obs, and the values of the cells to map."""
    counts: CountsOptions | None = None
    """How raw counts become PCs; None embeds what is stored."""
    correct: Corrected = ()
    """The columns of obs to correct what is stored for. Raw counts have this among their own options."""
    downsample: int | None = None
    """Map this many cells of each input, and project the others."""
    maps: tuple[MapOptions, ...] = (MapOptions(),)
    projection: Projection | None = None
    """Place the cells on this map, in place of making `maps`."""
    further: Mapping[str, BaseModel] = field(default_factory=dict)
    """The options of the steps that follow, by their names in FURTHER_STEPS."""

    @property
    def made(self) -> tuple[MapOptions, ...]:
        """The maps that it makes or places."""
        return (self.projection.options.target,) if self.projection else self.maps

    @property
    def target(self) -> Path:
        """Where the maps are saved."""
        return self.outputs.path or self.inputs[0]

    @property
    def targets(self) -> list[Path]:
        return list(dict.fromkeys([self.target, *self.outputs.files]))

    @property
    def sources(self) -> list[Path]:
        """Every path that is read."""
        others = (self.read.samples, self.projection.reference if self.projection else None)
        return [*self.inputs, *filter(None, others)]

    @property
    def drops_cells(self) -> bool:
        return self.counts is not None and self.counts.drops_cells
