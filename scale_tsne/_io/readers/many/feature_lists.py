"""The lists of features of a study. Equal ones are kept once, and only a few in memory."""

import pickle
import threading
import uuid
import weakref
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
from anndata.utils import make_index_unique

from scale_tsne._engine.storage.scratch import Scratch, filling
from scale_tsne._study.features.gene_names import Naming, namings_of

_MOST_IN_MEMORY = 4


@dataclass(eq=False)
class Features:
    var: pd.DataFrame
    """With unique names."""

    @cached_property
    def namings(self) -> list[Naming]:
        return namings_of(self.var)


class FeatureList:
    """Files with equal lists have the same one of these."""

    def __init__(self, var: pd.DataFrame) -> None:
        with_unique_names = var.set_axis(make_index_unique(var.index.astype(object)))
        self._kept: Features | Path = Features(with_unique_names)

    def load(self) -> Features:
        kept = self._kept
        return pickle.loads(kept.read_bytes()) if isinstance(kept, Path) else kept

    def move_to(self, path: Path) -> None:
        features = self.load()
        _ = features.namings  # they are slow to make, so they go with it
        path.write_bytes(pickle.dumps(features))
        weakref.finalize(self, path.unlink, missing_ok=True)
        self._kept = path


class FeatureLists:
    """Files often list only the genes that they detected, and a thousand lists take gigabytes.

    So all but the latest wait in the folder.
    """

    def __init__(self, folder: Scratch) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._latest: deque[tuple[pd.DataFrame, FeatureList]] = deque()

    def add(self, var: pd.DataFrame) -> FeatureList:
        with self._lock:
            for earlier, known in self._latest:
                if _are_the_same(var, earlier):
                    return known
            if len(self._latest) == _MOST_IN_MEMORY:
                _, oldest = self._latest.pop()
                with filling(self._folder):
                    oldest.move_to(self._folder.path / f"{uuid.uuid4().hex}.features")
            new = FeatureList(var)
            self._latest.appendleft((var, new))
            return new


def _are_the_same(var: pd.DataFrame, other: pd.DataFrame) -> bool:
    """Also in what pandas overlooks, so that it cannot matter which thread came first."""
    if var.index.name != other.index.name or not var.equals(other):
        return False
    kinds = zip(var.dtypes, other.dtypes, strict=True)
    return all(
        ours.categories.equals(theirs.categories)
        for ours, theirs in kinds
        if isinstance(ours, pd.CategoricalDtype)
    )
