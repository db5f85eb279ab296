"""Populations with known answers, drawn without the product's splines."""

import numpy as np

SIDE = 12


def _blob(y, x, row, column, width):
    return np.exp(-((y - row) ** 2 + (x - column) ** 2) / (2 * width**2))


SHAPES = [
    lambda y, x: np.exp(-((np.hypot(y - 5.5, x - 5.5) - 3) ** 2) / 2.5),
    lambda y, x: _blob(y, x, 3, 3, 1.4) + _blob(y, x, 8, 8, 1.4) + _blob(y, x, 3, 8, 1.4),
    lambda y, x: (
        (np.exp(-((y - 5.5) ** 2) / 2.5) + np.exp(-((x - 5.5) ** 2) / 2.5))
        * _blob(y, x, 5.5, 5.5, 3)
        * 0.6
    ),
]


def draw_shapes(seed, kinds, noise=0.05):
    """An image of each kind, under a random affine warp."""
    rng, grid = np.random.default_rng(seed), np.indices((SIDE, SIDE)).astype(float)
    images = []
    for kind in kinds:
        warp = rng.normal(0, 0.5, (2, 1, 1)) + np.tensordot(
            rng.normal(0, 0.06, (2, 2)), grid - 5.5, 1
        )
        images.append(SHAPES[kind](*(grid - warp)))
    return rng.normal(images, noise)
