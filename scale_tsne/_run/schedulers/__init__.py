"""Batch schedulers, their job scripts, and Dask clusters."""
