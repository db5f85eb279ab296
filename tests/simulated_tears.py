"""Torn pictures whose displacement is known, and which our prior did not make."""

import numpy as np
from scipy import ndimage

TEAR = np.array([(-1.0, 15.2), (40.0, 19.3)])


def texture(seed, shape=(32, 36), width=1.3):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), width)
    return values / values.std()


def below(shape):
    y, x = np.indices(shape)
    return y - np.interp(x, *TEAR.T)


def parted(template, slip, opening=0.0, noise=0.05, seed=0):
    """The lower bank slides right and moves down. Returns the image, displacement and gap."""
    depth = below(template.shape)
    along = (TEAR[1] - TEAR[0]) @ [1, 1j]
    step = (slip + 1j * opening) * along / abs(along)
    moves = np.multiply.outer([step.imag, step.real], np.sign(depth) / 2)
    image = ndimage.map_coordinates(template, np.indices(template.shape) - moves, mode="reflect")
    gap = np.abs(depth) < opening / 2
    return np.random.default_rng([seed, 1]).normal(np.where(gap, -3, image), noise), moves, gap
