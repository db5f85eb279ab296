"""A fitted atlas: the images that it makes, and its verdict."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from grenander.inference.template.population import map_images
from grenander.models.errors import require_count, require_seed
from grenander.models.template import Component, Splines, default_prior
from grenander.models.template.classes import classes_model, default_scale_law
from grenander.models.template.variation import outline_variation, principal_modes
from grenander.workflow.atlas import verdict
from grenander.workflow.atlas.likelihood import AtlasLikelihood
from grenander.workflow.atlas.tree import stored_intensity
from grenander.workflow.priors import decoded
from grenander.workflow.result import variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CHECKED_SAMPLES = 100  # for each class


@jax.jit
def _render(splines: Splines, template: jax.Array, deformations: jax.Array) -> jax.Array:
    blanks = jax.numpy.zeros((len(deformations), *splines.grid_shape))  # sets the batch size
    return map_images(
        lambda _, deformation: splines.render(template, deformation), blanks, deformations
    )


class Atlas(AtlasLikelihood):
    """Templates with their laws of deformation. Components are numbered through all the classes."""

    kind = "atlas"

    def _component(self, index: int) -> Component:
        require_count("component", index, 0, len(self.components) - 1)
        return self.components[index]

    def render(self, component: int, deformations: ArrayLike) -> np.ndarray:
        """A component's template under (…, coefficient) deformations: (…, *image shape)."""
        flat = np.asarray(deformations, np.float32).reshape(-1, self.splines.deformation_size)
        with jax.enable_x64(False):
            images = _render(self.splines, self._component(component).template, flat)
        return (
            stored_intensity(self.tree)
            .restore(images)
            .reshape(*np.shape(deformations)[:-1], *self.image_shape)
        )

    def sample(
        self,
        count: int,
        *,
        component: int | None = None,
        geometry: int | None = None,
        noise: bool = False,
        seed: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """New images, and the component of each.

        `component` fixes the template, and `geometry` takes the deformations from another
        component's law. Images are noiseless unless `noise` is set.
        """
        require_count("count", count, 1, 2**27 // int(np.prod(self.image_shape)))
        rng, parameters = (
            np.random.default_rng(require_seed(seed)),
            self.tree["parameters"].to_dataset(),
        )
        shares = (
            parameters["weight"]
            * parameters["images"].sel(class_name=parameters["component_class"])
        ).values
        chosen = (
            rng.choice(len(shares), count, p=shares / shares.sum())
            if component is None
            else np.full(count, component)
        )
        images = np.empty((count, *self.image_shape))
        for index in np.unique(chosen):
            covariance = self._component(
                index if geometry is None else geometry
            ).deformation_covariance
            white = rng.normal(size=(np.sum(chosen == index), len(covariance)))
            drawn = self.render(index, white @ np.linalg.cholesky(np.asarray(covariance, float)).T)
            images[chosen == index] = rng.normal(
                drawn, noise * parameters["noise_sd"].values[index]
            )
        return images, chosen

    def variation(self, *, seed: int | None = None) -> pd.DataFrame:
        """A predictive check: how much `images` and `samples` vary within their classes.

        Place is the foreground's centre, in pixels. Size is the logarithm of its area, and shape
        its second moments' share of their trace.
        """
        observed, intensity = self.tree["observed_data"].to_dataset(), stored_intensity(self.tree)
        has_noise = not verdict.noise_was_raised(self.tree)
        count = min(_CHECKED_SAMPLES * len(self.labels), 2**24 // math.prod(self.image_shape))
        drawn, components = self.sample(count, noise=has_noise, seed=seed)
        sets = {
            "images": (observed["images"].values, observed["image_class"].values),
            "samples": (
                drawn.reshape(count, *observed["images"].shape[1:]),
                self.component_labels[components],
            ),
        }
        columns = {
            name: outline_variation(intensity.remove(images), classes)
            for name, (images, classes) in sets.items()
        }
        return pd.DataFrame(columns, ["place", "size", "shape"])

    @property
    def model(self) -> Callable[..., None]:
        """The NumPyro model that was fitted: `classes_model`, with its arguments in `args`."""
        observed, intensity = self.tree["observed_data"].to_dataset(), stored_intensity(self.tree)
        images, parameters = intensity.remove(observed["images"].values), self.tree["parameters"]
        floor = (parameters["noise_floor_sd"].item() / intensity.scale) ** 2
        laws = {name: decoded(law) for name, law in self.settings.get("priors", {}).items()}
        with jax.enable_x64(False):
            prior = default_prior(self.splines, images)._replace(noise_floor=floor)
        if "deformation_scale" in parameters:
            laws = {"deformation_scale": default_scale_law()} | laws
        else:  # it was stored before the scales were learned
            laws, prior = {"deformation_scale": 1.0}, prior._replace(deformation_weight=30.0)
        counts = [int(np.sum(self.component_labels == label)) for label in self.labels]
        by_class = [images[observed["image_class"].values == label] for label in self.labels]
        splines = jax.device_put(self.splines)
        return partial(classes_model, splines, prior, laws, counts, by_class, intensity.scale)

    def principal_modes(self, component: int, count: int = 3) -> xr.Dataset:
        """The displacements that vary most, each one standard deviation long.

        `deformation` is for `render`; `share` is the mode's part of the displacements' variance.
        """
        require_count("count", count, 1, int(np.prod(self.splines.mode_shape)))
        deformations, shares = principal_modes(
            self.splines, self._component(component).deformation_covariance, count
        )
        axes = variable(self.tree, "splines/axis").values.tolist()
        fields = np.stack([self.splines.displacement(one) for one in deformations])
        return xr.Dataset(
            {
                "deformation": (("mode", "coefficient"), deformations),
                "displacement": (("mode", "axis", *axes), fields),
                "share": ("mode", shares),
            },
            {"axis": axes, "coefficient": variable(self.tree, "parameters/coefficient")},
        )

    @property
    def validation_error(self) -> float | None:
        """The share of training images that are misclassified when held out; None for one class."""
        if len(self.labels) == 1:
            return None
        group = self.tree["validation"].to_dataset()
        guesses = self.labels[self._probabilities(group["log_likelihood"].values).argmax(axis=1)]
        return float(np.mean(guesses != group["true_class"].values))

    @property
    def headline(self) -> str:
        count, images = len(self.components), variable(self.tree, "parameters/images").sum().item()
        fitted = f"{count} template{'s' * (count > 1)} fitted to {images} image{'s' * (images > 1)}"
        if self.validation_error is None:
            return f"{fitted}."
        return (
            f"{fitted} of {len(self.labels)} classes. Cross-validation misclassifies"
            f" {self.validation_error:.1%}."
        )

    @cached_property
    def problems(self) -> list[str]:
        return verdict.problems(self.tree)

    @cached_property
    def cautions(self) -> list[str]:
        return verdict.cautions(self.tree)

    def details(self) -> dict[str, Any]:
        parameters = self.tree["parameters"].to_dataset()
        classes = [
            {"label": label, "images": parameters["images"].sel(class_name=label).item()}
            | {
                name: parameters[name].values[self.component_labels == label].tolist()
                for name in ("weight", "noise_sd")
            }
            for label in self.labels.tolist()
        ]
        return {
            "classes": classes,
            "validation_error": self.validation_error,
            "noise_was_raised": verdict.noise_was_raised(self.tree),
        }

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        from grenander.workflow.atlas.plots import plot_templates

        return plot_templates(self, axes)

    def report(self) -> str:
        from grenander.workflow.atlas.report import render_atlas

        return render_atlas(self)
