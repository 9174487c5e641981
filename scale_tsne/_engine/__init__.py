"""What the methods run on: row blocks, threads, Dask, the budget, checkpoints and Numba's tools."""
