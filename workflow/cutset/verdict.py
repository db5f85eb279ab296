"""What every cutset result says about its chains, and about how the data depart from the model."""

import numpy as np
import xarray as xr

from grenander.inference.cutset.outliers import unexplained
from grenander.inference.diagnostics import (
    MAX_PARETO_K,
    ChainDiagnostics,
    Limits,
    diagnose,
    failures,
)
from grenander.workflow.result import variable

_PRECISE_EVIDENCE = 0.1  # nats; with a smaller error, a high Pareto k does no harm in practice
_PRECISE_FOR_ARCS = 2.0  # here k is that of the correction alone, a small part of the error


def chain_diagnostics(tree: xr.DataTree) -> ChainDiagnostics:
    posterior = tree["posterior"].to_dataset()
    draws = [one.values.reshape(*one.shape[:2], -1) for one in posterior.data_vars.values()]
    stats = tree["sample_stats"].to_dataset() if "sample_stats" in tree.children else xr.Dataset()
    diverging = stats.get("diverging", np.zeros(0))
    return diagnose(np.concatenate(draws, axis=2), np.asarray(diverging))


def sampling_faults(
    tree: xr.DataTree, found: ChainDiagnostics, error: float, pareto_k: float
) -> list[str]:
    faults = failures(found, Limits())
    if "arcs" in tree.children:
        if error > _PRECISE_FOR_ARCS:
            faults.append(f"the evidence is rough (its error is {error:.1f} nats)")
    elif pareto_k > MAX_PARETO_K and error > _PRECISE_EVIDENCE:
        faults.append(f"the evidence is unreliable (Pareto k is {pareto_k:.2f})")
    return faults


def _cell(tree: xr.DataTree) -> str:
    cells = variable(tree, "observed_data/field")
    width, height = (abs(cells[axis].values[1] - cells[axis].values[0]) for axis in "xy")
    return f"{width:.3g} by {height:.3g} {cells['x'].attrs.get('units', '')}".strip()


def data_cautions(tree: xr.DataTree, residuals: xr.DataArray, block: int) -> list[str]:
    found = []
    if block > 1:
        found.append(
            f"The field was modelled in blocks of {block}×{block} pixels, because a jump in it is"
            " not sharp or the field is large. Curves closer than one block cannot be told apart."
            " For finer ones, crop the field or set --block."
        )
    elif "point" in variable(tree, "measured/field").dims:
        found.append(
            f"The points were gathered in cells of {_cell(tree)}; nothing finer is resolved."
        )
    if count := int(np.sum(tree["observed_data"].to_dataset().get("outlier", 0))):
        found.append(
            f"{count} values were taken for outliers, and count for next to nothing. If they form"
            " a line in the picture of residuals, it may be a tear that the curves lack."
        )
    if count := sum(int(unexplained(one, least_sd=1).sum()) for one in residuals.values):
        found.append(
            f"The model does not fit everywhere: it cannot explain {count} of the residuals, so"
            " odds and intervals are overstated. A line of them is a tear that the curves lack; a"
            " patch is a region rougher than the rest. Add the curve, or set that region to NaN."
        )
    return found
