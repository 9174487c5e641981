"""The features of a study: which of the files' are the same, and what becomes of those that some files lack."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from scale_tsne._engine.matrix.rows import block_bounds
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._errors import InputError
from scale_tsne._io.readers.marker_channels import COMPENSATED, detector_of
from scale_tsne._io.readers.notes import Report, listed
from scale_tsne._study.features.channels import marker_of
from scale_tsne._study.features.gene_names import gene_keys, name_columns
from scale_tsne._study.features.values import look_at, sample_of


@dataclass
class Listing:
    """One file's features, and the values that were measured for them."""

    path: Path
    var: pd.DataFrame
    matrix: StoredMatrix | None
    report: Report

    @property
    def absent_is_zero(self) -> bool:
        """True of counts, also when they are normalised, and never of intensities or of scaled values."""
        if self.matrix is None or self.report.intensities:
            return False
        return self.matrix.sparse or holds_counts(self.matrix)


def holds_counts(matrix: StoredMatrix) -> bool:
    return look_at(*sample_of(matrix, 32)).kind in ("counts", "levels")


def feature_keys(files: Sequence[Listing], join: str | None) -> list[pd.Index]:
    """For each file, keys that are equal for the same feature. Files with next to nothing in common are refused."""
    if all(file.var is files[0].var for file in files):
        return [files[0].var.index] * len(files)
    if join == "detector":
        keys = [make_index_unique(pd.Index(file.var["channel"].map(detector_of))) for file in files]
    elif all(file.report.intensities for file in files):
        plain = [file.var.index.map(lambda name: marker_of(COMPENSATED.sub("", name)) or name) for file in files]
        keys = [key.where(~key.duplicated(keep=False), file.var.index) for key, file in zip(plain, files, strict=True)]
    else:
        keys = gene_keys([file.var for file in files])
    for file, key in zip(files, keys, strict=True):
        _check_same_markers([files[0], file], [keys[0], key], join)
        numbered = len(key) != len(keys[0]) and all(key.isin(map(str, range(len(key) + 1))))  # they have no names
        if numbered or (join != "outer" and 10 * keys[0].isin(key).sum() < min(len(key), len(keys[0]))):
            raise InputError(
                f"{file.path} ({listed(list(file.var.index), 3)}) and {files[0].path} "
                f"({listed(list(files[0].var.index), 3)}) share too few named features. "
                "Pass files of one species or panel that name their features alike."
            )
    return keys


def _check_same_markers(pair: Sequence[Listing], keys: Sequence[pd.Index], join: str | None) -> None:
    if join is None and all("channel" in file.var for file in pair):
        own = [file.var["channel"][~key.isin(other)] for file, key, other in zip(pair, keys, keys[::-1], strict=True)]
        one, other = ({detector_of(channel): name for name, channel in each.items()} for each in own)
        if both := [f"{one[detector]} or {other[detector]}" for detector in one if detector in other]:
            raise InputError(
                f"{pair[0].path} and {pair[1].path} name the same detectors differently ({listed(both, 4)}). Pass "
                "`join='detector'` if those are the same markers, or `join='inner'` to leave them out."
            )


def match_features(files: Sequence[Listing], join: str | None, report: Report) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """The study's var, and each feature's column in each file, or -1."""
    keys = feature_keys(files, join)
    every = keys[0].append(keys[1:]).unique()
    places = np.array([key.get_indexer(every) for key in keys])
    shared = (places >= 0).all(axis=0)
    names = pd.concat([pd.Series(file.var.index, key) for file, key in zip(files, keys, strict=True)])
    names, kept = names[~names.index.duplicated()], np.ones(len(every), bool)
    # Two genes of one name are numbered, as TBCE and TBCE-1. Without IDs, nothing tells which a file with one has.
    stems = every.str.replace(r"-1$", "", regex=True)
    twins = every.get_indexer(stems)
    unsure = (twins >= 0) & ((places < 0) & (places[:, twins] >= 0)).any(axis=0)
    if unsure.any():
        kept = ~(unsure | every.isin(stems[unsure]))
        report.decisions.append(
            f"Left out, since no IDs tell apart the genes of one name: {listed(list(names[~kept]))}"
        )
    if (partial := kept & ~shared).any():
        what = f"{partial.sum():,} feature(s) that not all files list ({listed(list(names[partial]), 8)})"
        if _takes_union(files, places, partial, join, what):
            report.decisions.append(f"The {what} are kept, with zeros where a file lacks them (see `join`)")
        else:
            report.decisions.append(f"The {what} are left out (see `join`)")
            kept &= shared
    if not kept.any():
        raise InputError("No feature is in all of the files. Pass files of one species or panel.")
    distinct = {id(file.var): file.var.set_axis(key) for file, key in zip(files, keys, strict=True)}
    var = _shared_columns(list(distinct.values()), names[kept])
    return var.set_axis(make_index_unique(pd.Index(names[kept], object))), list(places[:, kept])


def _takes_union(
    files: Sequence[Listing], places: np.ndarray, partial: np.ndarray, join: str | None, what: str
) -> bool:
    lacking = (places[:, partial] < 0).any(axis=1)
    measured = [file.path for file in files if not file.absent_is_zero]
    if join == "outer" and measured:
        raise InputError(f"{measured[0]} holds no counts, so zeros cannot stand for the {what}. Pass `join='inner'`.")
    if join or measured or any(file.report.panel for file in files):
        return join == "outer"
    # The share of cells in which each file finds each feature, and NaN where it does not list it.
    found = np.array([np.append(_detection(file), np.nan)[at] for file, at in zip(files, places, strict=True)])
    complete = ((found == 0).sum(axis=1) > (places >= 0).sum(axis=1) / 50)[lacking]  # it lists what it never found
    if complete.all():
        return False
    # What a sample never detected is rare in the others, and most genes are in all: not so in panels or chosen genes.
    level, shared = np.nanmean(found, axis=0), (places >= 0).all(axis=0)
    overlap = 3 * shared.sum() >= 2 * (places >= 0).sum(axis=1).min()
    if not complete.any() and overlap and np.median(level[partial]) < np.median(level[shared]) / 2:
        return True
    if 50 * partial.sum() <= shared.sum():  # a few that are common, such as a transgene, were not looked for
        return False
    raise InputError(
        f"The files differ in the {what}. Pass `join='outer'` if each lists only the genes that it detected, to fill "
        "in zeros, or `join='inner'` if they are different panels or references, to keep what all share."
    )


def _detection(file: Listing) -> np.ndarray:
    assert file.matrix is not None
    blocks = (file.matrix.take(slice(*span)).read() for span in pairwise(block_bounds(*file.matrix.shape)))
    return np.sum([np.ravel((block != 0).sum(axis=0)) for block in blocks], axis=0) / file.matrix.shape[0]


def _shared_columns(tables: Sequence[pd.DataFrame], names: pd.Series) -> pd.DataFrame:
    """What differs, such as a sample's own means, is not kept. Names and IDs are, from the first file with any."""
    genes = pd.concat(tables).loc[lambda table: table.index.isin(names.index)].groupby(level=0)
    var, agree = genes.first().reindex(names.index), genes.nunique(dropna=False).le(1).all()
    named = {title for table in tables for title in name_columns(table)} - {"channel"}
    var = var.assign(**{title: var[title].astype(object).where(var[title].notna(), names) for title in named})
    return var[[title for title in var if title in named or (agree[title] and all(title in each for each in tables))]]
