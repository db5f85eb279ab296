"""New curves on a field with any Gaussian data, by Woodbury's identity on its covariance S.

The core is C⁻¹ + Uᵀ S U, as in `grenander.models.cutset.density`, but S has no spectrum.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy import linalg, sparse

from grenander.models import stencil
from grenander.models.curves import edge_ends, union
from grenander.models.cutset import Lattice, operator
from grenander.models.cutset.cuts import cutset_of
from grenander.models.stencil import Stencil

_FEW, _MANY = 12, 256  # sites in one solve
_AROUND = np.arange(-1, 2)

_green_table = jax.jit(operator.green_table, static_argnums=0)
_capacitance = jax.jit(operator.capacitance)
_cut_log_det = jax.jit(operator.cut_log_det)


class FieldPosterior(NamedTuple):
    """Of components that the same `edges` cut. Their data may tie them together."""

    edges: np.ndarray
    operator: Stencil  # L(c)
    sigma: np.ndarray  # (component, y, x), of the forcing
    mean: np.ndarray  # likewise
    modes: np.ndarray  # (mode, component, y, x): the part of S that `solve` leaves out
    solve: Callable[[np.ndarray], np.ndarray]  # S times (set, component, y, x)


class BandedScorer:
    """Gains over the posterior's own edges. S is computed only where the curves go."""

    def __init__(self, lattice: Lattice, a: float, posterior: FieldPosterior) -> None:
        self.lattice, self.posterior, self.parts = lattice, posterior, len(posterior.sigma)
        self.green, self.unit = _green_table(lattice, a), np.median(posterior.sigma, axis=(1, 2))
        weights = (self.unit[:, None, None] / posterior.sigma) ** 2
        self.weights = weights.reshape(self.parts, -1)
        self.stencils = np.stack(list(posterior.operator.values()), -1).reshape(lattice.size, -1)
        self.lags = np.array(list(posterior.operator)) @ [lattice.shape[1], 1]
        # (field or weighted forcing, component, site, mean or mode)
        fields = np.concatenate([posterior.mean[None], posterior.modes]) / self.unit[:, None, None]
        both = np.stack([fields, weights * stencil.apply(posterior.operator, fields)])
        self.values = np.moveaxis(both.reshape(*both.shape[:3], -1), 1, -1).copy()
        self.slots, self.known = np.full(lattice.size, -1), np.zeros(0, int)
        self.covariance = np.empty((0, 0))
        self.own_log_det = self._log_det(posterior.edges)

    def _log_det(self, edges: np.ndarray) -> float:
        cutset = cutset_of(self.lattice, edges, self.posterior.edges.size * 5 // 4)
        return float(_cut_log_det(cutset, self.green)) if len(edges) else 0.0

    def _rows(self, sites: np.ndarray) -> np.ndarray:
        return (self.parts * self.slots[sites][..., None] + np.arange(self.parts)).ravel()

    def _learn(self, new: np.ndarray) -> None:
        before, parts = self.parts * len(self.known), self.parts
        self.slots[new] = len(self.known) + np.arange(len(new))
        self.known = np.append(self.known, new)
        if (after := parts * len(self.known)) > len(self.covariance):
            room = np.empty((min(2 * after, parts * self.lattice.size),) * 2)
            room[:before, :before] = self.covariance[:before, :before]
            self.covariance = room
        units = np.zeros((len(new), parts, parts, self.lattice.size))
        units[np.arange(len(new)), :, :, new] = np.diag(self.unit**-1)
        solved = self.posterior.solve(units.reshape(-1, parts, *self.lattice.shape))
        rows, columns = np.divmod(self.known, self.lattice.shape[1])
        found = (solved[:, :, rows, columns].mT / self.unit).reshape(after - before, after)
        self.covariance[before:after, :after], self.covariance[:after, before:after] = (
            found,
            found.T,
        )

    def _reach(self, edges: np.ndarray) -> np.ndarray:
        """(edge, end, step): the sites on which the forcing at each end depends."""
        ends = edge_ends(self.lattice.shape, edges)
        return ends[..., None] + self.lags * (self.stencils[ends] != 0)

    def prepare(self, edges: np.ndarray) -> None:
        """Solves for all that these edges need at once, which is faster than as they come."""
        sites = union([self._reach(edges).ravel()])
        if 0 < len(new := sites[self.slots[sites] < 0]) < _FEW:  # their neighbours come next
            steps = np.add.outer(self.lattice.shape[1] * _AROUND, _AROUND).ravel()
            near = union([(new[:, None] + steps).ravel() % self.lattice.size])
            new = near[self.slots[near] < 0]
        for start in range(0, len(new), _MANY // self.parts):
            self._learn(new[start : start + _MANY // self.parts])

    def _core(self, edges: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows go by field or forcing, component and edge. A sign of −1 closes its edge."""
        self.prepare(edges)
        ends, reach = edge_ends(self.lattice.shape, edges), self._reach(edges)
        count, parts, touched = len(edges), self.parts, union([reach.ravel()])
        # Uᵀ: differences across each edge of the field, then of its forcing.
        weights, sides = self.weights[:, ends], np.array([1.0, -1.0])
        entries = np.tile(sides, parts * count), (weights * sides)[..., None] * self.stencils[ends]
        places = [
            np.add.outer(np.arange(parts), parts * touched.searchsorted(one))
            for one in (ends, reach)
        ]
        lengths = np.repeat([2, reach[0].size], parts * count)
        rows = sparse.csr_array(
            (np.append(*entries), np.append(*places), np.append(0, lengths.cumsum())),
            (len(lengths), parts * len(touched)),
        )
        index = self._rows(touched)
        covariance = self.covariance.take(index[:, None] * len(self.covariance) + index)
        first, second = (self.values.take(one, axis=2) for one in ends.T)
        values = (first - second).reshape(len(lengths), -1)
        core = rows @ (rows @ covariance).T + values[:, 1:] @ values[:, 1:].T
        same = ends.T[:, None, :, None] == ends.T[None, :, None, :]
        incidence, half = same[:, 0] * 1.0 - same[:, 1], parts * count
        for part, weight in enumerate(weights):
            own, start = part * count + np.arange(count), half + part * count
            core[own, own + half] -= 4 * signs
            core[own + half, own] -= 4 * signs
            shared = incidence[0] * weight[:, :1] - incidence[1] * weight[:, 1:]  # Dᵀ W D
            core[start : start + count, start : start + count] -= shared
        return core, values[:, 0]

    def gain(self, edges: np.ndarray) -> float:
        if not len(changed := np.setxor1d(edges, self.posterior.edges, assume_unique=True)):
            return 0.0
        core, vector = self._core(changed, 1 - 2 * np.isin(changed, self.posterior.edges))
        factors, _, solved, _ = linalg.lapack.dgesv(core.T, vector, overwrite_a=True)
        misfit = np.log(np.abs(factors.diagonal())).sum() + vector @ solved
        log_det = self._log_det(edges) - self.own_log_det + len(changed) * np.log(4)
        return self.parts * log_det - misfit / 2

    def systems(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For one component that is not yet cut."""
        count = len(edges)
        cutset = cutset_of(self.lattice, edges, max(256, 1 << (count - 1).bit_length()))
        capacitance = np.asarray(_capacitance(cutset, self.green))[:count, :count]
        return capacitance, *self._core(edges, np.ones(count))
