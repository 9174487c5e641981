"""The map's kernel: w = u ** dof, where u = 1 / (1 + d² / dof).

The usual t-SNE has dof 1, which is passed as None.
"""

from numpy import float32

from scale_tsne._engine.jit.compiling import inlined
from scale_tsne._engine.jit.lanes import Lanes, dot, exp2, log2, reciprocal

Dof = float32 | None  # None compiles the power away


def compiled_dof(dof: float) -> Dof:
    return None if dof == 1 else float32(dof)


@inlined
def tail(dof: Dof) -> float32:
    if dof is None:
        return float32(1)
    return dof


@inlined
def similarity(offset: Lanes, dof: Dof) -> tuple[Lanes, Lanes]:
    """u and w for the offsets between points."""
    if dof is None:
        u = reciprocal(dot(offset, offset, 1))
        return u, u
    u = reciprocal(dot(offset, offset, dof)) * dof
    return u, exp2(log2(u) * dof)
