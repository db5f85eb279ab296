"""The exact log likelihood of many curves at fixed parameters, as a gain over no cut.

A cutset's likelihood is made of principal minors of matrices that have a row for every edge. Once
the edges that most curves share are pivoted out, a curve costs a system only as large as its
difference from them.
"""

import math
from collections.abc import Sequence
from typing import Protocol, SupportsFloat

import numpy as np
from scipy import linalg

from grenander.inference.cutset.component import Scorer
from grenander.models.curves import union
from grenander.models.cutset.cuts import MAX_CUT_EDGES
from grenander.models.cutset.lattice import Lattice

_MAX_BAND = 1024
_LOG_4 = float(np.log(4))


class CurveGains(Protocol):
    """What walkers need of a likelihood. See `Gains`."""

    lattice: Lattice

    def __call__(self, cutsets: Sequence[np.ndarray]) -> np.ndarray: ...

    def direct(self, cutsets: Sequence[np.ndarray]) -> np.ndarray: ...

    def preview(
        self, cutsets: Sequence[np.ndarray], before: Sequence[np.ndarray]
    ) -> np.ndarray: ...


class _Minors:
    """log |det| and vᵀ M⁻¹ v of a symmetric system's principal parts, less those of `rows`."""

    def __init__(self, matrix: np.ndarray, vector: np.ndarray, rows: np.ndarray) -> None:
        self.matrix, self.vector = np.array(matrix, order="C"), np.array(vector)
        if len(rows):
            # To take a row out again is to border the system with a unit vector.
            border, known = self.matrix[rows], self.vector[rows]
            factors = linalg.lu_factor(border[:, rows], check_finite=False)
            border[:, rows] = np.eye(len(rows))
            self.matrix[rows] = self.matrix[:, rows] = self.vector[rows] = 0
            solved = linalg.lu_solve(factors, border, check_finite=False)
            linalg.blas.dgemm(-1.0, border.T, solved, 1.0, self.matrix.T, overwrite_c=True)
            self.vector -= known @ solved

    def change(self, toggled: np.ndarray) -> tuple[float, float]:
        part = self.matrix.take(toggled[:, None] * len(self.matrix) + toggled)
        vector = self.vector[toggled]
        factors, _, solved, _ = linalg.lapack.dgesv(part.T, vector, overwrite_a=True)
        return np.log(np.abs(factors.diagonal())).sum(), vector @ solved


def _direct_gains(scorers: Sequence[Scorer], edges: np.ndarray) -> list[SupportsFloat]:
    if len(edges) > MAX_CUT_EDGES:
        return [-math.inf]
    return [scorer.gain(edges) for scorer in scorers] if len(edges) else []


class _Band:
    """Every cutset within a set of edges, measured from a reference among them."""

    def __init__(
        self, lattice: Lattice, scorers: Sequence[Scorer], edges: np.ndarray, reference: np.ndarray
    ) -> None:
        self.count, self.slots = len(edges), np.full(2 * lattice.size, -1)
        self.slots[edges] = np.arange(self.count)
        shared = self.slots[reference]
        self.is_reference, self.size = self._marked(shared), len(reference)
        self.minors = [
            (
                _Minors(capacitance, np.zeros(self.count), shared),
                _Minors(core, vector, self._rows(shared)),
            )
            for capacitance, core, vector in (scorer.systems(edges) for scorer in scorers)
        ]
        self.base = sum(map(float, _direct_gains(scorers, reference)))

    def _rows(self, slots: np.ndarray) -> np.ndarray:
        """Each edge has two in the core."""
        return np.concatenate([slots, slots + self.count])

    def _marked(self, slots: np.ndarray) -> np.ndarray:
        marked = np.zeros(self.count, bool)
        marked[slots] = True
        return marked

    def gain(self, slots: np.ndarray) -> tuple[float, int]:
        """Also the number of edges that differ from the reference."""
        (toggled,), total = (self._marked(slots) != self.is_reference).nonzero(), self.base
        for determinant, core in self.minors if len(toggled) else ():
            total += determinant.change(toggled)[0] - sum(core.change(self._rows(toggled))) / 2
            total += (len(slots) - self.size) * _LOG_4
        return total, len(toggled)


def _cost(edges: int) -> float:
    """Rough microseconds for a system of this many edges. It steers the work, not the answer."""
    return 0.07 * edges**2 + edges**3 / 2500


class Gains:
    """Call with cutsets, as sorted `edge_numbers`. The components' gains add."""

    def __init__(self, lattice: Lattice, scorers: Sequence[Scorer]) -> None:
        self.lattice, self.scorers = lattice, scorers
        self._known: dict[int, float] = {}
        self._band: _Band | None = None
        self._visits = np.zeros(2 * lattice.size)
        self._rent, self._price, self._reluctance = 0.0, 3e4, 1.0

    def __call__(self, cutsets: Sequence[np.ndarray]) -> np.ndarray:
        keys = [hash(edges.tobytes()) for edges in cutsets]
        new = {key: one for key, one in zip(keys, cutsets, strict=True) if key not in self._known}
        self._visits[np.concatenate(cutsets)] += 1
        slots = [self._slots(edges) for edges in new.values()]
        outside = [one for one, found in zip(new.values(), slots, strict=True) if found is None]
        self._rent += sum(100 + _cost(len(edges)) for edges in outside)
        if self._rent > self._price:  # a new band once doing without has cost as much
            self._move_band(cutsets)
            slots = [self._slots(edges) for edges in new.values()]
        # JAX works on those outside the band in a thread of its own, while we do the others.
        parts = {
            key: _direct_gains(self.scorers, edges)
            for (key, edges), found in zip(new.items(), slots, strict=True)
            if found is None
        }
        for key, found in zip(new, slots, strict=True):
            if self._band is not None and found is not None:
                gain, differences = self._band.gain(found)
                parts[key] = [gain]
                self._rent += _cost(differences) / 20
        for key, each in parts.items():
            total = sum(map(float, each))
            self._known[key] = total if math.isfinite(total) else -math.inf
        return np.array([self._known[key] for key in keys])

    def direct(self, cutsets: Sequence[np.ndarray]) -> np.ndarray:
        """For a few cutsets, which would not repay a band."""
        return np.array([sum(map(float, _direct_gains(self.scorers, one))) for one in cutsets])

    def preview(self, cutsets: Sequence[np.ndarray], before: Sequence[np.ndarray]) -> np.ndarray:
        """A cheap guess at each change in gain, from the parts within the band; odd in its pair.

        It is zero where both cutsets lie within, as the change itself then costs no more.
        """
        guesses, band = np.zeros(len(cutsets)), self._band
        for index, pair in enumerate(zip(cutsets, before, strict=True)) if band else ():
            new, old = (band.slots[edges] for edges in pair)  # type: ignore[union-attr]
            if min(new.min(initial=0), old.min(initial=0)) < 0:
                guesses[index] = band.gain(new[new >= 0])[0] - band.gain(old[old >= 0])[0]  # type: ignore[union-attr]
        return guesses

    def _slots(self, edges: np.ndarray) -> np.ndarray | None:
        if self._band is None or not len(edges):
            return None
        slots = self._band.slots[edges]
        return slots if slots.min() >= 0 else None

    def _move_band(self, cutsets: Sequence[np.ndarray]) -> None:
        counts = np.bincount(np.concatenate(cutsets), minlength=len(self._visits))
        (reference,) = (2 * counts > len(cutsets)).nonzero()
        self._visits[reference] += self._visits.max()
        (recent,) = (self._visits >= 1).nonzero()
        busiest = recent[np.argsort(-self._visits[recent], kind="stable")[:_MAX_BAND]]
        self._visits /= 4
        self._reluctance *= 1.6 if len(recent) > _MAX_BAND else 1  # scattered curves suit no band
        self._rent = 0.0
        self._price = self._reluctance * (1e4 + len(busiest) ** 2 * (0.15 + len(reference) / 2500))
        if len(reference) <= len(busiest) > 0:
            self._band = _Band(self.lattice, self.scorers, union([busiest, reference]), reference)
