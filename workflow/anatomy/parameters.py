"""An anatomical atlas's parameters, out of its tree."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from grenander.models.anatomy import Anatomy, Flow, Structured, make_flow
from grenander.models.anatomy.patches import Appearance, Patches
from grenander.models.anatomy.population import population_model
from grenander.models.anatomy.prior import Prior, default_patches, default_prior, default_priors
from grenander.models.errors import InputError
from grenander.models.grid import interpolate
from grenander.workflow.anatomy.scan_map import (
    node_weights,
    shown_part,
)
from grenander.workflow.anatomy.space import Space
from grenander.workflow.anatomy.target import UNKNOWN_EXPLAINED, Target
from grenander.workflow.priors import decoded
from grenander.workflow.result import Result, variable


@jax.jit
def _render(flow: Flow, template: jax.Array, deformation: jax.Array) -> jax.Array:
    return interpolate(template, flow.sources(deformation))


class AnatomyParameters(Result):
    """The part of an `AnatomicalAtlas` that holds its model."""

    def _values(self, name: str) -> np.ndarray:
        return variable(self.tree, f"parameters/{name}").values

    @cached_property
    def space(self) -> Space:
        group, shape = self.tree["parameters"], tuple(self._values("shape").tolist())
        space = Space(
            shape, self._values("affine"), group.attrs["form"], group.attrs.get("unit", "")
        )
        return space._replace(plane=self._values("plane")) if "plane" in group else space

    @cached_property
    def flow(self) -> Flow:
        shape, nodes, coarse = (
            tuple(self._values(name).tolist()) for name in ("shape", "nodes", "coarse_modes")
        )
        with jax.enable_x64(False):
            squarings = int(self.tree["parameters"].attrs.get("squarings", 4))
            return make_flow([np.arange(side) for side in shape], shape, nodes, coarse, squarings)

    @property
    def _has_maps(self) -> bool:
        """Format 1 has none. Its pose is a part of Γ, and its template has local contrast too."""
        return "deformation" in self.tree["scans"]

    def _of_scans(self, name: str) -> np.ndarray:
        if not self._has_maps:
            raise InputError("This atlas is of format 1, which keeps too little. Fit it again.")
        return variable(self.tree, f"scans/{name}").values

    @property
    def anatomy(self) -> Anatomy:
        """The parameters on the model's own scale, as `scan_model` takes them."""
        covariance = map(self._values, ("coarse_terms", "coarse_covariance", "variance"))
        attrs = self.tree["parameters"].attrs
        patches = {
            name: np.array(attrs[f"patch_{name}"]).item()
            for name in vars(Patches())
            if self._has_maps
        }
        arrays = jax.device_put((self._values("features"), Structured(*covariance)))  # type: ignore[arg-type]
        return Anatomy(arrays[0], arrays[1], self._values("noise_variance"), Patches(**patches))

    @property
    def _priors(self) -> dict[str, Any]:
        return {name: decoded(law) for name, law in self.settings.get("priors", {}).items()}

    @cached_property
    def _prior(self) -> Prior:
        with jax.enable_x64(False):
            return default_prior(self.flow, self.space.voxel, self._priors, self.level[1])

    @property
    def model(self) -> Callable[..., None]:
        """The NumPyro model that was fitted: `population_model`, with its arguments in `args`.

        The result does not keep the scans, so they are drawn unless it is given `scans=`.
        """
        columns = map(self._of_scans, Appearance._fields)
        appearances = [Appearance(*row) for row in zip(*columns, strict=True)]
        laws = default_priors(len(self.space.shape)) | self._priors
        arguments = self.flow, self._prior, laws, self._values("free_strain"), self.anatomy.patches
        unit = self.level[1] if "noise" in self._priors else 1.0
        return partial(population_model, *arguments, appearances, unit=unit)

    @property
    def _grey(self) -> np.ndarray:
        """The standardised (channel, *shape) template, with its margin."""
        features = self._values("features")
        return (
            features if self._has_maps else features[: len(features) // min(features.ndim - 1, 2)]
        )

    @cached_property
    def _shown(self) -> np.ndarray:
        is_shown = self._values("shown") if self._has_maps else np.isfinite(self._grey[0])
        return shown_part(self.flow, self._grey, is_shown)

    @cached_property
    def _weights(self) -> np.ndarray:
        return node_weights(self.flow, self._shown)

    @property
    def target(self) -> Target:
        """What registration needs."""
        grey, anatomy, usual = self._grey, self.anatomy, UNKNOWN_EXPLAINED
        if self._has_maps:
            usual = float(np.median(self._of_scans("explained")))
        else:
            patches, variances = default_patches(grey.ndim - 1), anatomy.noise_variance[: len(grey)]
            anatomy = Anatomy(grey, anatomy.deformation_covariance, variances, patches)
        grids = self.space, self.space.as_scan(), self.flow
        return Target(*grids, anatomy, self._prior.noise, self._shown, self.level, usual)

    @property
    def level(self) -> np.ndarray:
        """The usual scan's mean and spread."""
        return self._values("level")

    def _in_grey_levels(self, images: np.ndarray) -> np.ndarray:
        """From (image, channel, *shape)."""
        images = images[:, 0] if images.shape[1] == 1 else np.moveaxis(images, 1, -1)
        return images * self.level[1] + self.level[0]

    def render(self, deformations: ArrayLike) -> np.ndarray:
        """The template under (image, term) deformations. Several channels come last."""
        with jax.enable_x64(False):
            images = [_render(self.flow, self._grey, row) for row in np.asarray(deformations, "f")]
        return self._in_grey_levels(np.stack(images))

    @cached_property
    def templates(self) -> np.ndarray:
        """(1, *shape), on the grid `space`, in the usual grey levels; NaN where none shows it."""
        return self._in_grey_levels(self._shown[None])
