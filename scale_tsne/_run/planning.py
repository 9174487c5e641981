"""A job as a list of steps."""

from collections.abc import Sequence

from scale_tsne._errors import InputError
from scale_tsne._io.readers import Part
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.downsampling import MapSample, PlaceTheRest
from scale_tsne._steps.maps import KeepMap, MakeMaps
from scale_tsne._steps.optional import requested_steps
from scale_tsne._steps.optional.doublets import without_doublets
from scale_tsne._steps.pcs.left_out import takes_our_pcs
from scale_tsne._steps.pcs.lineage import steps_from_counts
from scale_tsne._steps.plan import in_order
from scale_tsne._steps.preparing import before_a_search
from scale_tsne._steps.projection.project import Project
from scale_tsne._steps.step import MATRIX, Step
from scale_tsne._steps.values import KeepWord
from scale_tsne._study.study import Study

from .files import JobFiles
from .job import Job
from .lineages import split_lineage


def steps_of(
    job: Job, files: JobFiles, study: Study, reference: Study | None, parts: Sequence[Part]
) -> list[Step]:
    if job.only_compares:
        return requested_steps(files.step_options, [])
    # The recipe of new PCs records it too.
    word = [KeepWord(job.layer)] if job.input.values and not job.counts else []
    job, lineage = split_lineage(job, study)
    if job.project and reference:
        optional = _optional_steps(job, files, job.all_maps, lineage)
        return [*word, Project(reference, job.project), *in_order(optional)]

    preparing, maps = _before_the_maps(job, study)
    optional = _optional_steps(job, files, maps, lineage)
    making = MakeMaps(maps, replaces_only_maps=files.is_whole_anndata)
    mapping: list[Step] = [making]
    has_other_work = optional or files.is_fcs or job.output.obs
    may_keep_the_map = has_other_work and not job.asks_for_a_map
    if job.downsample:
        ends = [part.rows.stop for part in parts]
        mapping = [MapSample(making, job.downsample, ends), PlaceTheRest(maps)]
    elif may_keep_the_map and (keeping := KeepMap.if_current(study)):
        mapping = [keeping]
        if not any(MATRIX in step.reads for step in optional):
            preparing = []
    return [*word, *preparing, *in_order([*optional, *mapping])]


def _optional_steps(
    job: Job, files: JobFiles, maps: Sequence[MapOptions], lineage: Step | None
) -> list[Step]:
    """The job's clustering may have changed since its files were located."""
    asked = files.step_options | {"leiden": job.leiden}
    steps = requested_steps({name: options for name, options in asked.items() if options}, maps)
    return [lineage, *steps] if lineage else steps


def _before_the_maps(job: Job, study: Study) -> tuple[list[Step], list[MapOptions]]:
    maps = job.all_maps
    if job.recipe is None:
        return before_a_search(study, maps, job.correct, job.correct_strength)
    if not any(map(takes_our_pcs, maps)):
        raise InputError(
            "`counts` makes PCs, but the options name something else to embed. "
            "Leave one of them out; for counts in a layer, pass `layer`."
        )
    steps = steps_from_counts(study, job.recipe)
    if job.drops_doublets:
        steps = without_doublets(steps, job.doublets)
    return steps, maps
