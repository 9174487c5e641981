"""The one reader of records, and what they tell of the object as it is now."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from scale_tsne._errors import InputError
from scale_tsne._study.fingerprints import GONE, Fingerprint
from scale_tsne._study.study import Study

from .kinds import (
    CORRECTION_KEY,
    FORMAT_VERSION,
    KINDS,
    RECIPE_KEY,
    Correction,
    GraphRecord,
    Origin,
    Recipe,
    Record,
    shown,
)
from .migrations import from_version_1, matrices_in, step_of

Kind = TypeVar("Kind", bound=Record)


def read_record(study: Study, key: str, kind: type[Kind]) -> Kind | None:
    """uns[key] in today's format, if it is a record at all."""
    if not isinstance(study.uns.get(key), Mapping):
        return None
    fields = in_memory(study.uns[key])
    if fields.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"uns[{key!r}] was written by a newer scale_tsne. Upgrade to read it.")
    try:
        if fields.get("format_version") == 1 and step_of(fields):
            fields = from_version_1(fields, key, study, partial(_origin_unless_newer, study))
        return kind.model_validate(fields)
    except (ValidationError, KeyError) as error:
        field = error.errors()[0]["loc"][0] if isinstance(error, ValidationError) else error.args[0]
        raise InputError(f"uns[{key!r}] is damaged: see its {field!r}. Delete it, or run its step again.") from None


def our_records(study: Study, *steps: str) -> Iterator[tuple[str, Record]]:
    """The records of these steps, or of all, with their keys."""
    for key, fields in study.uns.items():
        if (step := step_of(fields)) and step in (steps or [step]):
            record = read_record(study, key, KINDS.get(step, Record))
            yield from [(key, record)] if record else []


def is_replaced(study: Study, key: str, then: Fingerprint) -> bool:
    """Whether another matrix now lies under this key. A choice of the cells is the same matrix."""
    return not then.n_rows or (study.has_matrix(key) and not then.covers(study.fingerprint(key, then.width)))


def maker_of(study: Study, key: str) -> tuple[str, Record] | None:
    """The record of the step that made what obsm[key] now holds, with its key in uns."""
    for name, fields in study.uns.items():
        if key in study.obsm and key in matrices_in(fields):
            record = read_record(study, name, KINDS.get(step_of(fields), Record))
            if record and record.matrices.get(key, GONE).covers(study.fingerprint(key)):
                return name, record
    return None


def is_ours(study: Study, path: str) -> bool:
    """Whether an entry such as "obsm/X_pca" is as a step of ours left it."""
    slot, key = path.split("/", 1)
    if (slot == "uns" and step_of(study.uns.get(key))) or (slot == "obsm" and maker_of(study, key)):
        return True
    # What lies beside a matrix is overwritten with it, as varm["PCs"] is by scanpy's PCA. Columns are not.
    return any(
        path in record.wrote
        and (slot in ("obs", "var") or not any(is_replaced(study, *each) for each in record.matrices.items()))
        for _, record in our_records(study)
    )


def origin_of(study: Study, key: str, width: int | None = None) -> Origin:
    """What a result that is now made from this matrix has to record."""
    now, history, corrected = study.fingerprint(key, width), list(_how_it_was_read(study)) if key == "X" else [], False
    if found := maker_of(study, key):
        maker = found[1]
        history, corrected = [*maker.history, *maker.methods], maker.step == "correction"
        history += cells_chosen(now.n_rows, maker.matrices[key].n_rows)
    return Origin(key=key, fingerprint=now, history=history, corrected=corrected)


def history_of_column(study: Study, column: str) -> list[str]:
    """The steps that led to a column of obs, if one of ours wrote it for these very cells."""
    makers = (each for _, each in our_records(study) if f"obs/{column}" in each.wrote and each.n_cells == study.n_obs)
    return next(([*maker.history, *maker.methods] for maker in makers), [])


def graph_signature(study: Study) -> str | None:
    return graph.signature if (graph := read_record(study, "neighbors", GraphRecord)) else None


def cells_chosen(now: int, before: int) -> list[str]:
    return [f"Of those {before:,} cells, {now:,} were then chosen."] if now < before else []


def stored_recipe(study: Study) -> Recipe | None:
    return read_record(study, RECIPE_KEY, Recipe) if step_of(study.uns.get(RECIPE_KEY)) else None


def recipe_of(study: Study) -> Recipe | None:
    """The recipe, unless other PCs have taken the place of its own."""
    recipe = stored_recipe(study)
    return None if recipe is None or is_replaced(study, "X_pca", recipe.matrices["X_pca"]) else recipe


def correction_of(study: Study, key: str | None = None) -> Correction | None:
    """The correction that made obsm[key]. By default the latest, unless it or its source has been replaced."""
    if key is not None:
        return found[1] if (found := maker_of(study, key)) and isinstance(found[1], Correction) else None
    latest = read_record(study, CORRECTION_KEY, Correction)
    if latest is None or latest.key not in study.obsm or is_replaced(study, latest.key, latest.matrices[latest.key]):
        return None
    return None if latest.made_from is None or is_gone(study, latest.made_from) else latest


def is_overtaken(study: Study, graph: GraphRecord) -> bool:
    """Whether PCs or a correction of ours came after the usual graph."""
    return any(each and each.older_graph == graph.signature for each in (correction_of(study), recipe_of(study)))


def is_gone(study: Study, origin: Origin) -> bool:
    return is_replaced(study, origin.key, origin.fingerprint)


def in_memory(value: Any) -> Any:
    """anndata's read_lazy leaves even the arrays of uns on disk, and R stores a number as an array of one."""
    if hasattr(value, "to_memory"):
        return value.to_memory()
    if isinstance(value, Mapping):
        return {key: in_memory(item) for key, item in value.items()}
    value = value.compute() if hasattr(value, "compute") else value
    alone = isinstance(value, np.ndarray | np.generic) and value.size == 1 and value.ndim < 2 and not value.dtype.names
    return value.item() if alone else value


def _how_it_was_read(study: Study) -> Iterator[str]:
    if "compensation" in study.uns:
        yield "Values were compensated with each file's spillover matrix."
    if "arcsinh" in study.uns:
        cofactors = np.unique(in_memory(study.uns["arcsinh"])["cofactor"])
        how = f"cofactor {shown(cofactors)}" if len(cofactors) == 1 else "a cofactor for each channel"
        yield f"Values were transformed by the inverse hyperbolic sine, with {how}."


def _origin_unless_newer(study: Study, key: str, width: int | None) -> Origin:
    """For a record without fingerprints. Its matrix is today's, unless that was made later, or its maker disowns it."""
    claims = [name for name, fields in study.uns.items() if key in matrices_in(fields)]
    found = maker_of(study, key)
    if not study.has_matrix(key) or (claims and not (found and study.uns[found[0]]["format_version"] == 1)):
        return Origin(key=key, fingerprint=Fingerprint(width=width or 0))
    return origin_of(study, key, width)
