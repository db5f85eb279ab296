"""Whether an SAEM run has settled, judged on its trace; and whether a scan fits its template."""

from typing import Any, NamedTuple

import numpy as np

from grenander.models.robust import robust_sd

LEAST_ITERATIONS = 40
# Relative changes that matter. EM creeps along the deformations' spread long after the fit is good.
TOLERANCES = {"misfit": 0.05, "shape_spread": 0.25}
_LEAST_EXPLAINED = 0.65  # of the usual share
_SCATTER = 4.0  # robust standard deviations
_LAST = 3  # iterations


class Watched(NamedTuple):
    """What convergence is judged on. Neither label switching nor a shared warp changes it."""

    misfit: Any  # root mean square of image − warped template
    shape_spread: Any  # of the deformations about their component's mean, in prior deviations
    acceptance_rate: Any
    divergences: Any


def drift(trace: np.ndarray) -> float:
    """The relative change from the second quarter to the last, or to its very end, beyond noise.

    Noise is that of the calmer quarter, or a jump would pass for it.
    """
    _, early, _, late = np.array_split(np.log(np.maximum(trace, 1e-12)), 4)
    noise = np.minimum(early.std(), late.std())
    overall = np.abs(late.mean() - early.mean()) - 3 * noise * np.sqrt(2 / len(late))
    at_the_end = np.abs(late[-_LAST:].mean() - early.mean()) - 4 * noise
    return float(np.maximum(overall, at_the_end))


def faults(traces: dict[str, np.ndarray]) -> list[str]:
    """A phrase for each sign that the run was too short. `traces` has the fields of `Watched`."""
    if (count := len(traces["misfit"])) < LEAST_ITERATIONS:
        return [f"{count} iterations are too few to tell whether the fit has settled"]
    found = [
        f"the {name.replace('_', ' ')} was still changing"
        for name, tolerance in TOLERANCES.items()
        if not drift(traces[name]) <= tolerance
    ]
    if not traces["acceptance_rate"][count // 2 :].mean() > 0.01:
        found.append("the sampler hardly moved")
    return found


def is_unexplained(explained: Any, usual: float) -> Any:
    """Whether a template explains far less of a scan's variance than it usually does."""
    return np.logical_not(explained > _LEAST_EXPLAINED * usual)


def are_strangers(explained: np.ndarray) -> np.ndarray:
    """Which of a fit's scans are unexplained, beyond the scatter that noise gives to all."""
    usual = float(np.median(explained))
    is_within_scatter = explained > usual - _SCATTER * robust_sd(explained - usual)
    return is_unexplained(explained, usual) & ~is_within_scatter
