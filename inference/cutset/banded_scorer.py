"""New curves on a surveyed field, by Woodbury's identity on the uncut posterior covariance S of f.

The core is C⁻¹ + Uᵀ S U, as in `grenander.models.cutset.density`, but S has no spectrum.
"""

import jax
import numpy as np
from scipy import linalg, sparse

from grenander.models import stencil
from grenander.models.banded import LapackFactor
from grenander.models.cutset import Lattice, operator
from grenander.models.cutset.cuts import cutset_of, union
from grenander.models.cutset.survey import Conditional, SurveyParameters

_BATCH, _AROUND = 12, np.arange(-1, 2)

_green_table = jax.jit(operator.green_table, static_argnums=0)
_capacitance = jax.jit(operator.capacitance)
_cut_log_det = jax.jit(operator.cut_log_det)


class BandedScorer:
    """Columns of S are computed as they are first needed, so memory goes only where curves go."""

    def __init__(self, lattice: Lattice, parameters: SurveyParameters, law: Conditional) -> None:
        self.lattice, self.factor, size = lattice, law.factor, lattice.size
        self.green, self.sigma = _green_table(lattice, parameters.a), parameters.sigma
        self.weights = (self.sigma / law.sigma.ravel()) ** 2
        pulls = {step: one * self.weights.reshape(one.shape) for step, one in law.operator.items()}
        self.stencils = np.stack(list(pulls.values()), axis=-1).reshape(size, -1)
        self.lags = np.array(list(law.operator)) @ [lattice.shape[1], 1]
        # The field and its weighted forcing: at the posterior mean, then along the plane's modes.
        fields = np.concatenate([law.mean[0][None], law.plane_modes[0]]) / self.sigma
        self.values = np.stack([fields, stencil.apply(pulls, fields)]).reshape(2, -1, size).mT
        self.covariance, self.known = np.empty((size, size)), np.zeros(size, bool)
        assert isinstance(self.factor, LapackFactor)
        self.factor.expect_many_solves()

    def _covariance(self, sites: np.ndarray) -> np.ndarray:
        if len(new := sites[~self.known[sites]]):
            # A solve costs little more for a few dozen sites, and their neighbours come next.
            if len(new) < _BATCH:
                width = self.lattice.shape[1]
                near = union(
                    [
                        (new[:, None] + np.add.outer(width * _AROUND, _AROUND).ravel()).ravel()
                        % len(self.known)
                    ]
                )
                new = near[~self.known[near]]
            units = np.zeros((len(new), self.lattice.size))
            units[np.arange(len(new)), new] = 1
            solved = self.factor.solve(units.reshape(-1, *self.lattice.shape))
            self.covariance[new], self.known[new] = solved.reshape(len(new), -1), True
        return self.covariance.take(sites[:, None] * len(self.known) + sites)

    def _core(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count, first = len(edges), edges // 2
        ends = np.stack([first, first + np.where(edges % 2, self.lattice.shape[1], 1)], axis=1)
        # The rows of Uᵀ: differences across each edge of the field, then of its forcing.
        signs, stencils = np.array([1.0, -1.0]), self.stencils[ends]
        neighbours = np.where(stencils != 0, ends[..., None] + self.lags, ends[..., None])
        touched = union([neighbours.ravel()])
        rows = sparse.csr_array(
            (
                np.append(np.tile(signs, count), stencils * signs[:, None]) / self.sigma,
                touched.searchsorted(np.append(ends, neighbours)),
                np.append(
                    2 * np.arange(count), 2 * count + stencils[0].size * np.arange(count + 1)
                ),
            ),
            (2 * count, len(touched)),
        )
        values = np.concatenate(self.values[:, ends[:, 0]] - self.values[:, ends[:, 1]])
        core = rows @ (rows @ self._covariance(touched)).T + values[:, 1:] @ values[:, 1:].T

        own, same = np.arange(count), ends.T[:, None, :, None] == ends.T[None, :, None, :]
        core[own, own + count] -= 4
        core[own + count, own] -= 4
        shared = (same[:, 0] * 1.0 - same[:, 1]) * self.weights[ends.T][..., None]
        core[count:, count:] -= shared[0] - shared[1]  # Dᵀ W D
        return core, values[:, 0]

    def gain(self, edges: np.ndarray) -> float:
        cut_log_det = _cut_log_det(cutset_of(self.lattice, edges), self.green)
        core, vector = self._core(edges)
        factors, _, solved, _ = linalg.lapack.dgesv(core.T, vector, overwrite_a=True)
        misfit = np.log(np.abs(factors.diagonal())).sum() + vector @ solved
        return float(cut_log_det) + len(edges) * np.log(4) - misfit / 2

    def systems(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        cutset = cutset_of(self.lattice, edges, max(256, 1 << (len(edges) - 1).bit_length()))
        return np.asarray(_capacitance(cutset, self.green))[
            : len(edges), : len(edges)
        ], *self._core(edges)
