"""Attraction along the entries of P, and the move of each point that follows at once."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from ..._runtime.jit.compiling import helper
from ..._runtime.jit.lanes import (
    WIDTH,
    clip,
    gather_points,
    load_points,
    load_weights,
    prefetch,
    reciprocal,
    splat,
    store_points,
    where_negative,
)
from .similarity import similarity

MAX_MOVE = 5  # along each axis in one step, so that no learning rate can send a point to infinity
# A point on springs swings ever wider once rate * gain * stiffness passes 2 * (1 + momentum). Unchecked, the gains of
# hubs get there, and their jumps blur the tree and slow the descent.
MAX_STIFFNESS = float32(3)
_AHEAD = 32 * WIDTH  # entries; among the scattered reads of points, the CPU fetches P too late by itself


class Entries(NamedTuple):
    """The parts of the joint P that the kernel reads."""

    starts: np.ndarray
    entries: np.ndarray
    coding: np.ndarray


class Motion(NamedTuple):
    """One row a point, padded to whole lanes."""

    positions: np.ndarray  # two copies: a step reads one and writes the other
    velocity: np.ndarray
    gains: np.ndarray
    pushes: np.ndarray


@helper
def attract_and_move(
    axes: Any,
    p: Entries,
    motion: Motion,
    side: int,
    dof: Any,
    step: np.ndarray,
    inverse_z: float,
    first: int,
    last: int,
) -> None:
    """Move the points of some slices. `step` is a row of the schedule, with P's scale in its exaggeration."""
    positions, moved = motion.positions[side], motion.positions[1 - side]
    down, up, base = p.coding[0], p.coding[1], p.coding[2]
    for index in range(first, last):
        row = index * WIDTH
        y, pull, stiffness = load_points(axes, positions, row), splat(axes, 0), splat((0,), 0)
        for at in range(p.starts[index], p.starts[index + 1], WIDTH):
            prefetch(p.entries, at + _AHEAD)
            offset = y - gather_points(axes, positions, p.entries, at, (1 << down) - 1)
            spring = similarity(offset, dof)[0] * load_weights(p.entries, at, down, up, base)
            pull += spring * offset
            stiffness += spring

        gradient = step[0] * pull - inverse_z * load_points(axes, motion.pushes, row)
        velocity, gains = load_points(axes, motion.velocity, row), load_points(axes, motion.gains, row)
        gains = where_negative(gradient * velocity, gains + float32(0.2), gains * float32(0.8) + float32(0.01))
        stable = MAX_STIFFNESS * reciprocal(step[0] * step[1] * stiffness + float32(1e-20))
        gains = where_negative(gains - stable, gains, stable)
        velocity = clip(step[2] * velocity - step[1] * gains * gradient, MAX_MOVE)
        store_points(motion.gains, row, gains)
        store_points(motion.velocity, row, velocity)
        store_points(moved, row, y + (velocity + step[3] * y))
