"""What every cutset result says about its chains, and about how the data depart from the model."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from grenander.inference.cutset.family import LEAST_EFFECTIVE_DRAWS, Convergence
from grenander.inference.cutset.outliers import unexplained
from grenander.inference.diagnostics import (
    MAX_PARETO_K,
    ChainDiagnostics,
    Limits,
    diagnose,
    failures,
)
from grenander.inference.importance import Evidence
from grenander.workflow.result import variable

_PRECISE_EVIDENCE = 2.0  # nats
_PRECISE_SHARE = 0.1  # of a lead, which a larger error then leaves in no doubt


def chain_diagnostics(tree: xr.DataTree) -> ChainDiagnostics:
    """Of the draws that are stored, as ArviZ sees them. Fixed parameters have none."""
    posterior = tree["posterior"].to_dataset()
    draws = [one.values.reshape(*one.shape[:2], -1) for one in posterior.data_vars.values()]
    moving = [one[..., np.ptp(one, axis=(0, 1)) > 0] for one in draws]
    if not sum(one.size for one in moving):
        return ChainDiagnostics(1.0, posterior.sizes["chain"] * posterior.sizes["draw"], 0, 0)
    stats = tree["sample_stats"].to_dataset() if "sample_stats" in tree.children else xr.Dataset()
    diverging = stats.get("diverging", np.zeros(0))
    return diagnose(np.concatenate(moving, axis=2), np.asarray(diverging))


def convergence_of(tree: xr.DataTree) -> Convergence:
    if "convergence" in tree.children:
        return Convergence(*(tree[f"convergence/{name}"].item() for name in Convergence._fields))
    rhat, ess, _, _ = chain_diagnostics(tree)  # a stored result need not have that group
    return Convergence(rhat, ess, ess)


def weight_faults(effective_draws: float, pareto_k: float, least: int) -> list[str]:
    """Of importance weights."""
    faults = []
    if not effective_draws >= least:
        faults.append(f"the parameters have {effective_draws:.0f} effective draws, below {least}")
    if pareto_k > MAX_PARETO_K:
        faults.append(f"their weights have a Pareto k of {pareto_k:.2f}, above {MAX_PARETO_K}")
    return faults


def sampling_faults(found: Convergence, evidence: Evidence, lead: float) -> list[str]:
    """`lead` is the distance in log evidence to the nearest other hypothesis."""
    faults = []
    if not np.isnan(found.rhat):
        faults += failures(ChainDiagnostics(found.rhat, found.ess, 0, 0), Limits())
    faults += weight_faults(found.effective_draws, evidence.pareto_k, LEAST_EFFECTIVE_DRAWS)
    if evidence.standard_error > max(_PRECISE_EVIDENCE, _PRECISE_SHARE * lead):
        faults.append(f"the evidence is rough (its error is {evidence.standard_error:.1f} nats)")
    return faults


def lead_of(log_evidences: pd.Series, name: Hashable) -> float:
    others = log_evidences.drop(name)
    return float(np.min((others - log_evidences[name]).abs().to_numpy(), initial=np.inf))


def resolution_sentence(tree: xr.DataTree, settings: Mapping[str, Any]) -> str:
    """Empty for a stored result that has none."""
    if "resolution" not in settings:
        return ""
    units = variable(tree, "measured/field")["y"].attrs.get("units", "")
    length = f"{settings['resolution']:.3g} {units}".strip()
    return f" The resolution is {length}: {settings['resolution_source']}."


def _cell(tree: xr.DataTree) -> str:
    cells = variable(tree, "observed_data/field")
    width, height = (abs(cells[axis].values[1] - cells[axis].values[0]) for axis in "xy")
    return f"{width:.3g} by {height:.3g} {cells['x'].attrs.get('units', '')}".strip()


def data_cautions(
    tree: xr.DataTree, residuals: xr.DataArray, settings: Mapping[str, Any]
) -> list[str]:
    found = tree["observed_data/field"].attrs.get("notes", "").splitlines()
    if count := settings.get("filled_in"):
        found.append(
            f"{count} pixels lie on exactly straight lines, as where a gap was filled by"
            " interpolation. They count for little."
        )
    if (block := settings["block"]) > 1:
        found.append(
            f"The field was modelled in blocks of {block}×{block} pixels, to suit its resolution or"
            " because it is large. Curves closer than one block cannot be told apart."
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
