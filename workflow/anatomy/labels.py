"""Label maps under a change of grid."""

import math
from itertools import product

import numpy as np

from grenander.models.errors import InputError
from grenander.workflow.anatomy.space import is_inside
from grenander.workflow.io.scan import Scan


def read_label_map(scan: Scan) -> np.ndarray:
    labels = scan.read()[0]
    if labels.dtype.kind == "f" and not np.array_equal(labels, labels.round()):
        raise InputError(f"{scan.name} is no label map: its values are not all whole numbers.")
    return labels


def carried(labels: np.ndarray, indices: np.ndarray, *, extend: bool) -> np.ndarray:
    """At each (axis, …) point, the label that has most weight among the voxels around it.

    So no label is made up, and borders stay smooth. Outside is 0, unless the map is extended.
    """
    places = [along.clip(0, side - 1) for along, side in zip(indices, labels.shape, strict=True)]
    cells = [
        np.minimum(one.astype(int), side - 2)
        for one, side in zip(places, labels.shape, strict=True)
    ]
    fractions = [np.float32(one - cell) for one, cell in zip(places, cells, strict=True)]
    found, weights = [], []
    for corner in product((0, 1), repeat=labels.ndim):
        found.append(labels[tuple(cell + side for cell, side in zip(cells, corner, strict=True))])
        weights.append(
            math.prod(one if side else 1 - one for one, side in zip(fractions, corner, strict=True))
        )
    votes = [
        sum(weight * (other == one) for other, weight in zip(found, weights, strict=True))
        for one in found
    ]
    best = np.take_along_axis(np.array(found), np.argmax(votes, axis=0)[None], 0)[0]
    return best if extend else best * is_inside(labels.shape, indices)
