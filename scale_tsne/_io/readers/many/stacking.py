"""The samples of a study below each other: which matrices are kept, and one table of the cells."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from pandas.api.types import union_categoricals

from scale_tsne._engine.matrix.stacks import Placing, Stack
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._errors import InputError
from scale_tsne._io.readers.columns import categories
from scale_tsne._io.readers.notes import ReadingNotes, listed
from scale_tsne._study.anndata.objects import assemble

from .joining import Listing, match_features
from .samples import Sample, differ_in_kind, with_like_values

# Each file's were made in a space of its own, so they must not pass for the study's.
_OWN_SPACE = re.compile(r"(x_)?(pca|tsne|umap).*", re.I)


def stack_samples(
    samples: Sequence[Sample], names: Sequence[str], join: str | None, report: ReadingNotes
) -> AnnData:
    samples = with_like_values(samples, report)
    files = [sample.features for sample in samples]
    without_x = [file.path for file in files if file.matrix is None]
    if 0 < len(without_x) < len(files):
        raise InputError(
            f"{without_x[0]} has no X of numbers, unlike the other files. Leave it out."
        )
    var, placings = match_features(files, join, report)
    if "cofactor" in files[0].feature_list.load().var and "cofactor" not in var:
        raise InputError(
            "`cofactor` gives a marker different values in different files. "
            "Name them: CD3=150,CD4=500."
        )
    matrix, slots = _stack_matrices(samples, placings, join, report)
    uns: dict[str, object] = {}
    for sample in reversed(samples):  # the first file's entries prevail
        uns |= sample.uns
    if "cofactor" in var:
        uns["arcsinh"] = {"cofactor": var["cofactor"].to_numpy()}
    obs = _stack_cells([sample.obs for sample in samples], names, report)
    return assemble(matrix, obs, var, uns=uns, **slots)


def _stack_matrices(
    samples: Sequence[Sample], placings: list[Placing], join: str | None, report: ReadingNotes
) -> tuple[object, dict[str, dict[str, object]]]:
    """X, and the layers, obsm and raw that all files have alike. `placings` are each file's."""
    files = [sample.features for sample in samples]
    fills_in_zeros = any(placing.places is not None for placing in placings)
    matrix = None
    slots: dict[str, dict[str, object]] = {"layers": {}, "obsm": {}}
    left_out = []
    for key in dict.fromkeys(key for sample in samples for key in sample.matrices):
        parts = [sample.matrices[key] for sample in samples if key in sample.matrices]
        slot, _, name = key.partition("/")
        is_in_all = len(parts) == len(samples) and not differ_in_kind(samples, key)
        if not is_in_all or not _are_alike(slot, parts, files, fills_in_zeros):
            left_out.append(key)
        elif slot == "X":
            matrix = Stack.of(parts, placings).as_dask()
        elif slot == "layers":
            slots[slot][name] = Stack.of(parts, placings).as_dask()
        elif slot == "obsm":
            slots[slot][_name_in_obsm(name, report)] = Stack.of(parts).as_dask()
        else:
            raw_files = [sample.raw for sample in samples if sample.raw]
            raw_var, raw_placings = match_features(raw_files, join, report)
            slots["raw"] = {"X": Stack.of(parts, raw_placings).as_dask(), "var": raw_var}
    if left_out:
        report.decisions.append(f"Left out, since the files differ in it: {listed(left_out)}")
    return matrix, slots


def _are_alike(
    slot: str, parts: Sequence[StoredMatrix], files: Sequence[Listing], fills_in_zeros: bool
) -> bool:
    """Whether the files' matrices can be stacked."""
    if slot == "obsm":
        return len({part.shape[1] for part in parts}) == 1
    if slot == "layers" and fills_in_zeros:
        return replace(files[0], matrix=parts[0]).absent_is_zero
    return True


def _name_in_obsm(name: str, report: ReadingNotes) -> str:
    if not _OWN_SPACE.fullmatch(name):
        return name
    new_name = f"{name}_per_file"
    report.notes.append(
        f"Each file's own obsm/{name} is kept as obsm[{new_name!r}]: files need not share its axes"
    )
    return new_name


def _stack_cells(
    tables: Sequence[pd.DataFrame], samples: Sequence[str], report: ReadingNotes
) -> pd.DataFrame:
    """Every column that any file has. Names that would repeat get their sample's as a suffix."""
    titles = list(dict.fromkeys(title for table in tables for title in table))
    in_some = [title for title in titles if not all(title in table for table in tables)]
    if in_some:
        report.notes.append(
            f"Columns of obs that only some files have, empty for the others: {listed(in_some)}"
        )
    names = [table.index.to_numpy(object) for table in tables]
    index = pd.Index(np.concatenate(names), dtype=object)
    if not index.is_unique:
        names = [own + f"_{sample}" for own, sample in zip(names, samples, strict=True)]
        index = make_index_unique(pd.Index(np.concatenate(names), dtype=object))
        report.notes.append(f"Cell names repeat, so each ends in its sample's: {listed(index, 2)}")
    columns = {title: _stack_column(title, tables).array for title in titles}
    return pd.DataFrame(columns, index=index.copy(deep=False))


def _stack_column(title: str, tables: Sequence[pd.DataFrame]) -> pd.Series:
    pieces = [
        table[title] if title in table else pd.Series(np.nan, range(len(table)), np.float32)
        for table in tables
    ]
    of_one_type = all(piece.dtype == pieces[0].dtype for piece in pieces)
    all_numbers = all(piece.dtype.kind in "iuf" for piece in pieces)
    if of_one_type or all_numbers:
        return pd.concat(pieces, ignore_index=True)
    labelled = [categories(piece) for piece in pieces]
    return pd.Series(union_categoricals(labelled, sort_categories=True))
