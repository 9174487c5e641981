"""One job, as flags and workflow files both describe it. Importing this is quick."""

from dataclasses import dataclass, field
from pathlib import Path

from .._options.counts import CountsOptions
from .._options.maps import Options
from .._options.reading import ReadOptions


@dataclass(frozen=True)
class Job:
    input: Path
    read: ReadOptions = field(default_factory=ReadOptions)
    cells: tuple[str, tuple[str, ...]] | None = None
    """A column of obs, and the values of the cells to embed."""
    counts: CountsOptions | None = None
    """How raw counts become PCs; None embeds what is stored."""
    maps: tuple[Options, ...] = (Options(),)
    output: Path | None = None
    in_place: bool = False
    small: bool = False
    """Save only the maps, the cell names and the maps' records."""
    plot: Path | None = None
    color: str | None = None

    @property
    def target(self) -> Path:
        return self.output or self.input

    @property
    def targets(self) -> list[Path]:
        return [path for path in (self.target, self.plot) if path]

    @property
    def keeps_input(self) -> bool:
        """Whether the output holds all of the input beside the maps."""
        return not self.small and self.target.suffix.lower() != ".csv"
