"""Sixteen float32 lanes as a Numba value, which LLVM splits to fit AVX-512, AVX2 or NEON.

Numba's own vectoriser does poorly on the short, ragged loops of a tree walk or a sparse row. A
value holds one number in each lane, or one point of several parts; arithmetic works part by part,
and broadcasts as NumPy does. Where a function takes `axes`, it is a tuple such as (0, 1), whose
length tells the compiler the number of parts.
"""

# ruff: noqa: F401
from .arithmetic import (
    absolute,
    at_most,
    below,
    clip,
    count_bits,
    dot,
    exp2,
    highest,
    log2,
    lowest,
    lowest_bit,
    reciprocal,
    splat,
    total,
    where_less,
    where_negative,
)
from .loading import (
    add_moments,
    aligned_empty,
    broadcast,
    find,
    gather_points,
    load,
    load_parts,
    load_points,
    load_weights,
    prefetch,
    store,
    store_picked,
    store_points,
    store_weighted_totals,
    transform,
)
from .type import WIDTH, Lanes

Axes = tuple[int, ...]
