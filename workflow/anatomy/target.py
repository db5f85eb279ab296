"""What a scan is registered to by a flow: a fitted atlas, or one plain image."""

from typing import NamedTuple, Self

import numpy as np

from grenander.models.anatomy import Anatomy, Flow
from grenander.models.anatomy.prior import default_patches, default_prior
from grenander.models.anatomy.statistics import filled
from grenander.models.grid import resampled
from grenander.models.robust import level_of
from grenander.models.scales import ScalePrior
from grenander.workflow.anatomy.space import Space, read_values, standardised
from grenander.workflow.io.scan import Scan

UNKNOWN_EXPLAINED = 0.35  # of a scan's local variance, where no population says what is usual


class Target(NamedTuple):
    space: Space
    grid: Scan  # on which maps to it are given
    flow: Flow
    anatomy: Anatomy
    noise: ScalePrior
    shown_template: np.ndarray  # standardised (channel, *shape), and NaN where nothing shows it
    level: np.ndarray
    usual_explained: float

    @classmethod
    def of_image(cls, image: Scan) -> Self:
        """With the prior's Γ."""
        space = Space.around([image])
        values = resampled(
            read_values(image), np.linalg.solve(image.affine, space.affine), space.shape
        )
        flow, level = space.flow(), level_of(values)
        shown, prior = standardised(values, level), default_prior(flow, space.voxel)
        template = np.pad(
            filled(shown, np.isfinite(shown[0])),
            [(0, 0), *zip(flow.margin, flow.margin, strict=True)],
            "edge",
        )
        covariance, variances = prior.covariance(prior.first_strains), np.full(len(shown), 0.1, "f")
        anatomy = Anatomy(template, covariance, variances, default_patches(len(space.shape)))
        return cls(space, image, flow, anatomy, prior.noise, shown, level, UNKNOWN_EXPLAINED)
