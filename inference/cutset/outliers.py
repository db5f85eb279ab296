"""Which sites hold outliers: a two-part mixture for the noise, at its most probable labels.

An outlier keeps its place in the data, with a variance so wide that it moves nothing. The labels
are settled once, so that every hypothesis is weighed on the same observations.
"""

import numpy as np
from scipy import ndimage, stats

from grenander.inference import modes
from grenander.inference.cutset.surveyed import SurveyComponent
from grenander.models.robust import local_median, local_sd, median, robust_sd, windows_of

_FALSE_ALARM = 1e-4
_WILD, _TAME = 4.5, 3.5  # standard deviations at which a site becomes an outlier, and ceases to be
_ROUNDS = 9


def unexplained(residuals: np.ndarray, least_sd: float = 0.0) -> np.ndarray:
    """True where a residual is too large for Gaussian ones, among this many.

    The scale is the median's: a misfitted jump inflates the fitted one enough to hide itself.
    """
    limit = stats.norm.isf(_FALSE_ALARM / (2 * residuals.size))
    return np.abs(residuals) > max(robust_sd(residuals), least_sd) * limit


def by_median(field: np.ndarray) -> np.ndarray:
    """A first guess that needs no curve, since a median filter keeps steps and ramps.

    Returns each outlier's distance from its neighbours, and zero elsewhere. It must stand out
    along every line through it, or the banks of a crack would pass for outliers.
    """
    windows, own = windows_of(field, 3), np.arange(7)
    residuals = field - local_median(field, 3)
    spread = local_sd(residuals).clip(robust_sd(np.where(residuals == 0, np.nan, residuals)))
    sizes = np.abs(residuals)
    for line in ((3, own), (own, 3), (own, own), (own, own[::-1])):
        sizes = np.fmin(sizes, 1.2 * np.abs(field - median(windows[..., *line], 3)))
    inner = np.pad(np.ones(np.subtract(field.shape, 2), bool), 1)  # on a border, slopes mislead
    return np.where((sizes > 6 * spread) & inner, residuals, 0.0)


def relabelled(
    component: SurveyComponent, edges: np.ndarray, start: np.ndarray
) -> tuple[SurveyComponent, np.ndarray]:
    """Outliers as the model sees them when these edges are cut, by iterated conditional modes.

    Also the parameters' mode, as last found.
    """
    starts = [start]
    for turn in range(_ROUNDS):
        cut, was_wild = component.cut_by(edges), component.wild != 0
        if turn % 3 == 0:
            starts = [modes.find_modes(cut.log_joint, starts, modes.ROUGH)[0].position]
        with np.errstate(all="ignore"):
            variances = 1 / cut.diagonal(starts[0])
            errors = cut.weighted(starts[0]) * variances
            scores = errors / np.sqrt(variances - component.wild_variance)
        sizes = np.nan_to_num(np.abs(scores) / np.maximum(local_sd(scores), 1))
        # An outlier makes its neighbours look wrong too, so only the worst of them is taken.
        worst = sizes == ndimage.maximum_filter(sizes * ~was_wild, 3)
        wild = np.where(was_wild, sizes > _TAME, worst & (sizes > _WILD))
        component = component.with_outliers(np.where(wild, errors, 0.0))
        if (wild == was_wild).all():
            break
    return component, starts[0]
