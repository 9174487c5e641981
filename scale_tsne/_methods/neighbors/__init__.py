"""The nearest neighbours of every cell, found shard by shard on Dask."""
