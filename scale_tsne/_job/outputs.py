"""Saves a job's results in the form that it asks for. On any failure, the maps alone are rescued."""

from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData

from .._files.lazy import cell_name_blocks, open_lazily
from .._files.readers import Input
from .._files.saving.annotated import copy_cell_names, rescuing, save_anndata, save_with_input
from .._files.saving.fcs import save_fcs
from .._files.saving.table import save_csv
from .._slots.changes import write_entries
from .._slots.selection import spread_rows, take_cells
from .computing import Made
from .job import Job
from .witness import Witness


def save_results(job: Job, source: Input, made: Made, witness: Witness) -> list[Path]:
    """Returns the files that it wrote."""
    with rescuing_maps(job, source, made, witness):
        witness.check()
        if job.outputs.is_fcs:
            maps = {each.obsm_key: _entry(made, f"obsm/{each.obsm_key}", source) for each in made.maps}
            return save_fcs(job.target, source.parts, job.read, maps, as_folder=job.outputs.is_folder)
        if job.outputs.is_csv:
            names = chain.from_iterable(cell_name_blocks(witness.names, made.rows)) if witness.names else None
            maps = {each.obsm_key: made.cells.obsm[each.obsm_key] for each in made.maps}
            save_csv(job.target, names or made.cells.obs_names, maps)
        elif job.outputs.small:
            _save_small(job, made, witness)
        elif job.drops_cells and made.rows is not None:
            kept = take_cells(open_lazily(job.inputs[0]), made.rows) if source.lazy else made.cells
            write_entries(kept, {name: _entry(made, name) for name in made.written})
            save_anndata(kept, job.target)
        else:
            entries = {name: _entry(made, name, source) for name in made.written}
            if source.lazy:
                save_with_input(job.inputs[0], job.target, entries, names=witness.names, check=witness.check)
            else:
                write_entries(source.adata, entries)
                save_anndata(source.adata, job.target)
    return [job.target]


def rescuing_maps(job: Job, source: Input, made: Made, witness: Witness) -> AbstractContextManager[None]:
    if witness.names is None:
        return rescuing(job.target, lambda: _small_in_memory(made))
    return rescuing(job.target, lambda: {name: _entry(made, name, source) for name in _small(made)}, witness.names)


def _save_small(job: Job, made: Made, witness: Witness) -> None:
    if witness.names is None:
        save_anndata(_small_in_memory(made), job.target)
        return
    names = witness.names
    if made.rows is not None:
        copy_cell_names(witness.names, names := names.with_stem("chosen"), made.rows)
    save_with_input(names, job.target, {name: _entry(made, name) for name in _small(made)})


def _small_in_memory(made: Made) -> AnnData:
    small = AnnData(obs=pd.DataFrame(index=made.cells.obs_names))
    write_entries(small, {name: _entry(made, name) for name in _small(made)})
    return small


def _small(made: Made) -> list[str]:
    """The maps and their records; after a projection, also the labels."""
    names = [name for each in made.maps for name in (f"obsm/{each.obsm_key}", f"uns/{each.uns_key}")]
    return names + [name for name in made.written if name.startswith("obs/") and made.projected]


def _entry(made: Made, name: str, among: Input | None = None) -> Any:
    """What was made under this name. With `among`, it has a row for each cell of that input, missing if not mapped."""
    slot, key = name.split("/", 1)
    value = getattr(made.cells, slot)[key]
    if among is not None and made.rows is not None and slot in ("obs", "obsm"):
        n_cells = among.parts[-1].rows.stop
        if slot == "obsm":
            return spread_rows(value, made.rows, n_cells)
        missing = {"fill_value": False} if value.dtype == bool else {}
        value = value.set_axis(made.rows).reindex(pd.RangeIndex(n_cells), **missing)
    return value.values if isinstance(value, pd.Series) else value
