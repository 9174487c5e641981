"""How work is run: threads, Dask and the memory budget."""
