"""A pool is the cells that agree in some columns of obs, as one sample's B cells do."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from natsort import natsorted

from scale_tsne._errors import InputError
from scale_tsne._options.conditions import label_text
from scale_tsne._study.study import Study

_FEW_VALUES = 50  # so many can be labels, however few the cells are


class Pools(NamedTuple):
    of_cells: np.ndarray
    """-1 for a cell that lacks one of the labels."""
    labels: pd.DataFrame
    """A row for each pool."""
    sizes: np.ndarray


def pools_of(labels: Mapping[str, pd.Categorical]) -> Pools:
    """The combinations that occur, in the order of the categories."""
    grouped = pd.DataFrame(labels).groupby(list(labels), observed=True)
    sizes = grouped.size()
    of_cells = grouped.ngroup().fillna(-1).to_numpy(np.int32)
    return Pools(of_cells, sizes.index.to_frame(index=False), sizes.to_numpy())


def labels_in(study: Study, name: str) -> pd.Categorical:
    """A column of obs as text. Empty text is no label."""
    column = study.column("obs", name)
    labels = pd.Categorical(column)
    if len(labels.categories) > _FEW_VALUES:
        labels = labels.remove_unused_categories()
    if len(labels.categories) > max(study.n_obs / 2, _FEW_VALUES):
        raise InputError(
            f"obs[{name!r}] has {len(labels.categories):,} values, too many for labels. "
            "Name a column that many cells share."
        )
    texts = labels.categories.map(label_text)
    in_order = texts.unique() if column.dtype == "category" else natsorted(texts.unique())
    categories = pd.Index([text for text in in_order if text.strip()], dtype=object)
    new_codes = np.append(categories.get_indexer(texts), -1)  # the last is for the code -1
    labels = pd.Categorical.from_codes(new_codes[labels.codes], categories)
    if labels.isna().all():
        raise InputError(f"obs[{name!r}] is empty. Name another column.")
    return labels.remove_unused_categories()


def values_of_pools(column: pd.Series, pools: Pools) -> pd.Series:
    """Each pool's value, of a column in which all its cells agree."""
    a_cell = np.zeros(len(pools.sizes) + 1, np.intp)
    a_cell[pools.of_cells] = np.arange(len(column))  # those in no pool go to the last place
    return column.iloc[a_cell[:-1]].reset_index(drop=True)
