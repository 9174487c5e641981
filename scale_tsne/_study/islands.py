"""A map's islands in obs, and their links in uns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from scale_tsne._methods.scores.links import as_links

from .fingerprints import Array
from .maps import map_key, result_key
from .records.kinds import Judgement
from .records.origins import read_record
from .study import Study


class IslandsRecord(Judgement):
    sizes: Array
    pairs: Array
    cells: Array
    ends: Array
    n_searched: int


@dataclass(frozen=True)
class Islands:
    of_cell: np.ndarray
    sizes: np.ndarray
    pairs: np.ndarray
    cells: np.ndarray
    ends: np.ndarray
    """These three have a row for each link, the strongest first."""
    n_searched: int
    """The number of cells among which the links were counted."""

    @property
    def table(self) -> pd.DataFrame:
        one, other = self.pairs.T.astype(str).astype(object)
        return pd.DataFrame({"island": one, "joined_to": other, "cells": self.cells})

    @property
    def column(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.of_cell, pd.Index(list(map(str, range(len(self.sizes)))), object))


def stored_islands(study: Study, key: str | None) -> Islands | None:
    """What tl.islands found, unless the map or its cells have changed since."""
    key = map_key(study, key)
    record, column = read_record(study, result_key(key, "islands"), IslandsRecord), result_key(key, "island")
    if not record or column not in study.columns("obs") or record.of_map != study.fingerprint(key).checksum:
        return None
    islands = pd.Categorical(study.column("obs", column))
    if list(map(str, islands.categories)) != list(map(str, range(len(record.sizes)))):
        return None  # renamed, so the links no longer say which is which
    return Islands(islands.codes, record.sizes, *as_links(record.pairs, record.cells, record.ends), record.n_searched)
