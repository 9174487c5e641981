"""Saves a job's results in the form that it asks for. On any failure, the maps alone are rescued."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path

import pandas as pd
from anndata import AnnData

from .._files.lazy import cell_name_blocks, open_lazily
from .._files.readers import Input
from .._files.saving.annotated import copy_cell_names, rescuing, save_anndata, save_with_input
from .._files.saving.fcs import save_fcs
from .._files.saving.table import save_csv
from .._slots.selection import spread_entry, take_cells
from .._slots.study import Study, write_entries
from .._steps.preparing import RECORD_KEY
from .job import Job
from .witness import Witness


def save_results(job: Job, source: Input, made: Study, witness: Witness) -> list[Path]:
    """Returns the files that it wrote."""
    with rescuing_maps(job, source, made, witness):
        witness.check()
        maps = {each.obsm_key: made.obsm[each.obsm_key] for each in job.made}
        if job.outputs.is_fcs:
            spread = _for_all_cells(made, source, [f"obsm/{key}" for key in maps])
            maps = {key: spread[f"obsm/{key}"] for key in maps}
            return save_fcs(job.target, source.parts, job.read, maps, as_folder=job.outputs.is_folder)
        if job.outputs.is_csv:
            names = chain.from_iterable(cell_name_blocks(witness.names, made.rows)) if witness.names else None
            save_csv(job.target, names or made.adata.obs_names, maps)
        elif job.outputs.small:
            _save_small(job, made, witness)
        elif job.drops_cells and made.rows is not None:
            kept = take_cells(open_lazily(job.inputs[0]), made.rows) if source.lazy else made.adata
            write_entries(kept, made.entries)
            save_anndata(kept, job.target)
        else:
            # scanpy would take the PCA that it falls back on, if that is of some cells, for that of all.
            partial = made.rows is not None and f"uns/{RECORD_KEY}" in made.entries
            left_out = ("obsm/X_pca", f"uns/{RECORD_KEY}") if partial else ()
            entries = _for_all_cells(made, source, [path for path in made.entries if path not in left_out])
            if source.lazy:
                save_with_input(job.inputs[0], job.target, entries, names=witness.names, check=witness.check)
            else:
                write_entries(source.adata, entries)
                save_anndata(source.adata, job.target)
    return [job.target]


def rescuing_maps(job: Job, source: Input, made: Study, witness: Witness) -> AbstractContextManager[None]:
    if witness.names is None:
        return rescuing(job.target, lambda: _small_in_memory(job, made))
    return rescuing(job.target, lambda: _for_all_cells(made, source, _small(job, made)), witness.names)


def _save_small(job: Job, made: Study, witness: Witness) -> None:
    if witness.names is None:
        save_anndata(_small_in_memory(job, made), job.target)
        return
    names = witness.names
    if made.rows is not None:
        copy_cell_names(witness.names, names := names.with_stem("chosen"), made.rows)
    save_with_input(names, job.target, _small(job, made))


def _small_in_memory(job: Job, made: Study) -> AnnData:
    small = AnnData(obs=pd.DataFrame(index=made.adata.obs_names))
    write_entries(small, _small(job, made))
    return small


def _small(job: Job, made: Study) -> dict[str, object]:
    """The maps and their records, and the columns that came with them or after them, such as labels."""
    paths = list(made.entries)
    first = paths.index(f"obsm/{job.made[0].obsm_key}")
    wanted = {path for each in job.made for path in (f"obsm/{each.obsm_key}", f"uns/{each.uns_key}")}
    return {
        path: made.entries[path]
        for at, path in enumerate(paths)
        if path in wanted or (at > first and path[:4] == "obs/")
    }


def _for_all_cells(made: Study, source: Input, paths: Iterable[str]) -> dict:
    """These entries, with a row for each cell of the input: missing for those that were left out."""
    rows, n_cells = made.rows, source.parts[-1].rows.stop
    return {
        path: made.entries[path] if rows is None else spread_entry(path, made.entries[path], rows, n_cells)
        for path in paths
    }
