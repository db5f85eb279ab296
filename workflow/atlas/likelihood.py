"""What a fitted atlas says about new images."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from grenander.inference import prediction
from grenander.inference.parallel import map_in_threads
from grenander.inference.template import evidence
from grenander.models.errors import InputError, require_choice, require_count, require_seed
from grenander.models.template import Component, Splines
from grenander.workflow.atlas.tree import stored_components, stored_intensity, stored_splines
from grenander.workflow.io.arrays import ImagesLike, read_images
from grenander.workflow.io.labels import read_labels
from grenander.workflow.io.paths import PathLike
from grenander.workflow.result import Result, variable

_OTHER_SCALE = 20  # times brighter or fainter than the training images


class AtlasLikelihood(Result):
    """The part of an `Atlas` that weighs images."""

    @property
    def labels(self) -> np.ndarray:
        return np.array(variable(self.tree, "parameters/class_name").values.tolist())

    @property
    def component_labels(self) -> np.ndarray:
        return np.array(variable(self.tree, "parameters/component_class").values.tolist())

    @property
    def image_shape(self) -> tuple[int, ...]:
        return tuple(np.atleast_1d(self.tree["parameters"].attrs["image_shape"]).tolist())

    @property
    def templates(self) -> np.ndarray:
        """(component, *image shape), in the images' own grey levels."""
        return variable(self.tree, "parameters/template").values.reshape(-1, *self.image_shape)

    @cached_property
    def splines(self) -> Splines:
        return stored_splines(self.tree)

    @cached_property
    def components(self) -> list[Component]:
        """The parameters on the model's own scale, as `image_model` takes them."""
        return stored_components(self.tree)

    @property
    def _log_class_priors(self) -> np.ndarray:
        counts = variable(self.tree, "parameters/images").values
        return np.log(counts / counts.sum())

    def _by_class(self, by_component: np.ndarray) -> np.ndarray:
        """(image, class, …) log likelihoods from (image, component, …) ones."""
        weights = variable(self.tree, "parameters/weight").values
        member = np.where(self.component_labels == self.labels[:, None], np.log(weights), -np.inf)
        each = [
            special.logsumexp(np.moveaxis(by_component, 1, -1) + row, axis=-1) for row in member
        ]
        return np.stack(each, axis=1)

    def _standardise(self, images: ImagesLike) -> np.ndarray:
        given, intensity = read_images(images), stored_intensity(self.tree)
        given = given[None] if given.shape == self.image_shape else given
        if given.shape[1:] != self.image_shape or not len(given):
            raise InputError(
                f"Expected a stack of images of shape {self.image_shape}, not {given.shape}."
            )
        stack = intensity.remove(given.reshape(len(given), *self.splines.grid_shape, -1))
        spreads = stack.reshape(len(stack), -1).std(axis=1, dtype=float)
        ratio = (
            np.median(spreads)
            / intensity.remove(variable(self.tree, "observed_data/images").values).std()
        )
        if ratio > _OTHER_SCALE or (0 < ratio < 1 / _OTHER_SCALE and len(stack) > 1):
            raise InputError(
                f"These images have {ratio:.3g} times the contrast of the atlas's. Put them on its"
                " grey scale."
            )
        return stack

    def _to_user_density(self, log_density: np.ndarray) -> np.ndarray:
        return log_density - np.prod(self.image_shape) * np.log(stored_intensity(self.tree).scale)

    def register(self, images: ImagesLike, *, progress: bool = False) -> xr.Dataset:
        """Each image under each component: Laplace's `log_likelihood`, and the `deformation`."""
        stack = self._standardise(images)
        pairs = np.ones((len(stack), len(self.components)), bool)
        with jax.enable_x64(False):
            found = evidence.match_pairs(
                self.splines, self.components, stack, pairs, progress=progress
            )
        return xr.Dataset(
            {
                "log_likelihood": (
                    ("image", "component"),
                    self._to_user_density(found.log_likelihood),
                ),
                "deformation": (("image", "component", "coefficient"), found.deformation),
            },
            {
                name: self.tree["parameters"][name]
                for name in ("component", "component_class", "coefficient")
            },
        )

    def log_likelihood(
        self,
        images: ImagesLike,
        method: str = "laplace",
        *,
        levels: int = 100,
        seed: int | None = None,
        progress: bool = False,
    ) -> xr.Dataset:
        """log p(image | class), with the deformation and the component integrated out.

        "laplace" is fast. "annealed" is unbiased and takes some thousand times longer; it adds
        `standard_error` and `reliable`. Where that is false, raise `levels`.
        """
        require_choice("method", method, ("laplace", "annealed"))
        dims, coords = ("image", "class_name"), {"class_name": self.labels}
        if method == "laplace":
            found = self.register(images, progress=progress)["log_likelihood"].values
            return xr.Dataset({"log_likelihood": (dims, self._by_class(found))}, coords)
        require_count("levels", levels)
        anneal = partial(
            evidence.anneal, splines=self.splines, images=self._standardise(images), levels=levels
        )
        with jax.enable_x64(False):
            keys = jax.random.split(jax.random.key(require_seed(seed)), len(self.components))
            runs = map_in_threads(
                lambda k: anneal(keys[k], component=self.components[k]),
                range(len(keys)),
                "Annealing",
                progress=progress,
            )
        estimate = evidence.estimate(
            self._by_class(self._to_user_density(np.stack(runs, axis=1).astype(float)))
        )
        return xr.Dataset(
            {name: (dims, values) for name, values in estimate._asdict().items()}, coords
        )

    def _screen(self, images: ImagesLike, progress: bool = False) -> np.ndarray:
        """(image, class) log likelihoods, with little work spent on unlikely classes."""
        with jax.enable_x64(False):
            found = evidence.screen(
                self.splines, self.components, self._standardise(images), progress=progress
            )
        return self._by_class(self._to_user_density(found))

    def _probabilities(self, log_likelihood: np.ndarray) -> np.ndarray:
        # The priors are tempered too, or on few images they would overrule a clear match.
        temperature = variable(self.tree, "parameters/temperature").item()
        return special.softmax((log_likelihood + self._log_class_priors) / temperature, axis=1)

    def classify(self, images: ImagesLike, *, progress: bool = False) -> pd.DataFrame:
        """A row an image: `label`, then a calibrated probability `p_<class>` for each class."""
        probabilities = self._probabilities(self._screen(images, progress))
        table = pd.DataFrame(probabilities, columns=[f"p_{label}" for label in self.labels])
        table.insert(0, "label", self.labels[probabilities.argmax(axis=1)])
        return table

    def outlier_scores(self, images: ImagesLike, *, progress: bool = False) -> pd.DataFrame:
        """`log_likelihood` under the atlas, and `p_value`: how often held-out images do worse."""
        found, reference = (
            special.logsumexp(values + self._log_class_priors, axis=1)
            for values in (
                self._screen(images, progress),
                variable(self.tree, "validation/log_likelihood").values,
            )
        )
        if "shortfall" in self.tree["validation"]:
            reference += variable(self.tree, "validation/shortfall").values
        worse = np.searchsorted(np.sort(reference), found, side="right")
        return pd.DataFrame(
            {"log_likelihood": found, "p_value": (worse + 1) / (len(reference) + 1)}
        )

    def elpd(self, images: ImagesLike, labels: PathLike | ArrayLike | None = None) -> Any:
        """How well unseen images are predicted, given their labels if any, for `arviz.compare`."""
        found = self.log_likelihood(images)["log_likelihood"].values
        if labels is None:
            return prediction.held_out_elpd(
                special.logsumexp(found + self._log_class_priors, axis=1)
            )
        own = read_labels(labels, len(found)).astype(str)[:, None] == self.labels.astype(str)
        if not own.any(axis=1).all():
            raise InputError("Some labels are not among the atlas's classes.")
        return prediction.held_out_elpd(found[own])


def compare_atlases(
    atlases: Mapping[str, AtlasLikelihood],
    images: ImagesLike,
    labels: PathLike | ArrayLike | None = None,
) -> pd.DataFrame:
    """`arviz.compare` of fits, on images that none of them has seen."""
    return prediction.compare({name: atlas.elpd(images, labels) for name, atlas in atlases.items()})
