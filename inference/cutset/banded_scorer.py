"""New curves on a surveyed field, by Woodbury's identity on the uncut posterior covariance S of f.

The core is C⁻¹ + Uᵀ S U, as in `grenander.models.cutset.density`, but S has no spectrum.
"""

import jax
import numpy as np
from scipy import linalg, sparse

from grenander.inference.cutset.gains import sites_beside
from grenander.models import stencil
from grenander.models.cutset import Lattice, operator
from grenander.models.cutset.cuts import cutset_of, union
from grenander.models.cutset.survey import Conditional, SurveyParameters

_STEPS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]

_green_table = jax.jit(operator.green_table, static_argnums=0)
_capacitance = jax.jit(operator.capacitance)
_cut_log_det = jax.jit(operator.cut_log_det)


class BandedScorer:
    """Columns of S are computed as they are first needed, so memory goes only where curves go."""

    def __init__(self, lattice: Lattice, parameters: SurveyParameters, law: Conditional) -> None:
        self.lattice, self.factor, size = lattice, law.factor, lattice.size
        self.green, smear = _green_table(lattice, parameters.a), parameters.smear * law.noise
        # Each site has three columns of U: itself, its forcing, and its smeared reading.
        kinds = [
            {(0, 0): np.full(lattice.shape, 1 / parameters.sigma)},
            {step: values / parameters.sigma for step, values in law.operator.items()},
            {step: values * smear for step, values in law.blur.items()},
        ]
        stencils = [[kind.get(step, 0 * smear) for step in _STEPS] for kind in kinds]
        self.stencils = np.moveaxis(stencils, 1, -1).reshape(3 * size, -1)
        self.lags = np.array(_STEPS) @ [lattice.shape[1], 1]
        # Their values at the posterior mean, then along the plane's modes.
        fields, planes = (
            np.concatenate([mean[None], modes])
            for mean, modes in zip(law.mean, law.plane_modes, strict=True)
        )
        planes[0] -= law.field
        values = np.stack([stencil.apply(kind, fields) for kind in kinds], axis=1)
        values[:, 2] += smear * planes
        self.values = values.reshape(len(values), -1).T
        self.corner = (1 + parameters.smear * smear).ravel()
        self.covariance, self.known = np.empty((size, size)), np.zeros(size, bool)

    def _covariance(self, sites: np.ndarray) -> np.ndarray:
        if len(new := sites[~self.known[sites]]):
            units = np.zeros((len(new), self.lattice.size))
            units[np.arange(len(new)), new] = 1
            solved = self.factor.solve(units.reshape(-1, *self.lattice.shape))
            self.covariance[new], self.known[new] = solved.reshape(len(new), -1), True
        return self.covariance.take(sites[:, None] * len(self.known) + sites)

    def _core(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size, count = self.lattice.size, len(edges)
        sites, places = sites_beside(self.lattice.shape, edges)
        first, second = sites[places]
        # A row of the core is a difference of two sites' columns; a smear row has only one.
        plus = np.concatenate([first, first + size, sites + 2 * size])
        minus = np.concatenate([second, second + size, sites + 2 * size])
        paired = np.arange(len(plus)) < 2 * count
        values = np.hstack([self.stencils[plus], -self.stencils[minus] * paired[:, None]])
        neighbours = np.hstack([one[:, None] % size + self.lags for one in (plus, minus)])
        used = values != 0
        touched = union([neighbours[used]])
        starts = np.append(0, used.sum(axis=1).cumsum())
        columns = sparse.csr_array(
            (values[used], touched.searchsorted(neighbours[used]), starts),
            (len(plus), len(touched)),
        )
        vector, planes = np.hsplit(self.values[plus] - self.values[minus] * paired[:, None], [1])
        core = columns @ (columns @ self._covariance(touched)).T + planes @ planes.T

        own, dipoles = np.arange(count), np.zeros((count, len(sites)))
        dipoles[own, places[0]], dipoles[own, places[1]] = 1, -1
        core[own, own + count] -= 4
        core[own + count, own] -= 4
        core[count : 2 * count, count : 2 * count] -= dipoles @ dipoles.T
        core[~paired, ~paired] -= self.corner[sites]
        return core, vector[:, 0]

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
