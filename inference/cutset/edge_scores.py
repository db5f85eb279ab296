"""A cheap stand-in for the log likelihood of a curve: a sum of scores of the edges that it cuts.

The scores are regressed on the exact changes that walkers have met. They only screen proposals.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from grenander.models.curves import crossed_edges

_USUAL_SCORES = (-1.5, 0.0)  # of an edge that is new: a lower one would keep walkers from trying it
_LARGEST_CHANGE = 15.0  # nats: the size of one beyond it decides nothing
_SMALL_CHANGE = 3.0  # nats: the changes that count most
_MEMORY = 50  # batches of changes
_SHRINKAGE = 0.15


class EdgeScores:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self._usual = shape, -0.5
        self._scores = np.full(2 * shape[0] * shape[1], self._usual)
        self._batches: deque[tuple[sparse.csr_array, np.ndarray]] = deque(maxlen=_MEMORY)

    def __call__(self, curves: np.ndarray) -> np.ndarray:
        """For (curve, point, x y)."""
        curve, edges = crossed_edges(self.shape, curves)
        return np.bincount(curve, self._scores[edges], len(curves))

    def _indicators(self, cutsets: Sequence[np.ndarray]) -> sparse.csr_array:
        edges, starts = np.concatenate(cutsets), np.cumsum([0, *map(len, cutsets)])
        return sparse.csr_array(
            (np.ones(len(edges)), edges, starts), (len(cutsets), len(self._scores))
        )

    def note(
        self, before: Sequence[np.ndarray], after: Sequence[np.ndarray], changes: np.ndarray
    ) -> None:
        """The exact changes in log likelihood between these cutsets."""
        self._batches.append((self._indicators(after) - self._indicators(before), changes))

    def refit(self, heat: float) -> None:
        """To the changes that were noted, as they bear on walkers at this heat."""
        designs, changes = zip(*self._batches, strict=True)
        design = sparse.vstack(designs, format="csr")
        if not len(met := np.unique(design.indices)):
            return
        changes = np.nan_to_num(np.concatenate(changes) / heat)
        changes = changes.clip(-_LARGEST_CHANGE, _LARGEST_CHANGE)
        weights = 1 / np.hypot(1, changes / _SMALL_CHANGE)
        design = sparse.diags_array(weights) @ design[:, met]
        unexplained = weights * changes - self._usual * design.sum(axis=1)
        found = self._usual + lsqr(design, unexplained, _SHRINKAGE, 1e-3, 1e-3, iter_lim=50)[0]
        self._usual = np.clip(np.median(found), *_USUAL_SCORES)
        self._scores[:], self._scores[met] = heat * self._usual, heat * found
