"""Saves a job's results in the form that it asks for. On any failure, the maps alone are rescued."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._io.lazy import cell_name_blocks, open_lazily
from scale_tsne._io.readers import Input
from scale_tsne._io.saving.annotated import copy_cell_names, save_anndata, save_with_input
from scale_tsne._io.saving.fcs import save_fcs
from scale_tsne._io.saving.rescue import rescuing
from scale_tsne._io.saving.table import save_csv
from scale_tsne._io.snapshot import InputSnapshot
from scale_tsne._study.anndata.selection import spread_entry, take_cells
from scale_tsne._study.labels import label_columns
from scale_tsne._study.records.origins import our_records
from scale_tsne._study.study import Study, write_entries

from .job import Job


def save_results(job: Job, source: Input, made: Study, snapshot: InputSnapshot) -> list[Path]:
    """Returns the files that it wrote."""
    with rescuing_maps(job, source, made, snapshot):
        snapshot.check()
        maps = {each.obsm_key: made.obsm[each.obsm_key] for each in job.made}
        if job.outputs.is_fcs:
            rows, n_events = made.rows, source.parts[-1].rows.stop
            maps = {key: _spread(f"obsm/{key}", places, rows, n_events) for key, places in maps.items()}
            labels = {name: _spread("obs/", column, rows, n_events) for name, column in label_columns(made).items()}
            return save_fcs(job.target, source.parts, job.read, maps, labels, as_folder=job.outputs.is_folder)
        if job.outputs.is_csv:
            return save_csv(job.target, lambda: _cell_names(made, snapshot), maps, label_columns(made))
        if job.outputs.small:
            _save_small(job, made, snapshot)
        elif job.drops_cells and made.rows is not None:
            kept = take_cells(open_lazily(job.inputs[0]), made.rows) if source.lazy else made.adata
            write_entries(kept, made.entries)
            save_anndata(kept, job.target)
        else:
            left_out = _of_some_cells(made)
            entries = _for_all_cells(made, source, [path for path in made.entries if path not in left_out])
            if source.lazy:
                save_with_input(job.inputs[0], job.target, entries, check=snapshot.check)
            else:
                write_entries(source.adata, entries)
                save_anndata(source.adata, job.target)
    return [job.target]


def rescuing_maps(job: Job, source: Input, made: Study, snapshot: InputSnapshot) -> AbstractContextManager[None]:
    if snapshot.names is None:
        return rescuing(job.target, lambda: _small_in_memory(job, made))
    return rescuing(job.target, lambda: _for_all_cells(made, source, _small(job, made)), snapshot.names)


def _save_small(job: Job, made: Study, snapshot: InputSnapshot) -> None:
    if snapshot.names is None:
        save_anndata(_small_in_memory(job, made), job.target)
        return
    names = snapshot.names
    if made.rows is not None:
        copy_cell_names(snapshot.names, names := names.with_stem("chosen"), made.rows)
    save_with_input(names, job.target, _small(job, made))


def _small_in_memory(job: Job, made: Study) -> AnnData:
    small = AnnData(obs=pd.DataFrame(index=made.adata.obs_names))
    write_entries(small, _small(job, made))
    return small


def _small(job: Job, made: Study) -> dict[str, object]:
    """The maps and their records, and the labels and scores of their cells."""
    paths = list(made.entries)
    later = {path for path in paths[paths.index(f"obsm/{job.made[0].obsm_key}") :] if path.startswith("obs/")}
    wanted = {path for each in job.made for path in (f"obsm/{each.obsm_key}", f"uns/{each.uns_key}")}
    wanted |= {path for _, record in our_records(made, "clusters") for path in record.wrote}
    return {path: value for path, value in made.entries.items() if path in wanted | later}


def _of_some_cells(made: Study) -> list[str]:
    """scanpy would take a graph, or the PCA that it falls back on, for that of all cells."""
    records = [(f"uns/{key}", record) for key, record in our_records(made, "pca", "graph") if made.rows is not None]
    pcs = {"graph": [], "pca": ["obsm/X_pca"]}
    return [path for key, record in records for path in (key, *record.wrote, *pcs[record.step]) if key in made.entries]


def _cell_names(made: Study, snapshot: InputSnapshot) -> Iterable[str]:
    return chain.from_iterable(cell_name_blocks(snapshot.names, made.rows)) if snapshot.names else made.adata.obs_names


def _for_all_cells(made: Study, source: Input, paths: Iterable[str]) -> dict:
    """These entries, with a row for each cell of the input: missing for those that were left out."""
    return {path: _spread(path, made.entries[path], made.rows, source.parts[-1].rows.stop) for path in paths}


def _spread(path: str, value: Any, rows: np.ndarray | None, n_cells: int) -> Any:
    return value if rows is None else spread_entry(path, value, rows, n_cells)
