"""What is kept of each file of a study, and which of its matrices becomes the study's X."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import pandas as pd
from anndata import AnnData

from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._errors import InputError
from scale_tsne._io.readers.notes import ReadingNotes, listed
from scale_tsne._study.features.matrix import feature_matrix, other_places
from scale_tsne._study.features.places import raw_counts, with_word
from scale_tsne._study.features.values import IN_WORDS, Kind, are_mixed
from scale_tsne._study.study import Study

from .joining import Listing


class Contents(NamedTuple):
    """What a file's matrices are expected to hold. The study's first pass tells for certain."""

    kinds: dict[str, Kind]
    """Of X, .raw and the layers, under the keys of `Sample.matrices`."""
    counts: str | None
    """The key of its counts in `Sample.matrices`."""


class Sample(NamedTuple):
    """What is kept of a file while the others are read."""

    obs: pd.DataFrame
    features: Listing
    raw: Listing | None
    matrices: dict[str, StoredMatrix]
    """Under "X", "raw", "layers/NAME" and "obsm/NAME"."""
    uns: dict[str, object]
    contents: Contents


def contents_of(adata: AnnData, word: str | None) -> Contents:
    study = with_word(Study(adata), word)
    kinds = {}
    for place in ("X", *other_places(study)):
        with suppress(InputError):  # it holds no numbers
            kinds[_key_of(place)] = feature_matrix(study, place).expected_kind
    if kinds.get("X") == "counts":  # as in most files; looking again would type the genes again
        return Contents(kinds, "X")
    try:
        return Contents(kinds, _key_of(raw_counts(study, None).key))
    except InputError:
        return Contents(kinds, None)


def _key_of(place: str) -> str:
    return place if place in ("X", "raw") else f"layers/{place}"


def differ_in_kind(samples: Sequence[Sample], key: str) -> bool:
    kinds = [sample.contents.kinds for sample in samples]
    return are_mixed({own[key] for own in kinds if key in own})


def with_like_values(samples: Sequence[Sample], report: ReadingNotes) -> Sequence[Sample]:
    """A normalised file among raw ones would make an island of its own."""
    example_of = {sample.contents.kinds.get("X"): sample.features.path for sample in samples}
    kinds = [kind for kind in example_of if kind]
    places = {sample.contents.counts for sample in samples}
    only_some_have_x = 0 < len(kinds) < len(example_of)
    files_differ = len(places) > 1 or only_some_have_x or are_mixed(kinds)
    if files_differ and None not in places and places != {"X"}:
        found = listed(sorted(map(str, places)))
        report.decisions.append(f"X has each file's counts, from where it has them: {found}")
        return [_with_counts_as_x(sample) for sample in samples]
    if are_mixed(kinds):
        files = " and ".join(f"{example_of[kind]} holds {IN_WORDS[kind]}" for kind in kinds)
        raise InputError(
            f"{files}. Pass raw counts for all files, or files that were all prepared alike. "
            "If they were, say what they hold with `values`."
        )
    return samples


def _with_counts_as_x(sample: Sample) -> Sample:
    key = sample.contents.counts
    assert key is not None
    matrices = dict(sample.matrices)
    counts = matrices["X"] = matrices.pop(key)
    features = sample.features
    if key == "raw" and sample.raw is not None:
        features = sample.raw
        # The layers are of other genes.
        matrices = {key: each for key, each in matrices.items() if not key.startswith("layers/")}
    kinds = dict(sample.contents.kinds)
    kinds["X"] = "counts"
    return sample._replace(
        features=replace(features, matrix=counts),
        matrices=matrices,
        contents=Contents(kinds, "X"),
    )
