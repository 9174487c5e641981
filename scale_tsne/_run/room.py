"""Finds a lack of room for a job's results before the work."""

from scale_tsne._io.readers import Input
from scale_tsne._io.saving.targets import bytes_to_copy, bytes_to_write, check_room, resolved
from scale_tsne._study.study import Study

from .files import JobFiles
from .job import Job

_BYTES_A_VALUE = 4
_BYTES_OF_A_GRAPH = 100  # for each cell and each of its two matrices, at scanpy's default size


def check_room_for_results(job: Job, files: JobFiles, source: Input, planned: Study) -> None:
    """`planned` has stand-ins for them. Cells that the filters will drop still count."""
    if files.is_fcs or job.only_compares:  # FCS is checked with its events
        return
    target = resolved(files.target)
    if not files.is_whole_anndata:
        n_axes = sum(planned.obsm[options.obsm_key].shape[1] for options in job.all_maps)
        check_room(target, _BYTES_A_VALUE * planned.n_obs * n_axes)
        return
    if source.lazy:
        size = bytes_to_copy(files.inputs[0].resolve(), target)
    else:
        size = bytes_to_write(source.adata, target)
    for path, stand_in in planned.entries.items():
        if path.startswith("obsm/"):
            size += _BYTES_A_VALUE * stand_in.size
        elif path.startswith("obsp/"):
            size += _BYTES_OF_A_GRAPH * planned.n_obs
    check_room(target, size)
