"""The commands that make a job of their flags: `embed`, `project`, `compare` and `demo`."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from inspect import Signature, signature
from typing import Annotated, Any

import typer

from scale_tsne._errors import InputError
from scale_tsne._run.job import Job
from scale_tsne._run.typed_paths import typed_location, typed_path

from .choices import typed_choice
from .console import exit_statuses, user_log_on_console
from .flags import Flag, flags_of_compare, flags_of_embed, flags_of_project, job_from_flags, option
from .launching import RUNNING, RunningFlags, launch
from .spelling import as_flag, as_flag_after_embed, as_flag_of_compare

Command = Callable[..., None]

_FORMATS = "h5ad, zarr, Cell Ranger output, h5mu, loom, FCS, CSV, TSV, Parquet or npy."
_INPUTS = typer.Argument(
    metavar="INPUT", help=f"Files, folders or patterns: {_FORMATS} A zarr store may be a URL."
)
_CELLS = option(
    "Reading",
    "Take only the cells with this value in obs. Repeat it for more values.",
    metavar="KEY=VALUE",
)
_CHECKPOINT = option(RUNNING, "Save progress here. The same command then continues.", metavar="DIR")


def _with_flags(flags: Sequence[Flag]) -> Callable[[Command], Command]:
    """Give a command these flags and those of running, all of which arrive in its `**passed`."""

    def add(command: Command) -> Command:
        inputs, *own, _ = signature(command).parameters.values()
        of_the_job = [parameter for flag in flags for parameter in flag.parameters()]
        of_running = signature(RunningFlags).parameters.values()
        whole = Signature([inputs, *of_the_job, *own, *of_running])
        command.__signature__ = whole  # type: ignore[attr-defined]
        return command

    return add


@_with_flags(flags_of_embed())
def embed_command(
    inputs: Annotated[list[str], _INPUTS],
    *,
    cells: Annotated[list[str] | None, _CELLS] = None,
    checkpoint: Annotated[str | None, _CHECKPOINT] = None,
    **passed: Any,
) -> None:
    """Make a t-SNE map of the cells in one file or many, and find clusters and markers if asked."""
    how = _running_flags(passed)
    with exit_statuses(), user_log_on_console(as_flag, how.quiet and not how.dry_run) as user_log:
        job = job_from_flags(flags_of_embed(), passed, _source(inputs, cells))
        launch(job, how, user_log, checkpoint)


@_with_flags(flags_of_project())
def project_command(
    inputs: Annotated[list[str], _INPUTS],
    *,
    cells: Annotated[list[str] | None, _CELLS] = None,
    **passed: Any,
) -> None:
    """Place new cells on a finished map, and give them its labels."""
    how = _running_flags(passed)
    is_quiet = how.quiet and not how.dry_run
    with exit_statuses(), user_log_on_console(as_flag_after_embed, is_quiet) as user_log:
        job = job_from_flags(flags_of_project(), passed, _source(inputs, cells))
        launch(job, how, user_log)


@_with_flags(flags_of_compare())
def compare_command(
    inputs: Annotated[list[str], _INPUTS],
    *,
    cells: Annotated[list[str] | None, _CELLS] = None,
    **passed: Any,
) -> None:
    """Find the genes and the groups that differ between conditions, with samples as replicates."""
    how = _running_flags(passed)
    is_quiet = how.quiet and not how.dry_run
    with exit_statuses(), user_log_on_console(as_flag_of_compare, is_quiet) as user_log:
        if not (passed["by"] and passed["output"]):
            raise InputError("Name the column of the conditions with --by, and a folder with -o.")
        job = job_from_flags(flags_of_compare(), passed, _source(inputs, cells))
        launch(job, how, user_log)


def demo_command(
    output: Annotated[
        str, typer.Option("-o", "--output", help="The folder to write to.", metavar="DIR")
    ] = "demo",
    n_cells: Annotated[
        int, typer.Option(help="How many cells to simulate.", metavar="N", min=100, max=1_000_000)
    ] = 10_000,
) -> None:
    """Simulate raw counts and make their map, as an h5ad and a PNG. It needs no download."""
    with exit_statuses(), user_log_on_console(as_flag) as user_log:
        from scale_tsne._io.saving.annotated import save_anndata
        from scale_tsne.datasets import simulated_counts

        folder = typed_path(output)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot make the folder {folder} ({error.strerror}). Choose another with -o."
            ) from None
        counts, result, plot = (
            str(folder / name) for name in ("counts.h5ad", "map.h5ad", "map.png")
        )
        save_anndata(simulated_counts(n_cells), counts)
        words = ["embed", counts, "--counts", "-o", result, "--plot", plot, "--color", "cell_type"]
        user_log.say(
            f"Simulated {n_cells:,} cells. The rest is the same as:\n"
            f"  scale-tsne {shlex.join(words)}"
        )
        outputs = {"path": result, "plot": plot, "color": "cell_type"}
        job = Job.model_validate({"input": counts, "counts": True, "output": outputs})
        launch(job, RunningFlags(), user_log)


def _running_flags(passed: Mapping[str, Any]) -> RunningFlags:
    return RunningFlags(**{name: passed[name] for name in signature(RunningFlags).parameters})


def _source(inputs: list[str], cells: list[str] | None) -> dict[str, object]:
    for text in inputs:
        typed_location(text)  # its refusals say more than the model's
    if not cells:
        return {"path": inputs}
    return {"path": inputs, "cells": typed_choice("--cells", cells)}
