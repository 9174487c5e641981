"""A job's options as a list of steps."""

from collections import Counter
from collections.abc import Sequence
from importlib import import_module

from .._errors import InputError
from .._files.readers import Part
from .._options.maps import Options
from .._slots.study import Study
from .._steps.downsampling import MapSample, PlaceTheRest
from .._steps.maps import MakeMaps
from .._steps.pcs import steps_from_counts
from .._steps.preparing import before_a_search
from .._steps.projection import Project
from .._steps.step import Step
from .job import Job


def steps_of(job: Job, study: Study, reference: Study | None, parts: Sequence[Part]) -> list[Step]:
    steps: list[Step]
    if job.projection and reference:
        steps = [Project(reference, job.projection.options)]
    else:
        for key, count in Counter(key for each in job.maps for key in {each.obsm_key, each.uns_key}).items():
            if count > 1:
                raise InputError(f"{count} maps would be saved as {key!r}. Give each its own key.")
        steps, maps = _before_the_maps(job, study)
        mapping = MakeMaps(maps, replaces_only_maps=job.outputs.is_whole_anndata)
        ends = [part.rows.stop for part in parts]
        steps += [MapSample(mapping, job.downsample, ends), PlaceTheRest(maps)] if job.downsample else [mapping]
    for name, options in job.further.items():
        steps += import_module(f".._steps.{name}", __package__).steps_of_a_job(options, job.made)
    return steps


def _before_the_maps(job: Job, study: Study) -> tuple[list[Step], list[Options]]:
    if job.counts is None:
        return before_a_search(study, job.maps, job.correct)
    if not any(each.takes_default or each.use_rep in ("X_pca", "X_pca_harmony") for each in job.maps):
        raise InputError(
            "`counts` makes PCs, but the options name something else to embed. "
            "Leave one of them out; for counts in a layer, pass `layer`."
        )
    return steps_from_counts(study, job.counts), list(job.maps)
