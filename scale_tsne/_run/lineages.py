"""A job that clusters some of a study's cells leaves the study's own clusters as they are."""

from scale_tsne._options.counts import AS_THE_STUDY, DECLINED, CountsOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.maps import KeepMap
from scale_tsne._steps.optional.leiden import FindClusters, search_for
from scale_tsne._steps.pcs.left_out import without_empty_cells
from scale_tsne._steps.subclusters import ClusterLineage
from scale_tsne._study.study import Study

from .files import JobFiles
from .job import Job


def sparing_parents(job: Job, files: JobFiles, study: Study) -> Job:
    """The clusters of `cells` join the column that chose them, if they would replace others.

    In place and beside a stored map, `cells` means what `restrict_to` does.
    """
    cells, leiden = job.input.cells, job.leiden
    if not (cells and leiden and files.is_whole_anndata) or leiden.restrict_to:
        return job
    would_replace = any(study.has(f"obs/{name}") for name in leiden.columns)
    key = f"{leiden.key_added}_R" if would_replace else leiden.key_added
    leiden = leiden.replacing(restrict_to=cells, key_added=key)
    if job.output.in_place and _keeps_the_map(job, study):  # so only the clusters are wanted
        all_cells = job.input.model_copy(update={"cells": None})
        return job.model_copy(update={"leiden": leiden, "input": all_cells})
    return job.model_copy(update={"leiden": leiden}) if would_replace else job


def _keeps_the_map(job: Job, study: Study) -> bool:
    if job.maps or job.tsne.model_fields_set or job.downsample or job.drops_cells or job.project:
        return False
    return KeepMap.if_current(without_empty_cells(study)) is not None


def split_lineage(job: Job, study: Study) -> tuple[Job, ClusterLineage | None]:
    """The job for the whole study, and the step for a lineage within it, if there is one.

    Where the stored map is kept, the options of new PCs and of a correction are the lineage's.
    """
    leiden = job.leiden
    if not (leiden and leiden.restrict_to) or leiden.restrict_to == job.input.cells:
        return job, None
    if leiden.neighbors_key or job.all_maps[0].is_of_graph:
        return job, None
    clustering = FindClusters(leiden)
    rest = job.model_copy(update={"leiden": None})
    if job.input.cells or not _keeps_the_map(job, study):
        counts = CountsOptions(correct=DECLINED if job.correct is DECLINED else AS_THE_STUDY)
        return rest, ClusterLineage(clustering, search_for(job.all_maps[0]), counts)
    counts = job.recipe or CountsOptions(correct=job.correct, correct_strength=job.correct_strength)
    lineage = ClusterLineage(clustering, MapOptions(), counts, from_counts=job.counts is not None)
    unchanged = {"counts": None, "correct": AS_THE_STUDY, "correct_strength": None}
    return rest.model_copy(update=unchanged), lineage
