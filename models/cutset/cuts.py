"""The matrix D of the edges that curves cut."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from grenander.models.curves import cut_numbers, edge_sites
from grenander.models.cutset.lattice import Lattice
from grenander.models.errors import InputError
from grenander.models.padding import padded_count

MAX_CUT_EDGES = 2048


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cutset:
    """The cut edges c of a lattice, as the matrix D with a column (+1, −1) for each.

    An edge from a site to itself is a zero column, which pads the list and changes nothing.
    A relaxed cutset scales its columns by `strengths`: an edge is cut by their square.
    """

    lattice: Lattice = field(metadata={"static": True})
    edges: Array | np.ndarray
    strengths: Array | None = None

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

    def _scales(self) -> Array:
        return self.is_real() * (1.0 if self.strengths is None else self.strengths)

    def across(self, at_ends: Array) -> Array:
        """Dᵀ, applied along the last axis to values at `ends`: differences across the edges."""
        first, second = jnp.split(at_ends, 2, axis=-1)
        return jnp.einsum("...e,e->...e", first - second, self._scales())

    def dipoles(self, sizes: Array) -> Array:
        """D, applied to a number for each edge, as a field."""
        sizes = sizes * self._scales()
        return self.spread(jnp.concatenate([sizes, -sizes]))

    def gram(self, edge_tables: Array) -> Array:
        """Dᵀ M D for each operator M in the `Lattice.edge_tables`."""
        scales = jnp.outer(self._scales(), self._scales())
        return self.lattice.edge_entries(edge_tables, self.edges, self.edges) * scales[None]

    def count(self) -> Array:
        return jnp.sum(self._scales() ** 2)

    def same_site(self) -> Array:
        """The identity's entries between `ends`, where a site may stand more than once."""
        return (self.ends[:, None] == self.ends[None, :]).all(axis=-1)

    def is_real(self) -> Array:
        """False for the padding."""
        return jnp.any(self.edges[:, 0] != self.edges[:, 1], axis=-1)

    def distinct_ends(self) -> Array:
        """True once in `ends` for each site that touches a cut edge."""
        real = jnp.tile(self.is_real(), 2)
        return real & ~(jnp.tril(self.same_site(), -1) & real[None, :]).any(axis=1)


def cutset_of(lattice: Lattice, numbers: np.ndarray, capacity: int = 0) -> Cutset:
    """The cutset of these `edge_numbers`, padded to hold at least `capacity` edges."""
    edges = np.zeros((padded_count(max(len(numbers), capacity), 16), 2, 2), np.int32)
    edges[: len(numbers)] = edge_sites(lattice.shape, numbers)
    return Cutset(lattice, edges)


def make_cutset(lattice: Lattice, curves: Sequence[ArrayLike], capacity: int = 0) -> Cutset:
    """The cutset of these curves, padded to hold at least `capacity` edges."""
    numbers = cut_numbers(lattice.shape, curves)
    if len(numbers) > MAX_CUT_EDGES:
        raise InputError(f"The curves cut {len(numbers)} edges; the limit is {MAX_CUT_EDGES}.")
    return cutset_of(lattice, numbers, capacity)


def _crossed(across: Array, along: Array, lines: int, length: int) -> Array:
    """(line, site): whether a polyline crosses `across` = line between that site and the next."""
    distances = across[None] - jnp.arange(lines)[:, None]
    before, after = distances[:, :-1], distances[:, 1:]
    crosses = (before > 0) != (after > 0)
    fraction = before / jnp.where(crosses, before - after, 1)
    site = jnp.floor(along[None, :-1] + fraction * jnp.diff(along)[None]).astype(int)
    site = jnp.where(crosses & (site >= 0) & (site < length - 1), site, length)
    line = jnp.arange(lines)[:, None]
    return jnp.zeros((lines, length), bool).at[line, site].set(True, mode="drop")


def traced_cutset(lattice: Lattice, arcs: Sequence[Array]) -> Cutset:
    """`make_cutset` for (vertex, x y) arcs that JAX traces, each up to a lap of the lattice."""
    height, width = lattice.shape
    cut = jnp.zeros((height, width, 2), bool)
    for points in arcs:
        x, y = jax.lax.stop_gradient(points).T
        cut |= jnp.stack([_crossed(y, x, height, width), _crossed(x, y, width, height).T], axis=-1)
    capacity = min(MAX_CUT_EDGES, 2 * len(arcs) * (height + width))
    row, column, down = jnp.nonzero(cut, size=capacity)
    first, step = jnp.stack([row, column], axis=1), jnp.stack([down, 1 - down], axis=1)
    is_real = jnp.arange(capacity)[:, None] < cut.sum()
    return Cutset(lattice, jnp.stack([first, first + step * is_real], axis=1))
