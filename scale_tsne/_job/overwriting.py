"""What of the input a job's results would take the place of. A map may replace a map, and nothing else."""

from collections.abc import Mapping

from anndata import AnnData

from .._anndata.representation import RECIPE_KEY
from .._anndata.results import is_map
from .._errors import InputError, warn
from .job import Job

_SLOTS_OF_PCS = ("X_pca", "pca", RECIPE_KEY)


def check_nothing_is_lost(job: Job, cells: AnnData, makes_pcs: bool) -> None:
    for options in job.maps:
        key = options.obsm_key
        if makes_pcs and key in _SLOTS_OF_PCS:
            raise InputError(f"The new PCs are saved under {key!r}. Give the map another `key_added`.")
        if job.keeps_input and (slot := _taken_by_no_map(cells, key)):
            if job.in_place:
                raise InputError(f"{slot} is no t-SNE map, and would be lost. Choose another `key_added`.")
            warn(f"{slot} is no t-SNE map, but in {job.target} the map takes its place. `key_added` gives another key.")
        if job.in_place and job.cells and key in cells.obsm:
            raise InputError(f"A map of some cells would replace the file's obsm[{key!r}]. Name it with `key_added`.")
    if job.in_place and job.counts is not None:
        if job.cells:
            raise InputError("The PCs of some cells would become the whole file's obsm['X_pca']. Use `output=OUTPUT`.")
        if "X_pca" in cells.obsm and RECIPE_KEY not in cells.uns:
            warn(f"New PCs will replace obsm['X_pca'] of {job.input}. To keep it, stop now and use `output=OUTPUT`.")


def _taken_by_no_map(cells: AnnData, key: str) -> str | None:
    record = cells.uns.get(key)
    if is_map(cells, key) or (isinstance(record, Mapping) and "n_reference" in record):  # the latter was projected
        return None
    return next((f"{slot}[{key!r}]" for slot in ("obsm", "uns") if key in getattr(cells, slot)), None)
