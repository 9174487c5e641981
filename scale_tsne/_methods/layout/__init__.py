"""From P to the map: Barnes-Hut gradient descent on arrays, with neither Dask nor AnnData."""
