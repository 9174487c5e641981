"""A job's options as a list of steps."""

from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from itertools import takewhile

from scale_tsne._errors import InputError
from scale_tsne._io.readers import Part
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.downsampling import MapSample, PlaceTheRest
from scale_tsne._steps.maps import KeepMap, MakeMaps
from scale_tsne._steps.pcs.from_counts import steps_from_counts
from scale_tsne._steps.preparing import before_a_search
from scale_tsne._steps.projection.project import Project
from scale_tsne._steps.step import Step
from scale_tsne._study.study import Study

from .job import Job


def steps_of(job: Job, study: Study, reference: Study | None, parts: Sequence[Part]) -> list[Step]:
    if job.projection and reference:
        return [Project(reference, job.projection.options), *_further(job, job.made)]
    for key, count in Counter(key for each in job.maps for key in {each.obsm_key, each.uns_key}).items():
        if count > 1:
            raise InputError(f"{count} maps would be saved as {key!r}. Give each its own key.")
    (steps, maps), ends = _before_the_maps(job, study), [part.rows.stop for part in parts]
    making = MakeMaps(maps, replaces_only_maps=job.outputs.is_whole_anndata)
    mapping: list[Step] = [MapSample(making, job.downsample, ends), PlaceTheRest(maps)] if job.downsample else [making]
    asks_for_map = job.counts or job.correct or job.cells or job.downsample or job.maps[0].model_fields_set
    if job.further and not asks_for_map and KeepMap.can(study):
        steps, mapping = steps if "leiden" in job.further else [], [KeepMap()]
    further = _further(job, maps)
    early = list(takewhile(lambda step: not step.follows_maps, further))
    return [*steps, *early, *mapping, *further[len(early) :]]


def _further(job: Job, maps: Sequence[MapOptions]) -> list[Step]:
    modules = {name: import_module(f"scale_tsne._steps.optional.{name}") for name in job.further}
    return [step for name, options in job.further.items() for step in modules[name].steps_of_a_job(options, maps)]


def _before_the_maps(job: Job, study: Study) -> tuple[list[Step], list[MapOptions]]:
    if job.counts is None:
        return before_a_search(study, job.maps, job.correct)
    if not any(each.takes_default or each.use_rep in ("X_pca", "X_pca_harmony") for each in job.maps):
        raise InputError(
            "`counts` makes PCs, but the options name something else to embed. "
            "Leave one of them out; for counts in a layer, pass `layer`."
        )
    return steps_from_counts(study, job.counts), list(job.maps)
