"""The exact log likelihood ratios of many cutsets against a reference one, at fixed parameters.

Where they differ in k edges, L(c) changes by −¼ D S Dᵀ, with S = +1 for an edge that opens and −1
for one that closes. The determinant lemma leaves a system of side k for det L(c), and Woodbury's
identity one of side 2k for the rest, as in `grenander.models.cutset.density`. Both are parts of
matrices between the lattice's edges, which are computed only where the curves go.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg, sparse

from grenander.inference.parallel import map_in_threads
from grenander.models import banded, stencil
from grenander.models.curves import edge_ends, is_edge, union
from grenander.models.cutset import Lattice
from grenander.models.cutset.cuts import MAX_CUT_EDGES
from grenander.models.padding import padded_count
from grenander.models.stencil import Stencil

type Block = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MOST_ROWS = 5000  # that an `EdgeMatrix` keeps: 200 MB
_MOST_ENTRIES = 2**18  # of the systems that are solved together
_MOST_KNOWN = 200_000  # cutsets whose ratios are remembered
_MANY = 128  # edges in one call of a `Block`
_FEW = 4  # edges that are not worth threads
_WORTH_THREADS = 3e6  # cubes of the numbers of edges that differ
_NO_EDGE = -1  # pads a list of edges, and changes nothing


class CurveLikelihood(Protocol):
    """The log likelihood of cutsets, as sorted `edge_numbers`, less a constant."""

    lattice: Lattice

    def __call__(self, cutsets: Sequence[np.ndarray]) -> np.ndarray: ...


class EdgeMatrix:
    """Dᵀ M D, with `width` rows for each edge. `block` gives it between two lists of edges."""

    def __init__(self, lattice: Lattice, width: int, block: Block) -> None:
        self.width, self.block = width, block
        self._slots = np.zeros(2 * lattice.size + 1, int)  # slot 0 holds the zeros of `_NO_EDGE`
        self._known, self._entries = np.zeros(0, int), np.zeros((width, width))

    def lacks(self, edges: np.ndarray) -> np.ndarray:
        return edges[self._slots[edges] == 0]

    def prepare(self, edges: np.ndarray) -> None:
        """Computes the rows of these distinct edges, which is faster together than as they come."""
        if not len(new := self.lacks(edges)):
            return
        if self.width * (len(self._known) + len(new)) > _MOST_ROWS:
            self._slots[:], self._known, new = 0, self._known[:0], edges
        before = self.width * (1 + len(self._known))
        if (needed := before + self.width * len(new)) > len(self._entries):
            room = np.zeros((max(needed, min(2 * needed, _MOST_ROWS + self.width)),) * 2)
            room[:before, :before] = self._entries[:before, :before]
            self._entries = room
        for part in np.array_split(new, -(-len(new) // _MANY)):
            self._slots[part] = 1 + len(self._known) + np.arange(len(part))
            self._known = np.append(self._known, part)
            found, stop = self.block(part, self._known), self.width * (1 + len(self._known))
            self._entries[stop - len(found) : stop, self.width : stop] = found
            self._entries[self.width : stop, stop - len(found) : stop] = found.T

    def between(self, edges: np.ndarray) -> np.ndarray:
        """A matrix for each of (cutset, edge) prepared edges. Its rows go by edge, then width."""
        rows = self.width * self._slots[edges][..., None] + np.arange(self.width)
        rows = rows.reshape(len(edges), -1)
        return self._entries.take(rows[:, :, None] * len(self._entries) + rows[:, None, :])


def _log_det_plus_form(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """log |det M| + vᵀ M⁻¹ v for symmetric matrices, from one factorisation of each."""
    pivots, solved = np.empty_like(vectors), np.empty_like(vectors)
    for row, (matrix, vector) in enumerate(zip(matrices, vectors, strict=True)):
        factors, _, solved[row], _ = linalg.lapack.dgesv(matrix.T, vector, overwrite_a=True)
        pivots[row] = factors.diagonal()
    return np.sum(np.log(np.abs(pivots)) + vectors * solved, axis=1)


class CutSystem(NamedTuple):
    """Of some components that the same edges cut, and whose data may tie them together.

    An edge's rows are the steps across it in each component's f, then in each one's L f over the
    variance of its forcing.
    """

    green: EdgeMatrix  # L⁻¹
    covariance: EdgeMatrix  # the posterior's, less the prior's precision of the forcing
    means: np.ndarray  # (edge, row), with a last row of zeros

    def log_ratios(self, edges: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """For (cutset, edge) edges that open or close."""
        (count, size), parts = signs.shape, self.covariance.width // 2
        own = np.arange(size)
        capacitance = -self.green.between(edges) / 4
        capacitance[:, own, own] += signs
        core = self.covariance.between(edges)
        for part in range(parts):
            field, forcing = 2 * parts * own + part, 2 * parts * own + parts + part
            core[:, field, forcing] -= 4 * signs
            core[:, forcing, field] -= 4 * signs
        misfit = _log_det_plus_form(core, self.means[edges].reshape(count, -1))
        return parts * (np.linalg.slogdet(capacitance)[1] + size * math.log(4)) - misfit / 2


def differences(lattice: Lattice) -> sparse.csr_array:
    """Dᵀ for all `edge_numbers`, and then `_NO_EDGE`. Those that leave the lattice are zero."""
    edges = np.flatnonzero(is_edge(lattice.shape))
    sites = edge_ends(lattice.shape, edges).ravel()
    values = (np.tile([1.0, -1.0], len(edges)), (edges.repeat(2), sites))
    return sparse.csr_array(values, shape=(2 * lattice.size + 1, lattice.size))


def banded_system(
    lattice: Lattice,
    operator: Stencil,
    sigma: np.ndarray,
    fields: np.ndarray,
    solve: Callable[[np.ndarray], np.ndarray],
) -> CutSystem:
    """From a Gaussian posterior of (component, y, x) fields whose forcing has this `sigma`.

    `fields` are its mean, then the modes of its covariance that `solve` does not apply.
    """
    parts, size = len(sigma), lattice.size
    unit = np.median(sigma, axis=(1, 2))  # keeps the systems' rows of one size
    weights = (unit[:, None] / sigma.reshape(parts, size)) ** 2
    matrix, factor = stencil.as_sparse(operator), banded.factor(operator)
    across = differences(lattice)
    of_fields = sparse.block_diag([across / own for own in unit])
    of_forcings = (
        of_fields @ sparse.diags_array(weights.ravel()) @ sparse.block_diag([matrix] * parts)
    )
    readout = sparse.vstack([of_fields, of_forcings], format="csr")
    values = readout @ fields.reshape(len(fields), -1).T
    precisions = sparse.block_diag(
        [sparse.csr_array((of_fields.shape[0],) * 2)]
        + [across @ sparse.diags_array(weight) @ across.T for weight in weights],
        format="csr",
    )

    def rows_of(edges: np.ndarray) -> np.ndarray:
        return np.add.outer(edges, across.shape[0] * np.arange(2 * parts)).ravel()

    def covariance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        rows, columns = rows_of(first), rows_of(second)
        solved = solve(readout[rows].toarray().reshape(-1, *sigma.shape))
        found = (readout[columns] @ solved.reshape(len(rows), -1).T).T
        found += values[rows, 1:] @ values[columns, 1:].T
        return found - precisions[rows][:, columns].toarray()

    def green(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        solved = factor.solve(across[first].toarray().reshape(-1, *lattice.shape))
        return (across[second] @ solved.reshape(len(first), -1).T).T

    return CutSystem(
        EdgeMatrix(lattice, 1, green),
        EdgeMatrix(lattice, 2 * parts, covariance),
        values[:, 0].reshape(2 * parts, -1).T.copy(),
    )


class LikelihoodRatios:
    """A `CurveLikelihood` that is zero at the `reference` edges. The systems' ratios add."""

    def __init__(
        self, lattice: Lattice, reference: np.ndarray, systems: Sequence[CutSystem]
    ) -> None:
        self.lattice, self.reference, self.systems = lattice, reference, systems
        self._known = {reference.tobytes(): 0.0}
        self._signs = np.ones(2 * lattice.size)
        self._signs[reference] = -1
        self._matrices = [matrix for system in systems for matrix in system[:2]]

    def __call__(self, cutsets: Sequence[np.ndarray]) -> np.ndarray:
        if len(self._known) > _MOST_KNOWN:
            self._known = {self.reference.tobytes(): 0.0}
        keys = [edges.tobytes() for edges in cutsets]
        new = {
            key: edges for key, edges in zip(keys, cutsets, strict=True) if key not in self._known
        }
        if new:
            self._known.update(zip(new, self._computed(list(new.values())).tolist(), strict=True))
        return np.array([self._known[key] for key in keys])

    def given(self, others: np.ndarray) -> CurveLikelihood:
        """For one arc, while the `others` edges stay cut."""
        return _Given(self, others) if len(others) else self

    def _prepare(self, edges: np.ndarray) -> None:
        count = max(len(matrix.lacks(edges)) for matrix in self._matrices)
        if count > _FEW:
            map_in_threads(lambda matrix: matrix.prepare(edges), self._matrices)
        for matrix in self._matrices:
            matrix.prepare(edges)

    def _summed(self, batch: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        _, edges = batch
        return np.sum([system.log_ratios(edges, self._signs[edges]) for system in self.systems], 0)

    def _computed(self, cutsets: Sequence[np.ndarray]) -> np.ndarray:
        # With an offset for each cutset, one sort finds where they all differ from the reference.
        offsets = len(self._signs) * np.arange(len(cutsets))
        cut = np.concatenate(cutsets) + offsets.repeat(list(map(len, cutsets)))
        differing = np.setxor1d(cut, np.add.outer(offsets, self.reference).ravel(), True)
        owners, edges = np.divmod(differing, len(self._signs))
        counts = np.bincount(owners, minlength=len(cutsets))
        firsts, values = counts.cumsum() - counts, np.full(len(cutsets), -np.inf)
        sizes = np.array([padded_count(count, 6) for count in counts.tolist()])
        batches = []
        for size in np.unique(sizes[sizes <= MAX_CUT_EDGES]).tolist():
            (members,) = np.nonzero(sizes == size)
            at_once = max(_MOST_ENTRIES // (2 * size) ** 2, 1)
            for chosen in np.array_split(members, -(-len(members) // at_once)):
                is_real = np.arange(size) < counts[chosen, None]
                own = np.full(is_real.shape, _NO_EDGE)
                own[is_real] = edges[(firsts[chosen, None] + np.arange(size))[is_real]]
                batches.append((chosen, own))
        # All at once, if the matrices can hold all their edges.
        together = len(union([edges])) < _MOST_ROWS // max(one.width for one in self._matrices)
        for group in [batches] if together else [[batch] for batch in batches]:
            self._prepare(union([own[own != _NO_EDGE] for _, own in group]))
            work = sum(own.size * own.shape[1] ** 2 for _, own in group)
            found = (map_in_threads if work > _WORTH_THREADS else map)(self._summed, group)
            for (chosen, _), ratios in zip(group, found, strict=True):
                values[chosen] = ratios
        return np.where(np.isfinite(values), values, -np.inf)


class _Given:
    def __init__(self, ratios: LikelihoodRatios, others: np.ndarray) -> None:
        self.lattice, self._ratios, self._others = ratios.lattice, ratios, others

    def __call__(self, cutsets: Sequence[np.ndarray]) -> np.ndarray:
        return self._ratios([union([self._others, edges]) for edges in cutsets])
