"""Stacks of images, and their grey levels on the model's scale."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from grenander.models.errors import InputError
from grenander.workflow.io.scan import MAX_SIDE, MIN_SIDE

MAX_IMAGE_VALUES = 2**18


def with_channel_axis(images: np.ndarray, channels: bool | None) -> np.ndarray:
    """(image, *grid, channel). A last axis too short to be a side of the grid holds channels."""
    if channels is None:
        channels = images.ndim > 2 and images.shape[-1] < MIN_SIDE
    stack = images if channels else images[..., None]
    grid = stack.shape[1:-1]
    if not grid or not stack.size or not MIN_SIDE <= min(grid) <= max(grid) <= MAX_SIDE:
        raise InputError(
            f"Expected a stack of images, the image index first and {MIN_SIDE} to {MAX_SIDE} pixels"
            f" a side, not shape {images.shape}."
        )
    if math.prod(stack.shape[1:]) > MAX_IMAGE_VALUES:
        raise InputError(
            f"An image has shape {images.shape[1:]}; the limit is {MAX_IMAGE_VALUES:,} values."
        )
    return stack


def axis_names(count: int) -> list[str]:
    return ["z", "y", "x"][-count:] if count <= 3 else [f"axis{index}" for index in range(count)]


class Intensity(NamedTuple):
    """Standardised images have a background of 0 and a root mean square of 1."""

    background: np.ndarray  # for each channel
    scale: float

    @classmethod
    def of(cls, stack: np.ndarray) -> Intensity:
        faces = [np.take(stack, [0, -1], axis) for axis in range(1, stack.ndim - 1)]
        border = np.concatenate([face.reshape(-1, stack.shape[-1]) for face in faces])
        background = np.median(border.astype(float), axis=0)
        scale = float(np.sqrt(np.mean(np.square(stack - background))))
        if not np.ptp(stack.astype(float), axis=tuple(range(1, stack.ndim - 1))).any():
            raise InputError("Every image is blank: there is no shape to fit.")
        return cls(background, scale)

    def remove(self, stack: np.ndarray) -> np.ndarray:
        return ((stack - self.background) / self.scale).astype(np.float32)

    def restore(self, standardised: ArrayLike) -> np.ndarray:
        return np.asarray(standardised, float) * self.scale + self.background
