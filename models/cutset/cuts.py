"""From curves to the lattice edges that they cut, and the matrix D of those edges."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from grenander.models.cutset.lattice import Lattice
from grenander.models.errors import InputError
from grenander.models.padding import padded_count

MAX_CUT_EDGES = 2048

# A curve through a site passes it on one definite side, so that a closed curve never leaks.
_NUDGE = np.array([1.0, 0.6180339887]) * 1e-9
# An end that just touches an edge cuts it, so that a curve can start on the border.
_REACH = 1e-8


def as_polyline(curve: ArrayLike) -> np.ndarray:
    """A checked (n, 2) array of x, y."""
    try:
        points = np.array(curve, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError("A curve is an (n, 2) array of numbers x, y.") from error
    if points.ndim != 2 or points.shape[1] != 2 or len(points) < 2:
        raise InputError(
            f"A curve is an (n, 2) array of x, y with two points or more, not shape {points.shape}"
            "; curves come in a list."
        )
    if not np.isfinite(points).all():
        raise InputError("A curve has a missing or infinite coordinate.")
    return points


def _in_general_position(points: np.ndarray) -> np.ndarray:
    points = points[np.r_[True, np.linalg.norm(np.diff(points, axis=0), axis=1) > 0]] + _NUDGE
    if len(points) > 1 and (points[0] != points[-1]).any():
        for end, inner in ((0, 1), (-1, -2)):
            outward = points[end] - points[inner]
            points[end] += _REACH * outward / max(float(np.linalg.norm(outward)), 1e-300)
    return points


def _crossed_edges(across: np.ndarray, along: np.ndarray, lines: int, length: int) -> np.ndarray:
    """(line, first site on it) for each edge where a polyline crosses `across` = 0 … lines - 1."""
    next_line = np.clip(np.ceil(across), 0, lines).astype(int)
    counts = np.abs(np.diff(next_line))
    segment = np.repeat(np.arange(len(counts)), counts)
    within = np.arange(len(segment)) - np.repeat(np.cumsum(counts) - counts, counts)
    line = np.minimum(next_line[:-1], next_line[1:])[segment] + within
    fraction = (line - across[segment]) / np.diff(across)[segment]
    site = np.floor(along[segment] + fraction * np.diff(along)[segment])
    inside = (site >= 0) & (site < length - 1)
    return np.stack([line[inside], site[inside].astype(int)], axis=1)


def cut_edges(shape: tuple[int, ...], curves: Sequence[ArrayLike]) -> np.ndarray:
    """The edges that the curves cross, each once: (edge, its two sites, row and column).

    x is the column index and y the row index. Parts of a curve outside the lattice cut nothing.
    """
    height, width = shape
    edges = [np.zeros((0, 2, 2), dtype=int)]
    for curve in curves:
        x, y = _in_general_position(as_polyline(curve)).T
        in_rows = _crossed_edges(y, x, height, width)
        in_columns = _crossed_edges(x, y, width, height)[:, ::-1]
        edges.append(np.stack([in_rows, in_rows + np.array([0, 1])], axis=1))
        edges.append(np.stack([in_columns, in_columns + np.array([1, 0])], axis=1))
    return np.unique(np.concatenate(edges), axis=0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cutset:
    """The cut edges c of a lattice, as the matrix D with a column (+1, −1) for each.

    An edge from a site to itself is a zero column, which pads the list and changes nothing.
    """

    lattice: Lattice = field(metadata={"static": True})
    edges: Array

    @property
    def capacity(self) -> int:
        return self.edges.shape[0]

    @property
    def ends(self) -> Array:
        """The 2k sites beside the curves: the first site of every edge, then the second."""
        return jnp.concatenate([self.edges[:, 0], self.edges[:, 1]])

    def at_ends(self, values: Array) -> Array:
        return values[..., self.ends[:, 0], self.ends[:, 1]]

    def spread(self, at_ends: Array) -> Array:
        """The field that sums values given at `ends`, and is zero elsewhere."""
        empty = jnp.zeros(self.lattice.shape, at_ends.dtype)
        return empty.at[self.ends[:, 0], self.ends[:, 1]].add(at_ends)

    def across(self, at_ends: Array, axis: int = -1) -> Array:
        """Dᵀ, applied to values at `ends`: their differences across the cut edges."""
        first, second = jnp.split(at_ends, 2, axis=axis)
        return first - second

    def gram(self, between_ends: Array) -> Array:
        """Dᵀ M D, from the entries of M between `ends`."""
        return self.across(self.across(between_ends), axis=-2)

    def same_site(self) -> Array:
        """The identity's entries between `ends`, where a site may stand more than once."""
        return (self.ends[:, None] == self.ends[None, :]).all(axis=-1)

    def distinct_ends(self) -> Array:
        """True once in `ends` for each site that touches a cut edge."""
        real = jnp.tile((self.edges[:, 0] != self.edges[:, 1]).any(axis=-1), 2)
        return real & ~(jnp.tril(self.same_site(), -1) & real[None, :]).any(axis=1)


def make_cutset(lattice: Lattice, curves: Sequence[ArrayLike], capacity: int = 0) -> Cutset:
    """The cutset of these curves, padded to hold at least `capacity` edges."""
    edges = cut_edges(lattice.shape, curves)
    if len(edges) > MAX_CUT_EDGES:
        raise InputError(f"The curves cut {len(edges)} edges; the limit is {MAX_CUT_EDGES}.")
    padding = padded_count(max(len(edges), capacity), 16) - len(edges)
    return Cutset(lattice, jnp.asarray(np.pad(edges, ((0, padding), (0, 0), (0, 0))), jnp.int32))
