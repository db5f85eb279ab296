"""Whether an SAEM run has settled, judged on its trace."""

import numpy as np

LEAST_ITERATIONS = 40
# Relative changes that matter. EM creeps along the deformations' spread long after the fit is good.
TOLERANCES = {"misfit": 0.05, "shape_spread": 0.25}


def drift(trace: np.ndarray) -> float:
    """The relative change from the second quarter to the last, beyond what noise explains."""
    _, early, _, late = np.array_split(np.log(np.maximum(trace, 1e-12)), 4)
    error = np.sqrt(2 * late.var() / len(late))
    return float(np.abs(late.mean() - early.mean()) - 3 * error)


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
