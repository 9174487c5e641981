"""What Numba kernels are written with: compiler flags, lanes, keys and atomic counters.

Numba vectorises short, ragged loops poorly, so kernels use an explicit type of 16 floats, which
LLVM fits to the CPU. They are serial and release the GIL, since Numba's `parallel=True` compiles
slowly, and aborts after a fork.

They are cached under $NUMBA_CACHE_DIR or ~/.cache/scale_tsne. The key covers their own folder and
those of the compiled functions that they import, so any other constant must come as an argument. A
first run compiles the descent in a second process, beside the steps before it.
"""
