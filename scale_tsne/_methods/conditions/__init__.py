"""Tests with samples as replicates. The statistics are PyDESeq2's and SciPy's."""
