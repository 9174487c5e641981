"""Tests with samples as replicates. The statistics are those of PyDESeq2, SciPy and statsmodels."""
