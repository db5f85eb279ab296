"""Images and label maps, read between their voxels."""

import math
from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from grenander.models.errors import InputError
from grenander.workflow.io.scan import Scan

_TRIALS, _TRIAL_POINTS = 10, 20_000
_FEW_POINTS = 30  # a label with no more of those keeps a factor near 1


def is_inside(shape: tuple[int, ...], indices: np.ndarray) -> np.ndarray:
    """Within half a voxel of the outermost ones, as ITK has it."""
    pairs = zip(indices, shape, strict=True)
    return np.all([(along >= -0.5) & (along < side - 0.5) for along, side in pairs], axis=0)


class Interpolator:
    """Linear, of (channel, *grid) without its NaN. Outside is 0, unless they are extended."""

    def __init__(self, values: np.ndarray, *, extend: bool) -> None:
        self._values, self._extend = np.nan_to_num(np.float32(values)), extend
        self._known = np.float32(np.isfinite(values)) if np.isnan(values).any() else None

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        def linear(channels: np.ndarray) -> np.ndarray:
            options: Any = {"output": np.float32, "order": 1, "mode": "nearest"}
            return np.stack(
                [ndimage.map_coordinates(field, indices, **options) for field in channels]
            )

        found = linear(self._values)
        if self._known is not None:
            shares = linear(self._known)
            found /= np.where(shares > 0.5, shares, np.nan)
        return found if self._extend else found * is_inside(self._values.shape[1:], indices)


def read_label_map(scan: Scan) -> np.ndarray:
    labels = scan.read()[0]
    if labels.dtype.kind == "f" and not np.array_equal(labels, labels.round()):
        raise InputError(f"{scan.name} is no label map: its values are not all whole numbers.")
    return labels


def _votes(labels: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each (corner, …) of the points' cells: its label, its weight, and its label's weight."""
    places = [along.clip(0, side - 1) for along, side in zip(indices, labels.shape, strict=True)]
    cells = np.array(
        [
            np.minimum(along.astype(int), n - 2)
            for along, n in zip(places, labels.shape, strict=True)
        ]
    )
    fractions, found, weights = np.float32(places - cells), [], []
    for corner in product((0, 1), repeat=labels.ndim):
        found.append(labels[*(cells.T + corner).T])
        pairs = zip(fractions, corner, strict=True)
        weights.append(math.prod(fraction if side else 1 - fraction for fraction, side in pairs))
    votes = [
        sum(weight * (other == label) for other, weight in zip(found, weights, strict=True))
        for label in found
    ]
    return np.array(found), np.array(weights), np.array(votes)


def _winners(found: np.ndarray, votes: np.ndarray) -> np.ndarray:
    return np.take_along_axis(found, votes.argmax(axis=0)[None], 0)[0]


class LabelInterpolator:
    """At each (axis, …) point, the label that has most weight among the voxels around it.

    So no label is made up, and borders stay smooth. A plain vote would wear thin structures away,
    so each label's weight has a factor that keeps its volume. Outside is 0, unless it is extended.
    """

    def __init__(self, labels: np.ndarray, *, extend: bool) -> None:
        self._names, self._extend = np.unique(labels), extend
        self._numbers = np.searchsorted(self._names, labels).astype(np.int32)
        self._factors = np.ones(len(self._names), np.float32)
        filters = ndimage.minimum_filter, ndimage.maximum_filter
        is_mixed = np.not_equal(*(extreme(self._numbers, 2, origin=-1) for extreme in filters))
        if not is_mixed.any():
            return
        rng = np.random.default_rng(0)
        cells = rng.choice(np.argwhere(is_mixed), _TRIAL_POINTS).T
        found, weights, votes = _votes(self._numbers, cells + rng.random(cells.shape))
        volumes = np.bincount(found.ravel(), weights.ravel(), len(self._names))
        for _ in range(_TRIALS):
            won = np.bincount(_winners(found, self._factors[found] * votes), None, len(volumes))
            self._factors *= np.sqrt((volumes + _FEW_POINTS) / (won + _FEW_POINTS))

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        found, _, votes = _votes(self._numbers, indices)
        best = self._names[_winners(found, self._factors[found] * votes)]
        return best if self._extend else best * is_inside(self._numbers.shape, indices)


class Votes:
    """For each label, how many of the maps so far have it at each voxel."""

    def __init__(self) -> None:
        self._counts: dict[Any, np.ndarray] = {}

    def add(self, labels: np.ndarray) -> None:
        if any(counts.shape != labels.shape for counts in self._counts.values()):
            raise InputError("Label maps that are fused must be on one grid.")
        for label in np.unique(labels):
            counts = self._counts.setdefault(label, np.zeros(labels.shape, np.uint16))
            counts += labels == label

    def winners(self) -> np.ndarray:
        """A tie goes to the lowest label."""
        if not (labels := sorted(self._counts)):
            raise InputError("There are no label maps to fuse.")
        return np.array(labels)[np.argmax([self._counts[label] for label in labels], axis=0)]


def fuse_labels(label_maps: Iterable[ArrayLike]) -> np.ndarray:
    """The most common label at each voxel, of maps on one grid: those that were `carried`, say."""
    votes = Votes()
    for labels in label_maps:
        votes.add(np.asarray(labels))
    return votes.winners()
