"""Saves a job's results in the form that it asks for."""

from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData

from .._anndata.selection import spread_rows
from .._files.lazy import read_cell_names
from .._files.saving.annotated import rescuing, save_anndata, save_with_input
from .._files.saving.table import save_csv
from .job import Job
from .opening import Opened


def save_results(job: Job, opened: Opened, entries: dict[str, Any]) -> None:
    """`entries` holds what the job has made, under keys such as "obsm/X_tsne"."""
    whole = opened.source.adata
    if job.output is not None and job.output.suffix.lower() == ".csv":
        small = _maps_alone(job, opened)
        with rescuing(job.output, lambda: small):
            save_csv(job.output, small.obs_names, small.obsm)
        return
    if job.small:
        save_anndata(_maps_alone(job, opened), job.target)
        return
    if opened.rows is not None:
        entries = {
            key: spread_rows(value, opened.rows, whole.n_obs) if key.startswith("obsm/") else value
            for key, value in entries.items()
            if key != "obsm/X_pca" or job.counts  # scanpy would take a fallback PCA of some cells for that of all
        }
    if opened.source.lazy:
        save_with_input(job.input, job.target, entries)
        return
    for path, value in entries.items():
        slot, key = path.split("/", 1)
        getattr(whole, slot)[key] = value
    save_anndata(whole, job.target)


def draw(job: Job, target: Path, opened: Opened) -> None:
    try:
        from .._picture.figure import save_plot

        save_plot(target, opened.cells, [options.obsm_key for options in opened.maps], job.color)
    except Exception as error:
        raise OSError(f"The map is saved in {job.target}, but {target} could not be drawn ({error}).") from error


def _maps_alone(job: Job, opened: Opened) -> AnnData:
    cells = opened.cells
    names = read_cell_names(job.input, opened.rows) if opened.source.lazy else cells.obs_names
    return AnnData(
        obs=pd.DataFrame(index=names),
        obsm={options.obsm_key: cells.obsm[options.obsm_key] for options in opened.maps},
        uns={options.uns_key: cells.uns[options.uns_key] for options in opened.maps},
    )
