"""The features of a study: which are the same, and what becomes of those that some files lack."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from scale_tsne._engine.matrix.blocks import block_bounds
from scale_tsne._engine.matrix.facts import facts_of
from scale_tsne._engine.matrix.stacks import Placing
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._engine.storage.paths import Location
from scale_tsne._errors import InputError
from scale_tsne._io.readers.marker_channels import COMPENSATED, detector_of
from scale_tsne._io.readers.notes import ReadingNotes, listed
from scale_tsne._study.features.channels import marker_of
from scale_tsne._study.features.gene_names import best_namings
from scale_tsne._study.features.values import LIKELY_COUNTS, LOG_BASES, values_of

from .feature_lists import FeatureList
from .feature_union import FeatureUnion


@dataclass
class Listing:
    """One file's features, and the values that were measured for them."""

    path: Location
    feature_list: FeatureList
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


class _Keyed(NamedTuple):
    """A list of features, and the first file that has it."""

    file: Listing
    var: pd.DataFrame
    keys: pd.Index
    """They are equal for the same feature in all lists."""


def check_related(first: Listing, other: Listing, join: str | None) -> None:
    """Refuses two files with next to nothing in common."""
    deque(_keyed_lists([first, other], join), maxlen=0)


def _keyed_lists(files: Sequence[Listing], join: str | None) -> Iterator[_Keyed]:
    """Each distinct list, one at a time. Files with next to nothing in common are refused."""
    lists = _with_keys(files, join)
    first = next(lists)
    yield first
    for other in lists:
        if join is None:
            _check_same_markers(first, other)
        if _share_too_few(first.keys, other.keys, join):
            raise InputError(
                f"{other.file.path} ({listed(list(other.var.index), 3)}) and {first.file.path} "
                f"({listed(list(first.var.index), 3)}) share too few named features. "
                "Pass files of one species or panel that name their features alike."
            )
        yield other


def _with_keys(files: Sequence[Listing], join: str | None) -> Iterator[_Keyed]:
    first_with: dict[FeatureList, Listing] = {}
    for file in files:
        first_with.setdefault(file.feature_list, file)
    keys_of: Callable[[pd.DataFrame], pd.Index]
    if len(first_with) == 1:
        keys_of = attrgetter("index")
    elif join == "detector":
        keys_of = _detector_keys
    elif all(file.report.intensities for file in files):
        keys_of = _marker_keys
    else:
        yield from _with_gene_keys(list(first_with.values()))
        return
    for file in first_with.values():
        var = file.feature_list.load().var
        yield _Keyed(file, var, keys_of(var))


def _with_gene_keys(files: Sequence[Listing]) -> Iterator[_Keyed]:
    namings = (file.feature_list.load().namings for file in files)
    for file, best in zip(files, best_namings(next(namings), namings), strict=True):
        features = file.feature_list.load()
        yield _Keyed(file, features.var, features.namings[best].keys)


def _detector_keys(var: pd.DataFrame) -> pd.Index:
    return make_index_unique(pd.Index(var["channel"].map(detector_of)))


def _marker_keys(var: pd.DataFrame) -> pd.Index:
    """The marker alone, or the whole name where several channels have that marker."""
    markers = var.index.map(lambda name: marker_of(COMPENSATED.sub("", name)) or name)
    return markers.where(~markers.duplicated(keep=False), var.index)


def _share_too_few(first: pd.Index, other: pd.Index, join: str | None) -> bool:
    if len(other) != len(first) and all(str(key).isdecimal() for key in other):
        column_numbers = map(str, range(len(other) + 1))
        if other.isin(column_numbers).all():  # they have no names to go by
            return True
    if join == "outer":
        return False
    n_shared = int((first.get_indexer(other) >= 0).sum())
    return 10 * n_shared < min(len(first), len(other))


def _check_same_markers(one: _Keyed, other: _Keyed) -> None:
    if "channel" not in one.var or "channel" not in other.var:
        return
    only_in_one = _names_by_detector(one.var[~one.keys.isin(other.keys)])
    only_in_other = _names_by_detector(other.var[~other.keys.isin(one.keys)])
    clashes = [
        f"{name} or {only_in_other[detector]}"
        for detector, name in only_in_one.items()
        if detector in only_in_other
    ]
    if clashes:
        raise InputError(
            f"{one.file.path} and {other.file.path} name the same detectors differently "
            f"({listed(clashes, 4)}). Pass `join='detector'` if those are the same markers, "
            "or `join='inner'` to leave them out."
        )


def _names_by_detector(var: pd.DataFrame) -> dict[str, str]:
    return {detector_of(channel): name for name, channel in var["channel"].items()}


def match_features(
    files: Sequence[Listing], join: str | None, report: ReadingNotes
) -> tuple[pd.DataFrame, list[Placing]]:
    """The study's var, and where each file's columns lie in it."""
    union = FeatureUnion()
    for file, var, keys in _keyed_lists(files, join):
        union.add(file.feature_list, var, keys)
    shared = union.shared
    names = union.names

    kept = ~_ambiguous_genes(union)
    if not kept.all():
        report.decisions.append(
            f"Left out, since no IDs tell apart the genes of one name: {listed(list(names[~kept]))}"
        )
    in_some = kept & ~shared
    if in_some.any():
        shown = listed(list(names[in_some]), 8)
        what = f"{in_some.sum():,} feature(s) that not all files list ({shown})"
        if _takes_union(files, union, in_some, join, what):
            outcome = "kept, with zeros where a file lacks them"
        else:
            outcome = "left out"
            kept &= shared
        report.decisions.append(f"The {what} are {outcome} (see `join`)")
    if not kept.any():
        raise InputError("No feature is in all of the files. Pass files of one species or panel.")

    placings = {each: union.placing(each, kept) for each in union.places}
    return union.var(kept), [placings[file.feature_list] for file in files]


def _ambiguous_genes(union: FeatureUnion) -> np.ndarray:
    """A mask. Two genes of one name are numbered, as TBCE and TBCE-1.

    Without IDs, nothing tells which of the two is meant in a file that has only one.
    """
    keys = union.keys
    numbered = np.zeros(len(keys), bool)
    if union.shared.all():
        return numbered
    stems = keys.str.replace(r"-1$", "", regex=True)
    twins = keys.get_indexer(stems)
    for is_listed in map(union.is_in, union.places):
        numbered |= (twins >= 0) & is_listed[twins] & ~is_listed
    return numbered | keys.isin(stems[numbered])


def _takes_union(
    files: Sequence[Listing], union: FeatureUnion, in_some: np.ndarray, join: str | None, what: str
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

    shared = union.shared
    n_listed = np.array([len(union.places[file.feature_list]) for file in files])
    lacks_some = np.array([not union.is_in(file.feature_list)[in_some].all() for file in files])
    n_undetected, level = _detection_in_all(files, union)
    # A file that lists genes which it never found has dropped none for that reason.
    lists_undetected = n_undetected > n_listed / 50
    if lists_undetected[lacks_some].all():
        return False

    # What a sample never detected is rare in the others, and most genes are in all samples.
    # That is not so in panels or chosen genes.
    most_are_shared = 3 * shared.sum() >= 2 * n_listed.min()
    are_rare = most_are_shared and np.median(level[in_some]) < np.median(level[shared]) / 2
    if are_rare and not lists_undetected[lacks_some].any():
        return True
    # A few that are common, such as a transgene, were not looked for.
    if 50 * in_some.sum() <= shared.sum():
        return False
    raise InputError(
        f"The files differ in the {what}. Pass `join='outer'` if each lists only the genes that it "
        "detected, to fill in zeros, or `join='inner'` if they are different panels or references, "
        "to keep what all share."
    )


def _detection_in_all(
    files: Sequence[Listing], union: FeatureUnion
) -> tuple[np.ndarray, np.ndarray]:
    """How many genes each file never detected, and each gene's mean share where it is listed."""
    n_undetected = []
    total = np.zeros(len(union.keys))
    n_files = np.zeros(len(union.keys))
    for file in files:
        shares = _detection(file)
        n_undetected.append(np.count_nonzero(shares == 0))
        places = union.places[file.feature_list]
        total[places] += shares
        n_files[places] += 1
    return np.array(n_undetected), total / n_files


def _detection(file: Listing) -> np.ndarray:
    """The share of the file's cells in which each of its columns is not zero."""
    matrix = file.matrix
    assert matrix is not None
    n_detected = np.zeros(matrix.shape[1], np.int64)
    for first, last in pairwise(block_bounds(*matrix.shape)):
        block = matrix.take(slice(first, last)).read()
        n_detected += np.ravel((block != 0).sum(axis=0))
    return n_detected / matrix.shape[0]
