"""What Numba kernels are written with: compiler flags, lanes, keys and atomic counters."""
