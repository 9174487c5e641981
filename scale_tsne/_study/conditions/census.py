"""How many cells each sample has of each group, and so which groups can be tested."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from scale_tsne._errors import InputError
from scale_tsne._methods.conditions.contrast import Contrast
from scale_tsne._options.conditions import DesignOptions
from scale_tsne._study.study import Study

from .design import Design, Untestable, design_of
from .pools import Pools, labels_in, pools_of

ALL_CELLS = "all cells"
"""The one group of a comparison that names none."""
_MOST_GROUPS = 1000


class GroupTest(NamedTuple):
    group: str
    condition: str
    contrast: Contrast
    pools: np.ndarray
    """That of each sample of the contrast."""


class LeftOut(NamedTuple):
    group: str
    condition: str
    cause: str


@dataclass(frozen=True)
class Census:
    design: Design
    pools: Pools
    """Their labels are `group`, and `sample`, which is a row of the design's samples."""

    @property
    def groups(self) -> list[str]:
        return list(self.pools.labels["group"].cat.categories)

    @property
    def sizes(self) -> np.ndarray:
        """Groups by samples."""
        return self._by_group_and_sample(self.pools.sizes)

    def tests(self) -> tuple[list[GroupTest], list[LeftOut]]:
        """Each group and condition is one or the other."""
        tests, left_out = [], []
        pools = self._by_group_and_sample(np.arange(len(self.pools.sizes)))
        for group, own_pools, sizes in zip(self.groups, pools, self.sizes, strict=True):
            for condition in self.design.conditions:
                try:
                    contrast = self.design.contrast(condition, sizes)
                except Untestable as failure:
                    left_out.append(LeftOut(group, condition, failure.cause))
                else:
                    tests.append(GroupTest(group, condition, contrast, own_pools[contrast.samples]))
        return tests, left_out

    def _by_group_and_sample(self, of_pools: np.ndarray) -> np.ndarray:
        labels = self.pools.labels
        table = np.zeros((len(self.groups), len(self.design.samples)), of_pools.dtype)
        table[labels["group"].cat.codes, labels["sample"].cat.codes] = of_pools
        return table


def census_of(study: Study, options: DesignOptions) -> Census:
    design = design_of(study, options)
    if options.within:
        groups = labels_in(study, options.within)
    else:
        groups = pd.Categorical.from_codes(np.zeros(study.n_obs, np.int8), [ALL_CELLS])
    if len(groups.categories) > _MOST_GROUPS:
        raise InputError(
            f"obs[{options.within!r}] has {len(groups.categories):,} groups, and "
            f"{_MOST_GROUPS:,} is the limit. Give `within` a coarser column."
        )
    samples = pd.Categorical.from_codes(design.of_cells, design.samples.index)
    return Census(design, pools_of({"group": groups, "sample": samples}))
