"""The nearest neighbours of every cell, found shard by shard on Dask.

k-means divides the distinct rows into buckets of 256 to 512 cells. The exact neighbours of 384
cells show how many buckets each cell must probe, and cells far from their bucket's centre probe
more. If 100 probes are too few, it tries four times as many, and beyond half of the buckets it
scans them all.

Tasks return only thinned rows of p(j|i), and the graph and the map share one search: the graph
carries those rows in memory until a map takes them. Dask rebuilds what a dead worker held. The
driver packs P, with no transposed copy.

Metrics other than Euclidean, cosine, correlation and Manhattan, and rows of over 1,024 columns, are
searched exactly while that is cheap. Otherwise pynndescent searches them, on one thread so that it
repeats. If it finds under 80% of a sample's neighbours, it searches wider until it finds 95%, or
gives way to the exact search.
"""
