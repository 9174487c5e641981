"""One job, as both `embed` and workflow files describe it: read, choose cells, make PCs and maps, save, plot."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._options.counts import CountsOptions
from .._options.maps import Options
from .._options.reading import ReadOptions
from .._runtime.events import Say

if TYPE_CHECKING:  # the rest is imported on use, so that describing a job, and --help, stay quick
    from .._runtime.memory import Estimate
    from .._runtime.run import Run
    from .opening import Opened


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
    """Save only the maps, the cell names and the runs' records."""
    plot: Path | None = None
    color: str | None = None

    @property
    def target(self) -> Path:
        return self.output or self.input


@dataclass(frozen=True)
class Plan:
    estimate: "Estimate"
    description: str


def plan_job(job: Job, *, threads: int, workers: int) -> Plan:
    """Make every quick check, and compute nothing. It never refuses for memory: the job may run elsewhere."""
    from .._runtime.memory import estimate_memory
    from .opening import open_job

    opened = open_job(job)
    estimate = estimate_memory(opened.cells.n_obs, opened.n_features, opened.maps, threads=threads, workers=workers)
    files = [f"Will write {job.target}" + (" in place" if job.in_place else "")]
    files += [f"Will draw {job.plot}"] if job.plot else []
    return Plan(estimate, "\n".join([*opened.notes, *files]))


def start_job(job: Job, say: Say) -> "Opened":
    """The part that needs no workers, so that bad input is refused before any are started."""
    from .opening import open_job

    opened = open_job(job)
    for line in opened.notes:
        say(line)
    return opened


def finish_job(job: Job, opened: "Opened", run: "Run", say: Say) -> dict[str, Any]:
    """Compute, save and plot, and return the job's record as JSON values."""
    from .._anndata.counts import counts_to_pcs
    from .._anndata.maps import make_maps
    from .._runtime.memory import check_memory
    from .outputs import draw, save_results

    adata = opened.cells
    before = _entries(adata)
    if job.counts is not None:
        check_memory(adata.n_obs, opened.n_features, opened.maps, run)  # the maps check too, but only after the PCs
        counts_to_pcs(adata, job.counts, run)
    make_maps(adata, opened.maps, run)
    records = {options.uns_key: _plain(adata.uns[options.uns_key]) for options in opened.maps}
    for options in opened.maps:
        say(_summary(options, records[options.uns_key], adata.n_obs))

    save_results(job, opened, {key: value for key, value in _entries(adata).items() if before.get(key) is not value})
    say(f"Wrote {job.target}")
    if job.plot is not None:
        draw(job, job.plot, opened)
        say(f"Wrote {job.plot}")
    plots = [str(job.plot)] if job.plot else []
    return {"input": str(job.input), "output": str(job.target), "plots": plots, "n_cells": adata.n_obs, "maps": records}


def _entries(adata: Any) -> dict[str, Any]:
    return {f"{slot}/{key}": value for slot in ("obsm", "varm", "uns") for key, value in getattr(adata, slot).items()}


def _summary(options: Options, record: dict[str, Any], n_cells: int) -> str:
    seconds = sum(record["seconds"].values())
    return f"Made {options.obsm_key}: {n_cells:,} cells in {seconds:.1f} s, KL {record['kl_divergence']:.3f}"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if value != value else value  # JSON has no NaN
