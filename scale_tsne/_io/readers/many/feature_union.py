"""All features that any file of a study lists, gathered one list at a time."""

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from scale_tsne._engine.matrix.stacks import Placing, narrow_numbers
from scale_tsne._study.features.gene_names import name_columns

from .feature_lists import FeatureList


class FeatureUnion:
    """The features come in the order in which they were first met."""

    def __init__(self) -> None:
        self.keys = pd.Index([], object)
        self.names = np.empty(0, object)
        """Each one's name in the first list that has it."""
        self.places: dict[FeatureList, np.ndarray] = {}
        """Where each list's features are among all."""
        self._first_values: pd.DataFrame | None = None
        self._disputed: set[str] = set()  # the columns that some list lacks, or fills otherwise
        self._naming: set[str] = set()

    def add(self, features: FeatureList, var: pd.DataFrame, keys: pd.Index) -> None:
        places = self.keys.get_indexer(keys)
        is_new = places < 0
        if is_new.any():
            places[is_new] = len(self.keys) + np.arange(is_new.sum())
            self.keys = self.keys.append(keys[is_new])
            self.names = np.append(self.names, var.index[is_new])
        self.places[features] = narrow_numbers(places)
        self._naming.update(name_columns(var))
        self._add_values(var.set_axis(places))

    def _add_values(self, table: pd.DataFrame) -> None:
        earlier = self._first_values
        if earlier is None:
            self._first_values = table
            return
        by_feature = pd.concat([earlier, table]).groupby(level=0)
        agree = by_feature.nunique(dropna=False).le(1).all()
        self._disputed.update(agree.index[~agree], set(earlier) ^ set(table))
        self._first_values = by_feature.first()

    @property
    def shared(self) -> np.ndarray:
        """A mask of the features that are in all lists."""
        shared = np.ones(len(self.keys), bool)
        for features in self.places:
            shared &= self.is_in(features)
        return shared

    def is_in(self, features: FeatureList) -> np.ndarray:
        is_listed = np.zeros(len(self.keys), bool)
        is_listed[self.places[features]] = True
        return is_listed

    def placing(self, features: FeatureList, kept: np.ndarray) -> Placing:
        """Of one list's columns among the `kept` features."""
        places = self.places[features]
        columns = np.full(len(self.keys), -1)
        columns[places] = np.arange(len(places))
        return Placing.of(columns[kept], len(places))

    def var(self, kept: np.ndarray) -> pd.DataFrame:
        """With the columns on which the lists agree, which a sample's own means are not.

        Names and IDs are kept in any case, from the first list with any.
        """
        assert self._first_values is not None
        naming = self._naming - {"channel"}
        left_out = self._disputed - naming
        var = self._first_values[kept].drop(columns=list(left_out))
        names = self.names[kept]
        for title in naming:
            var[title] = var[title].astype(object).where(var[title].notna(), names)
        return var.set_axis(make_index_unique(pd.Index(names, object)))
