"""What of the input a job's results would take the place of. A map may replace a map, and nothing else."""

from collections.abc import Sequence

from anndata import AnnData

from .._errors import InputError, warn
from .._options.maps import Options
from .._slots.representation import RECIPE_KEY
from .._slots.results import check_key
from .job import Job

_SLOTS_OF_PCS = ("X_pca", "X_pca_harmony", "pca", RECIPE_KEY)


def check_nothing_is_lost(job: Job, cells: AnnData, maps: Sequence[Options], makes_pcs: bool) -> None:
    for options in maps:
        key = options.obsm_key
        if makes_pcs and key in _SLOTS_OF_PCS:
            raise InputError(f"The new PCs are saved under {key!r}. Give the map another `key_added`.")
        if job.outputs.is_whole_anndata:
            check_key(cells, options.key_added)
        if job.outputs.in_place and job.cells and key in cells.obsm:
            raise InputError(f"A map of some cells would replace the file's obsm[{key!r}]. Name it with `key_added`.")
    if not job.outputs.in_place:
        return
    if job.drops_cells:
        raise InputError("The filters would drop cells from the input itself. Use `output=OUTPUT`.")
    if job.cells and (job.counts or job.correct or job.projection):
        raise InputError("The new values of some cells would pass for those of the whole file. Use `output=OUTPUT`.")
    if job.counts and "X_pca" in cells.obsm and RECIPE_KEY not in cells.uns:
        warn(f"New PCs will replace obsm['X_pca'] of {job.target}. To keep it, stop now and use `output=OUTPUT`.")
