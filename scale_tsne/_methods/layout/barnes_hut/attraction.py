"""Attraction along the entries of P, and the move of each point that follows at once."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from scale_tsne._engine.jit import lanes
from scale_tsne._engine.jit.compiling import helper
from scale_tsne._engine.jit.lanes import WIDTH, Axes

from .similarity import Dof, similarity

MAX_MOVE = 5  # along each axis in one step, so that no learning rate can send a point to infinity
# A point on springs swings ever wider once rate * gain * stiffness passes 2 * (1 + momentum).
# Unchecked, the gains of hubs get there, and their jumps blur the tree and slow the descent.
MAX_STIFFNESS = float32(3)
# Among the scattered reads of points, the CPU fetches P too late by itself.
_AHEAD = 32 * WIDTH  # entries


class Entries(NamedTuple):
    """The parts of the joint P that the kernel reads."""

    starts: np.ndarray
    entries: np.ndarray
    coding: np.ndarray


class StepSettings(NamedTuple):
    """One row of the schedule."""

    exaggeration: float32  # over the sum of P's weights
    rate: float32
    momentum: float32
    growth: float32


class Motion(NamedTuple):
    """One row a point, padded to whole lanes."""

    positions: np.ndarray  # two copies: a step reads one and writes the other
    velocity: np.ndarray
    gains: np.ndarray
    pushes: np.ndarray


@helper
def attract_and_move(
    axes: Axes,
    p: Entries,
    motion: Motion,
    side: int,
    dof: Dof,
    step: StepSettings,
    inverse_z: float,
    first: int,
    last: int,
) -> None:
    """Move the points of some slices of P, from one side of the positions to the other."""
    positions, moved = motion.positions[side], motion.positions[1 - side]
    column_bits, weight_shift, lightest = p.coding[0], p.coding[1], p.coding[2]
    for index in range(first, last):
        row = index * WIDTH
        y, pull, stiffness = (
            lanes.load_points(axes, positions, row),
            lanes.splat(axes, 0),
            lanes.splat((0,), 0),
        )
        for at in range(p.starts[index], p.starts[index + 1], WIDTH):
            lanes.prefetch(p.entries, at + _AHEAD)
            offset = y - lanes.gather_points(axes, positions, p.entries, at, (1 << column_bits) - 1)
            spring = similarity(offset, dof)[0] * lanes.load_weights(
                p.entries, at, column_bits, weight_shift, lightest
            )
            pull += spring * offset
            stiffness += spring

        gradient = step.exaggeration * pull - inverse_z * lanes.load_points(
            axes, motion.pushes, row
        )
        velocity, gains = (
            lanes.load_points(axes, motion.velocity, row),
            lanes.load_points(axes, motion.gains, row),
        )
        # A gain grows while its point keeps going downhill, and shrinks when it has overshot.
        gains = lanes.where_negative(
            gradient * velocity, gains + float32(0.2), gains * float32(0.8) + float32(0.01)
        )
        stable = MAX_STIFFNESS * lanes.reciprocal(
            step.exaggeration * step.rate * stiffness + float32(1e-20)
        )
        gains = lanes.where_negative(gains - stable, gains, stable)
        velocity = lanes.clip(step.momentum * velocity - step.rate * gains * gradient, MAX_MOVE)
        lanes.store_points(motion.gains, row, gains)
        lanes.store_points(motion.velocity, row, velocity)
        lanes.store_points(moved, row, y + (velocity + step.growth * y))
