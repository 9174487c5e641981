"""The features of a study: which are the same, and what becomes of those that some files lack."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from scale_tsne._engine.matrix.blocks import block_bounds
from scale_tsne._engine.matrix.facts import facts_of
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._engine.storage.paths import Location
from scale_tsne._errors import InputError
from scale_tsne._io.readers.marker_channels import COMPENSATED, detector_of
from scale_tsne._io.readers.notes import ReadingNotes, listed
from scale_tsne._study.features.channels import marker_of
from scale_tsne._study.features.gene_names import gene_keys, name_columns
from scale_tsne._study.features.values import LIKELY_COUNTS, LOG_BASES, values_of


@dataclass
class Listing:
    """One file's features, and the values that were measured for them."""

    path: Location
    var: pd.DataFrame
    matrix: StoredMatrix | None
    report: ReadingNotes

    @property
    def absent_is_zero(self) -> bool:
        """True of counts, also logged ones, and never of intensities or of scaled values."""
        if self.matrix is None or self.report.intensities:
            return False
        if self.matrix.sparse:
            return True
        kind = values_of(facts_of(self.matrix), self.matrix.shape[1]).kind
        return kind in (*LIKELY_COUNTS, *LOG_BASES)


def feature_keys(files: Sequence[Listing], join: str | None) -> list[pd.Index]:
    """For each file, keys that are equal for the same feature.

    Files with next to nothing in common are refused.
    """
    first = files[0]
    if all(file.var is first.var for file in files):
        return [first.var.index] * len(files)
    if join == "detector":
        keys = [_detector_keys(file.var) for file in files]
    elif all(file.report.intensities for file in files):
        keys = [_marker_keys(file.var) for file in files]
    else:
        keys = gene_keys([file.var for file in files])
    for file, own_keys in zip(files, keys, strict=True):
        if join is None:
            _check_same_markers(first, keys[0], file, own_keys)
        if _share_too_few(keys[0], own_keys, join):
            raise InputError(
                f"{file.path} ({listed(list(file.var.index), 3)}) and {first.path} "
                f"({listed(list(first.var.index), 3)}) share too few named features. "
                "Pass files of one species or panel that name their features alike."
            )
    return keys


def _detector_keys(var: pd.DataFrame) -> pd.Index:
    return make_index_unique(pd.Index(var["channel"].map(detector_of)))


def _marker_keys(var: pd.DataFrame) -> pd.Index:
    """The marker alone, or the whole name where several channels have that marker."""
    markers = var.index.map(lambda name: marker_of(COMPENSATED.sub("", name)) or name)
    return markers.where(~markers.duplicated(keep=False), var.index)


def _share_too_few(first: pd.Index, other: pd.Index, join: str | None) -> bool:
    if len(other) != len(first):
        column_numbers = map(str, range(len(other) + 1))
        if other.isin(column_numbers).all():  # they have no names to go by
            return True
    if join == "outer":
        return False
    n_shared = first.isin(other).sum()
    return 10 * n_shared < min(len(first), len(other))


def _check_same_markers(
    one: Listing, one_keys: pd.Index, other: Listing, other_keys: pd.Index
) -> None:
    if "channel" not in one.var or "channel" not in other.var:
        return
    only_in_one = _names_by_detector(one, ~one_keys.isin(other_keys))
    only_in_other = _names_by_detector(other, ~other_keys.isin(one_keys))
    clashes = [
        f"{name} or {only_in_other[detector]}"
        for detector, name in only_in_one.items()
        if detector in only_in_other
    ]
    if clashes:
        raise InputError(
            f"{one.path} and {other.path} name the same detectors differently "
            f"({listed(clashes, 4)}). Pass `join='detector'` if those are the same markers, "
            "or `join='inner'` to leave them out."
        )


def _names_by_detector(file: Listing, chosen: np.ndarray) -> dict[str, str]:
    return {detector_of(channel): name for name, channel in file.var["channel"][chosen].items()}


def match_features(
    files: Sequence[Listing], join: str | None, report: ReadingNotes
) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """The study's var, and each feature's column in each file, or -1."""
    keys = feature_keys(files, join)
    all_keys = keys[0].append(keys[1:]).unique()
    places = np.array([own.get_indexer(all_keys) for own in keys])  # a row for each file
    shared = (places >= 0).all(axis=0)
    names = _first_names(files, keys)

    kept = ~_ambiguous_genes(all_keys, places)
    if not kept.all():
        report.decisions.append(
            f"Left out, since no IDs tell apart the genes of one name: {listed(list(names[~kept]))}"
        )
    in_some = kept & ~shared
    if in_some.any():
        shown = listed(list(names[in_some]), 8)
        what = f"{in_some.sum():,} feature(s) that not all files list ({shown})"
        if _takes_union(files, places, in_some, join, what):
            outcome = "kept, with zeros where a file lacks them"
        else:
            outcome = "left out"
            kept &= shared
        report.decisions.append(f"The {what} are {outcome} (see `join`)")
    if not kept.any():
        raise InputError("No feature is in all of the files. Pass files of one species or panel.")

    tables = {id(file.var): file.var.set_axis(own) for file, own in zip(files, keys, strict=True)}
    var = _shared_columns(list(tables.values()), names[kept])
    var = var.set_axis(make_index_unique(pd.Index(names[kept], object)))
    return var, list(places[:, kept])


def _first_names(files: Sequence[Listing], keys: Sequence[pd.Index]) -> pd.Series:
    """For each key, the feature's name in the first file that lists it."""
    names = pd.concat(pd.Series(file.var.index, own) for file, own in zip(files, keys, strict=True))
    return names[~names.index.duplicated()]


def _ambiguous_genes(keys: pd.Index, places: np.ndarray) -> np.ndarray:
    """A mask. Two genes of one name are numbered, as TBCE and TBCE-1.

    Without IDs, nothing tells which of the two is meant in a file that has only one.
    """
    stems = keys.str.replace(r"-1$", "", regex=True)
    twins = keys.get_indexer(stems)
    has_only_the_twin = (places < 0) & (places[:, twins] >= 0)
    numbered = (twins >= 0) & has_only_the_twin.any(axis=0)
    return numbered | keys.isin(stems[numbered])


def _takes_union(
    files: Sequence[Listing], places: np.ndarray, in_some: np.ndarray, join: str | None, what: str
) -> bool:
    """Whether the features that are only `in_some` files are kept. `what` tells the user which."""
    without_counts = [file.path for file in files if not file.absent_is_zero]
    if join == "outer" and without_counts:
        raise InputError(
            f"{without_counts[0]} holds no counts, so zeros cannot stand for the {what}. "
            "Pass `join='inner'`."
        )
    if join or without_counts or any(file.report.panel for file in files):
        return join == "outer"

    is_listed = places >= 0
    n_listed = is_listed.sum(axis=1)
    shared = is_listed.all(axis=0)
    detection = np.array([_detection(file, own) for file, own in zip(files, places, strict=True)])
    # A file that lists genes which it never found has dropped none for that reason.
    lists_undetected = (detection == 0).sum(axis=1) > n_listed / 50
    lacks_some = ~is_listed[:, in_some].all(axis=1)
    if lists_undetected[lacks_some].all():
        return False

    # What a sample never detected is rare in the others, and most genes are in all samples.
    # That is not so in panels or chosen genes.
    most_are_shared = 3 * shared.sum() >= 2 * n_listed.min()
    if most_are_shared and not lists_undetected[lacks_some].any():
        level = np.nanmean(detection, axis=0)
        if np.median(level[in_some]) < np.median(level[shared]) / 2:
            return True
    # A few that are common, such as a transgene, were not looked for.
    if 50 * in_some.sum() <= shared.sum():
        return False
    raise InputError(
        f"The files differ in the {what}. Pass `join='outer'` if each lists only the genes that it "
        "detected, to fill in zeros, or `join='inner'` if they are different panels or references, "
        "to keep what all share."
    )


def _detection(file: Listing, columns: np.ndarray) -> np.ndarray:
    """The share of the file's cells in which each of these columns is not zero; NaN for -1."""
    matrix = file.matrix
    assert matrix is not None
    n_detected = np.zeros(matrix.shape[1], np.int64)
    for first, last in pairwise(block_bounds(*matrix.shape)):
        block = matrix.take(slice(first, last)).read()
        n_detected += np.ravel((block != 0).sum(axis=0))
    shares = n_detected / matrix.shape[0]
    return np.append(shares, np.nan)[columns]


def _shared_columns(tables: Sequence[pd.DataFrame], names: pd.Series) -> pd.DataFrame:
    """The columns of var on which the files agree, which a sample's own means are not.

    Names and IDs are kept in any case, from the first file with any.
    """
    stacked = pd.concat(tables)
    stacked = stacked.loc[stacked.index.isin(names.index)]
    by_feature = stacked.groupby(level=0)
    var = by_feature.first().reindex(names.index)
    agree = by_feature.nunique(dropna=False).le(1).all()
    naming = {title for table in tables for title in name_columns(table)} - {"channel"}
    for title in naming:
        var[title] = var[title].astype(object).where(var[title].notna(), names)

    def is_shared(title: str) -> bool:
        return agree[title] and all(title in table for table in tables)

    return var[[title for title in var if title in naming or is_shared(title)]]
