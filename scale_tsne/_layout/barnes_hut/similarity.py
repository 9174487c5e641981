"""The map's kernel: w = u ** dof, where u = 1 / (1 + d² / dof). The usual t-SNE has dof 1, passed as None."""

from typing import Any

from numpy import float32

from ..._jit.compiling import inlined
from ..._jit.lanes import dot, exp2, log2, reciprocal


def compiled_dof(dof: float) -> Any:
    """What the kernels take: None compiles the power away."""
    return None if dof == 1 else float32(dof)


@inlined
def tail(dof: Any) -> Any:
    if dof is None:
        return float32(1)
    return dof


@inlined
def similarity(offset: Any, dof: Any) -> Any:
    """u and w for the offsets between points."""
    if dof is None:
        u = reciprocal(dot(offset, offset, 1))
        return u, u
    u = reciprocal(dot(offset, offset, dof)) * dof
    return u, exp2(log2(u) * dof)
