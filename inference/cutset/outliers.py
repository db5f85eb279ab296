"""The outliers of `grenander.models.cutset.flaws`, integrated out about their most probable labels.

Each site's label and size are summed over exactly, given those of all the others. That is the whole
sum where outliers lie far enough apart not to affect each other.
"""

from copy import copy
from typing import Self

import numpy as np
from numpyro.distributions import Distribution
from scipy import ndimage, stats

from grenander.inference.cutset.parameters import GridLaw
from grenander.models.cutset.flaws import outlier_sd
from grenander.models.robust import local_median, local_sd, median, robust_sd, windows_of

_SIZES = 13  # points of the quadrature over an outlier's size
_FALSE_ALARM = 1e-4
_LARGEST_GAIN = 15.0  # nats: a label that would gain more is changed next, and counts only then
_NEIGHBOURHOOD = 5  # sites a side, within which outliers affect each other


def unexplained(residuals: np.ndarray, least_sd: float = 0.0) -> np.ndarray:
    """True where a residual is too large for Gaussian ones, among this many.

    The scale is the median's: a misfitted jump inflates the fitted one enough to hide itself.
    """
    limit = stats.norm.isf(_FALSE_ALARM / (2 * residuals.size))
    return np.abs(residuals) > max(robust_sd(residuals), least_sd) * limit


def by_median(field: np.ndarray, least: float) -> np.ndarray:
    """A first guess that finds blobs, whose sites would vouch for each other one at a time.

    Returns each outlier's distance from its neighbours, and zero elsewhere. It must stand out
    along every line through it, or the sides of a crack would pass for outliers.
    """
    windows, own = windows_of(field, 3), np.arange(7)
    residuals = field - local_median(field, 3)
    spread = local_sd(residuals).clip(robust_sd(np.where(residuals == 0, np.nan, residuals)))
    sizes = np.abs(residuals)
    for line in ((3, own), (own, 3), (own, own), (own, own[::-1])):
        sizes = np.fmin(sizes, 1.2 * np.abs(field - median(windows[..., *line], 3)))
    return np.where(sizes > np.maximum(6 * spread, least), residuals, 0.0)


class Outliers:
    """The further `variance` at each site, and the law of the rate."""

    def __init__(self, field: np.ndarray, scale: float, prior: Distribution | float) -> None:
        """`field` is NaN where there are no data."""
        self._seen = np.isfinite(field)
        self._variances = outlier_sd((np.arange(_SIZES) + 0.5) / _SIZES, scale) ** 2
        self._prior = self.posterior = GridLaw.of(prior, 1e-6, 0.5, 48)
        self.variance = self._wanted = by_median(field, outlier_sd(1, scale)) ** 2
        self.log_weight = 0.0  # what the sum adds to the log likelihood at these labels

    def weighed(self, errors: np.ndarray, variances: np.ndarray) -> Self:
        """From each site's error when all the others predict it, and its variance if no outlier."""
        squares, usual = errors[self._seen] ** 2, variances[self._seen]

        def log_ratios(further: np.ndarray) -> np.ndarray:
            return (squares * further / (usual * (usual + further)) - np.log1p(further / usual)) / 2

        by_size = log_ratios(self._variances[:, None])
        best = by_size.max(axis=0)
        as_outlier = best + np.log(np.exp(by_size - best).mean(axis=0))
        # An outlier makes its neighbours look wrong too, so only the worst of them counts.
        unlabelled = np.full(errors.shape, -np.inf)
        unlabelled[self._seen] = np.where(self.variance[self._seen] > 0, -np.inf, as_outlier)
        worst_nearby = ndimage.maximum_filter(unlabelled, _NEIGHBOURHOOD)[self._seen]
        is_echo = (self.variance[self._seen] == 0) & (as_outlier < worst_nearby)
        as_outlier[is_echo] = as_outlier[is_echo].clip(None, 0)

        rates, larger = self._prior.points[:, None], as_outlier.clip(0)
        mixed = (1 - rates) * np.exp(-larger) + rates * np.exp(as_outlier - larger)
        weighed = copy(self)
        weighed.posterior, log_evidence = self._prior.updated(np.log(mixed).sum(axis=1))
        gains = larger - log_ratios(self.variance[self._seen])
        weighed.log_weight = log_evidence + gains.clip(None, _LARGEST_GAIN).sum()
        is_probable = as_outlier + np.log(weighed.posterior.mean) > 0
        weighed._wanted = np.zeros(errors.shape)
        weighed._wanted[self._seen] = is_probable * self._variances[by_size.argmax(axis=0)]
        return weighed

    def improved(self) -> Self:
        """With the labels and sizes that `weighed` found most probable."""
        improved = copy(self)
        improved.variance = self._wanted
        return improved
