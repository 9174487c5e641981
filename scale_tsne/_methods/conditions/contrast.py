"""One condition against the reference: which samples take part, and the matrix of their model."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Contrast:
    samples: np.ndarray
    """Their rows among all samples. The other arrays have a row for each of these."""
    is_treated: np.ndarray
    """False for the reference."""
    pairs: np.ndarray | None
    """Numbered from 0."""
    covariates: np.ndarray

    @property
    def matrix(self) -> np.ndarray:
        """Its last column is the condition."""
        return np.column_stack([self._nuisance, self.is_treated])

    @property
    def n_coefficients(self) -> int:
        n_baselines = 1 if self.pairs is None else int(self.pairs.max()) + 1
        return n_baselines + self.covariates.shape[1] + 1

    @property
    def degrees_of_freedom(self) -> int:
        return len(self.samples) - self.n_coefficients

    @property
    def is_confounded(self) -> bool:
        return not _are_independent(self.matrix)

    def adjusted_for(self, columns: np.ndarray) -> Self:
        """Those that say nothing new are passed over, as sex is once the donor is known."""
        contrast = self
        for column in columns.T:
            if _are_independent(np.column_stack([contrast._nuisance, column])):
                covariates = np.column_stack([contrast.covariates, column])
                contrast = replace(contrast, covariates=covariates)
        return contrast

    @property
    def _nuisance(self) -> np.ndarray:
        columns = [np.ones(len(self.samples))]
        if self.pairs is not None:
            columns += [self.pairs == pair for pair in range(1, self.pairs.max() + 1)]
        return np.column_stack([*columns, self.covariates])


def _are_independent(columns: np.ndarray) -> bool:
    return bool(np.linalg.matrix_rank(columns) == columns.shape[1])
