"""A map's islands in obs and their links in uns, as the plots read them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from scale_tsne._methods.scores.links import as_links

from .current import is_current
from .fingerprints import Array
from .maps import map_key, result_key
from .records.model import Record
from .records.reading import read_record
from .study import Study


class IslandsRecord(Record):
    step: str = "islands"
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
        return pd.Categorical.from_codes(self.of_cell, pd.Index(_numbers(self.sizes), object))


def stored_islands(study: Study, key: str | None) -> Islands | None:
    """What tl.islands found, if that is current."""
    key = map_key(study, key)
    record = read_record(study, result_key(key, "islands"), IslandsRecord)
    column = result_key(key, "island")
    if not (record and study.has(f"obs/{column}") and is_current(study, record)):
        return None
    islands = pd.Categorical(study.column("obs", column))
    if list(map(str, islands.categories)) != _numbers(record.sizes):
        return None  # renamed, so the links no longer say which is which
    links = as_links(record.pairs, record.cells, record.ends)
    return Islands(islands.codes, record.sizes, *links, record.n_searched)


def _numbers(sizes: np.ndarray) -> list[str]:
    return [str(number) for number in range(len(sizes))]
