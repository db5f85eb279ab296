"""The Gauss–Newton method, for every mode of a deformation or a pose.

A model supplies a `Point`: its energy at a position, and the step that its curvature asks for.
Where that curvature is only roughly known, `Secants` correct it (L-BFGS: Nocedal, 1980).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve

_RETREAT = 0.35  # of a step that raised the energy
_REMEMBERED = 5  # secants


class Point(NamedTuple):
    position: Array
    energy: Array
    step: Array  # downhill
    curvature: Any


def dense_point(position: Array, energy: Array, gradient: Array, curvature: Array) -> Point:
    """It keeps the curvature as its lower Cholesky factor."""
    root = jax.lax.linalg.cholesky(curvature, symmetrize_input=False)
    return Point(position, energy, -cho_solve((root, True), gradient), root)


class Secants(NamedTuple):
    """The last few moves, newest first, and how each changed the gradient. Unused rows are zero."""

    gradient: Array
    moves: Array
    changes: Array

    @classmethod
    def none(cls, size: int) -> Self:
        return cls(jnp.zeros(size), *jnp.zeros((2, _REMEMBERED, size)))

    def after(self, move: Array, gradient: Array) -> Self:
        change = gradient - self.gradient
        curves_up = move @ change > 0
        moves, changes = (
            jnp.concatenate([curves_up * new[None], old[:-1]])
            for new, old in ((move, self.moves), (change, self.changes))
        )
        return type(self)(gradient, moves, changes)

    def step(self) -> Array:
        """By the two-loop recursion, from a curvature that is a multiple of the identity."""
        products = (self.moves * self.changes).sum(axis=1)
        inverses = jnp.where(products > 0, 1 / products, 0)
        rows = self.moves, self.changes, inverses

        def first(step: Array, row: tuple) -> tuple[Array, Array]:
            move, change, inverse = row
            share = inverse * (move @ step)
            return step - share * change, share

        def second(step: Array, row: tuple) -> tuple[Array, None]:
            move, change, inverse, share = row
            return step + (share - inverse * (change @ step)) * move, None

        step, shares = jax.lax.scan(first, -self.gradient, rows)
        size = products[0] / (self.changes[0] @ self.changes[0])
        step *= jnp.where(products[0] > 0, size, 1)
        return jax.lax.scan(second, step, (*rows, shares), reverse=True)[0]


def secant_point(position: Array, energy: Array, gradient: Array, before: Point) -> Point:
    """In coordinates in which the curvature is roughly the identity."""
    secants = before.curvature.after(position - before.position, gradient)
    return Point(position, energy, secants.step(), secants)


def descend(
    look: Callable[[Array, Array, Point], Point],
    start: Array,
    curvature: Any,
    heats: Array,
    *,
    momentum: float = 0.0,
    relaxation: float | Array = 1.0,
) -> Point:
    """The best point after a step for each of `heats`. `curvature` stands for the one to come.

    `look(position, heat, best so far)` gives a point. Falling heats anneal the search past local
    minima. While the heat stays the same, a step that raises the energy is shortened.
    """

    def try_move(search: tuple[Point, Array, Array], heat: Array) -> tuple[tuple, None]:
        best, move, heat_before = search
        point = look(best.position + move, heat, best)
        is_better = (heat != heat_before) | (point.energy < best.energy)
        taken = point, momentum * move + relaxation * point.step, heat
        refused = best, _RETREAT * move, heat
        return jax.tree.map(partial(jnp.where, is_better), taken, refused), None

    still, unknown = jnp.zeros_like(start), jnp.asarray(jnp.inf, start.dtype)
    search = Point(start, unknown, still, curvature), still, unknown
    return jax.lax.scan(try_move, search, heats)[0][0]
