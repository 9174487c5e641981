"""How work is run: Numba, threads, Dask, memory and checkpoints."""
