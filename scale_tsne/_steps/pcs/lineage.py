"""Some of a study's cells, such as one lineage, get new PCs by the study's whole recipe."""

from typing import Any

import numpy as np

from scale_tsne._errors import InputError
from scale_tsne._options.counts import AS_THE_STUDY, CountsOptions
from scale_tsne._steps.correction import Correct, Correction, check_strength, correction_of
from scale_tsne._steps.step import Say, Step
from scale_tsne._study.features.matrix import key_of, other_places
from scale_tsne._study.records.model import Record
from scale_tsne._study.study import Study

from .cell_filters import allowed_cells
from .from_counts import MakePCs
from .recipe import Recipe, earlier_recipe
from .unit_length import ToUnitLength


def steps_from_counts(
    study: Study, options: CountsOptions, allowed: np.ndarray | None = None, is_a_part: bool = False
) -> list[Step]:
    """The PCs, and their correction. `allowed` is a mask of cells that is no column of obs.

    With `is_a_part` the cells take the study's recipe even if they are all of its cells.
    """

    def is_a_part_of(whole: Record) -> bool:
        drops_cells = options.drops_cells or allowed is not None
        return is_a_part or drops_cells or study.n_obs < whole.n_cells

    lines: list[str] = []
    recipe = earlier_recipe(study)
    if recipe and is_a_part_of(recipe):
        options = _with_recipe(study, options, recipe, lines)
    correction = correction_of(study)
    inherits_batches = correction and options.correct == AS_THE_STUDY and is_a_part_of(correction)
    check_strength(options.correct_strength, is_corrected=bool(options.correct or inherits_batches))
    if correction and options.correct == AS_THE_STUDY:
        if inherits_batches:
            cells = allowed_cells(study, options, allowed)
            columns = batches_among(study, cells, correction, lines)
            strength = options.correct_strength or correction.params.strength
            options = options.replacing(correct=columns, correct_strength=strength)
        else:
            lines.append(
                "The new PCs are not corrected. The earlier ones were, for "
                f"{_named(correction)}; `correct` does so again"
            )
    if options.scale:
        options = options.replacing(flavor="scanpy")
    steps: list[Step] = [*map(Say, lines), MakePCs(options, allowed)]
    if options.flavor != "scanpy":
        steps.append(ToUnitLength())
    if options.correct:
        steps.append(Correct(options.correct, strength=options.correct_strength))
    return steps


def _with_recipe(
    study: Study, options: CountsOptions, recipe: Recipe, lines: list[str]
) -> CountsOptions:
    given = set(options.model_fields_set)
    if options.mask:  # there are two ways to the genes
        given |= {"n_top_genes", "batch_key"}
    elif given & {"n_top_genes", "batch_key"}:
        given.add("mask")
    if options.scale or options.flavor == "balanced":  # scaling is a step of scanpy's recipe
        given |= {"flavor", "scale"}
    asked = dict(recipe.asked)
    if recipe.params.flavor == "scanpy":  # also from when that was the default
        asked["flavor"] = "scanpy"
    inherited = {}
    for name, value in asked.items():
        if name in given:
            continue
        if _is_still_there(study, name, value):
            inherited[name] = value
        else:
            lines.append(f"The study's PCs had `{name}={value!r}`, which is gone, so these do not")
    if inherited:
        named = ", ".join(f"`{name}={value!r}`" for name, value in inherited.items())
        lines.append(f"These cells are of a study whose PCs had {named}, and so do theirs")
    return options.replacing(**inherited)


def _is_still_there(study: Study, name: str, value: Any) -> bool:
    if name == "layer":
        return key_of(study, value) in ("X", *other_places(study))
    if name == "mask":
        return study.has(f"var/{value}")
    if name == "batch_key":
        return study.has(f"obs/{value}")
    return True


def batches_among(
    study: Study, cells: np.ndarray, correction: Correction, lines: list[str]
) -> tuple[str, ...]:
    """The columns that the study was corrected for, and in which these cells differ."""
    if missing := set(correction.batches) - set(study.columns("obs")):
        raise InputError(
            f"The study was corrected for {min(missing)!r}, which obs no longer has. Name the "
            "batches with `correct`, or decline with `correct=False`."
        )
    columns = tuple(
        name for name in correction.batches if study.column("obs", name)[cells].nunique() > 1
    )
    fate = "and so are they; `correct=False` declines"
    if not columns:
        fate = "but are of one batch, so they are not"
    lines.append(f"These cells are of a study that was corrected for {_named(correction)}, {fate}")
    return columns


def _named(correction: Correction) -> str:
    return " and ".join(map(repr, correction.batches))
