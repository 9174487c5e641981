"""Saves a job's results in the form that it asks for."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from anndata import AnnData

from .._anndata.selection import spread_rows
from .._errors import InputError
from .._files.saving.annotated import rescuing, save_anndata, save_with_input
from .._files.saving.table import save_csv
from .job import Job
from .opening import Opened
from .witness import Witness


def save_results(job: Job, opened: Opened, written: Sequence[str], witness: Witness | None) -> None:
    """`written` names what the job has made, such as "obsm/X_tsne". On any failure the maps alone are rescued."""
    with rescuing(job.target, lambda: _maps_alone(opened, witness)):
        if witness is not None:
            witness.check()
        if witness is not None and job.keeps_input and not job.input.exists():
            raise InputError(f"{job.input} was moved or deleted during the run")
        if job.keeps_input:
            _save_with_input(job, opened, written)
        elif job.target.suffix.lower() == ".csv":
            small = _maps_alone(opened, witness)
            save_csv(job.target, small.obs_names, small.obsm)
        else:
            save_anndata(_maps_alone(opened, witness), job.target)


def _save_with_input(job: Job, opened: Opened, written: Sequence[str]) -> None:
    whole, entries = opened.source.adata, {}
    for name in written:
        slot, key = name.split("/", 1)
        value = getattr(opened.cells, slot)[key]
        entries[name] = value if opened.rows is None or slot != "obsm" else spread_rows(value, opened.rows, whole.n_obs)
    if opened.source.lazy:
        save_with_input(job.input, job.target, entries)
        return
    for name, value in entries.items():
        slot, key = name.split("/", 1)
        getattr(whole, slot)[key] = value
    save_anndata(whole, job.target)


def draw(job: Job, target: Path, opened: Opened) -> None:
    try:
        from .._picture.figure import save_plot

        save_plot(target, opened.cells, [options.obsm_key for options in opened.maps], job.color)
    except Exception as error:
        raise OSError(f"The map is saved in {job.target}, but {target} could not be drawn ({error}).") from error


def _maps_alone(opened: Opened, witness: Witness | None) -> AnnData:
    cells, rows = opened.cells, slice(None) if opened.rows is None else opened.rows
    names = cells.obs_names if witness is None else witness.names[rows]
    return AnnData(
        obs=pd.DataFrame(index=names),
        obsm={options.obsm_key: cells.obsm[options.obsm_key] for options in opened.maps},
        uns={options.uns_key: cells.uns[options.uns_key] for options in opened.maps},
    )
