"""Tests of values of which each sample has one, such as a marker's median or a group's share."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

from .contrast import Contrast

_ROUNDING = 1e-6  # of the values' size; a smaller error is none


def t_tests(values: np.ndarray, contrast: Contrast) -> pd.DataFrame:
    """For each column of the contrast's samples: `difference`, `statistic`, `pvalue` and `padj`.

    A column that does not vary between replicates has no p-value.
    """
    values = values.astype(float)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of such columns
        differences, statistics, pvalues = _test(values, contrast)
        errors = np.abs(differences / statistics)
    has_no_error = errors <= _ROUNDING * np.abs(values).max(axis=0)
    is_tested = np.isfinite(statistics) & ~has_no_error

    tests = pd.DataFrame({"difference": differences})
    tests["statistic"] = np.where(is_tested, statistics, np.nan)
    tests["pvalue"] = np.where(is_tested, pvalues, np.nan)
    tests["padj"] = np.nan
    tests.loc[is_tested, "padj"] = stats.false_discovery_control(pvalues[is_tested])
    return tests


def name_of_test(is_paired: bool, is_adjusted: bool) -> str:
    if is_adjusted:
        return "the t-test of a linear model"
    return "a paired t-test" if is_paired else "Welch's t-test"


def _test(values: np.ndarray, contrast: Contrast) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    is_treated, pairs = contrast.is_treated, contrast.pairs
    has_repeats = pairs is not None and len(pairs) > 2 * (pairs.max() + 1)
    if contrast.covariates.size or has_repeats:
        return _linear_models(values, contrast)

    treated, reference = values[is_treated], values[~is_treated]
    if pairs is None:
        test = stats.ttest_ind(treated, reference, equal_var=False)
    else:
        treated = treated[pairs[is_treated].argsort()]
        reference = reference[pairs[~is_treated].argsort()]
        test = stats.ttest_rel(treated, reference)
    return treated.mean(axis=0) - reference.mean(axis=0), test.statistic, test.pvalue


def _linear_models(
    values: np.ndarray, contrast: Contrast
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Least squares for all columns at once. statsmodels would invert the matrix for each."""
    matrix, degrees = contrast.matrix, contrast.degrees_of_freedom
    inverse = np.linalg.pinv(matrix)
    coefficients = inverse @ values
    variances = np.square(values - matrix @ coefficients).sum(axis=0) / degrees
    errors = np.sqrt(variances * np.square(inverse[-1]).sum())
    statistics = coefficients[-1] / errors
    return coefficients[-1], statistics, 2 * stats.t.sf(np.abs(statistics), degrees)
