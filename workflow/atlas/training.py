"""The images that mixtures are fitted to, chosen by class and checked against the settings."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from grenander.models.errors import InputError, require_count
from grenander.workflow.atlas.images import Intensity, with_channel_axis
from grenander.workflow.io.arrays import read_images
from grenander.workflow.io.labels import read_labels

MAX_CLASSES = 200
MAX_COMPONENTS = 50


class Training(NamedTuple):
    names: np.ndarray  # of the classes
    members: list[np.ndarray]  # each class's images, as indices into the user's stack
    images: np.ndarray  # those images in that order: (image, *grid, channel)
    image_shape: tuple[int, ...]  # as the user gave it
    intensity: Intensity
    labels: np.ndarray  # of every image in the stack
    first_components: list[np.ndarray] | None  # for each class, if they were given


def _choose_images(
    rng: np.random.Generator, labels: np.ndarray, per_class: int | None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The classes, and the indices of each one's images, shuffled."""
    names, counts = np.unique(labels, return_counts=True)
    if len(names) > MAX_CLASSES:
        raise InputError(f"There are {len(names)} classes; the limit is {MAX_CLASSES}.")
    if per_class is not None:
        require_count("per_class", per_class)
        if counts.min() < per_class:
            smallest = names[counts.argmin()].item()
            raise InputError(
                f"Class {smallest!r} has {counts.min()} images, not the {per_class} asked for."
            )
    return names, [rng.permutation(np.flatnonzero(labels == name))[:per_class] for name in names]


def training_set(
    images: np.ndarray,
    labels: np.ndarray | None,
    initial_components: ArrayLike | None,
    channels: bool | None,
    settings: dict[str, Any],
) -> Training:
    components = 0
    if settings["components"] != "auto":
        require_count("components", components := settings["components"], 1, MAX_COMPONENTS)
    stack = with_channel_axis(read_images(images), channels)
    classes = np.full(len(stack), "all") if labels is None else labels
    if settings["modes"] is not None:
        require_count("modes", settings["modes"], 1, max(stack.shape[1:-1]))
    rng, first = np.random.default_rng(settings["seed"]), None
    names, members = _choose_images(rng, classes, settings["per_class"])
    if components > (fewest := min(map(len, members))):
        raise InputError(f"A class of {fewest} images cannot fill {components} components.")
    if initial_components is not None:
        start = read_labels(initial_components, len(stack))
        if not np.isin(start, range(components)).all():
            raise InputError(
                "initial_components need a set number of components, and count from 0."
            )
        first = [start[rows] for rows in members]
    chosen = stack[np.concatenate(members)]
    return Training(names, members, chosen, images.shape[1:], Intensity.of(chosen), classes, first)
