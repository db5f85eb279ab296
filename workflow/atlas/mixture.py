"""From a stack of small images to mixtures of spline templates."""

import hashlib
from typing import Literal

import jax
import numpy as np
from numpy.typing import ArrayLike

from grenander.inference.template.fit import Settings, fit_classes
from grenander.inference.template.transitions import TRANSITIONS
from grenander.models.errors import InputError, require_choice, require_count, require_seed
from grenander.models.template import default_prior, default_splines
from grenander.workflow.atlas.images import ImagesLike, Intensity, read_images, with_channel_axis
from grenander.workflow.atlas.labels import read_labels
from grenander.workflow.atlas.result import Atlas
from grenander.workflow.atlas.tree import Training, atlas_groups
from grenander.workflow.checkpoint import Checkpoint
from grenander.workflow.files import PathLike

MAX_CLASSES = 200
MAX_COMPONENTS = 50
_ITERATIONS = {"hmc": 120, "gibbs": 400, "mode": 60}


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


def fit_mixtures(
    images: ImagesLike,
    checkpoint: Checkpoint,
    labels: PathLike | ArrayLike | None = None,
    *,
    per_class: int | None = None,
    components: int | Literal["auto"] = "auto",
    method: str = "hmc",
    bayesian: bool = False,
    plain: bool = False,
    iterations: int | None = None,
    draws: int | None = None,
    spacing: float | None = None,
    modes: int | None = None,
    channels: bool | None = None,
    initial_components: ArrayLike | None = None,
    seed: int | None = None,
    progress: bool = False,
) -> Atlas:
    """See `fit_atlas`."""
    require_choice("method", method, TRANSITIONS)
    if components != "auto":
        require_count("components", components, 1, MAX_COMPONENTS)
    settings = Settings(
        components=None if components == "auto" else components,
        method=method,
        iterations=_ITERATIONS[method] if iterations is None else iterations,
        attempts=4 if iterations is None else 1,
        draws=(200 if bayesian else 75) if draws is None else draws,
        bayesian=bayesian,
        raise_noise=not plain,
    )
    require_count("iterations", settings.iterations)
    require_count("draws", settings.draws, 4)
    seed = require_seed(seed)

    given = read_images(images)
    stack = with_channel_axis(given, channels)
    classes = np.full(len(stack), "all") if labels is None else read_labels(labels, len(stack))
    names, members = _choose_images(np.random.default_rng(seed), classes, per_class)
    if (settings.components or 1) > (fewest := min(map(len, members))):
        raise InputError(f"A class of {fewest} images cannot fill {components} components.")
    first_labels = None
    if initial_components is not None:
        start = read_labels(initial_components, len(stack))
        if not np.isin(start, range(settings.components or 0)).all():
            raise InputError(
                "initial_components need a set number of components, and count from 0."
            )
        first_labels = [start[rows] for rows in members]

    recorded = {
        "components": components,
        "plain": plain,
        "per_class": per_class,
        "spacing": spacing,
        "modes": modes,
    }
    recorded |= {
        name: getattr(settings, name) for name in ("method", "iterations", "draws", "bayesian")
    }
    chosen = stack[np.concatenate(members)]
    intensity = Intensity.of(chosen)
    standardised = intensity.remove(chosen)
    with jax.enable_x64(False):
        splines = default_splines(standardised, spacing=spacing, modes=modes, photometry=not plain)
        digest = hashlib.sha256(chosen.tobytes() + str(classes.tolist()).encode()).hexdigest()
        checkpoint.claim(recorded | {"seed": seed, "data": digest})
        fit = fit_classes(
            jax.random.key(seed),
            splines,
            default_prior(splines, standardised),
            [intensity.remove(stack[rows]) for rows in members],
            settings,
            first_labels=first_labels,
            progress=progress,
        )
        groups = atlas_groups(
            Training(names, members, chosen, given.shape[1:], intensity), splines, fit
        )
    return Atlas.from_groups(groups, recorded | {"seed": seed})
