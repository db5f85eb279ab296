"""Two blobs under smooth warps that our prior did not generate."""

import numpy as np

SHAPE = (24, 28)


def blobs(y, x):
    """The grey levels and the labels, about the origin."""
    first, second = np.hypot((y + 3) / 4, (x + 4) / 6), np.hypot((y - 5) / 3, (x - 5) / 3.5)
    grey = 1 / (1 + first**8) + 0.6 / (1 + second**8)
    return grey, np.where(first < 1, 3, np.where(second < 1, 7, 0)).astype(np.uint8)


def warped(seed, y, x):
    """Warps come in opposite pairs, so that the mean shape is that of `blobs`."""
    rng, sign = np.random.default_rng(seed // 2), (-1) ** seed
    shift, turn, waves = rng.normal(0, 1, 2), rng.normal(0, 0.1), rng.normal(0, 0.8, 2)
    down = shift[0] + turn * x + waves[0] * np.sin(x / 4)
    right = shift[1] - turn * y + waves[1] * np.sin(y / 4)
    return blobs(y + sign * down, x + sign * right)


def centred(shape):
    return [axis - (side - 1) / 2 for axis, side in zip(np.indices(shape), shape, strict=True)]


def draw_scans(seeds, shape=SHAPE):
    images, labels = map(
        np.array, zip(*(warped(one, *centred(shape)) for one in seeds), strict=True)
    )
    return np.random.default_rng(seeds[0]).normal(images, 0.02), labels


def dice(first, second):
    """The mean over the labels."""
    return np.mean(
        [
            2 * np.sum((first == one) & (second == one)) / np.sum([first == one, second == one])
            for one in np.unique(first)[1:]
        ]
    )
