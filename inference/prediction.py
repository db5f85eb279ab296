"""Models compared by how well they predict, through ArviZ."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def loo_with_weights(draws: xr.DataArray, log_weights: xr.DataArray, pareto_k: xr.DataArray) -> Any:
    """`arviz.loo` of log likelihoods, (chain, draw, …), whose importance weights are known."""
    import arviz as az

    with warnings.catch_warnings(action="ignore"):  # a high k is for the caller to report
        tree = xr.DataTree.from_dict({"log_likelihood": draws.to_dataset()})
        return az.loo(tree, pointwise=True, reff=1.0, log_weights=log_weights, pareto_k=pareto_k)


def held_out_elpd(log_likelihood: np.ndarray) -> Any:
    """An `arviz.ELPDData` from the log likelihoods of observations that the fit never saw."""
    # Equal draws make `az.loo` sum the values.
    pointwise = xr.DataArray(log_likelihood, dims="observation", name="held_out")
    draws = pointwise.expand_dims(chain=1, draw=100)
    return loo_with_weights(draws, xr.full_like(draws, -np.log(100)), xr.zeros_like(pointwise))


def compare(elpds: dict[str, Any]) -> pd.DataFrame:
    """`arviz.compare`. Its default, stacking, underflows on outliers and on whole images."""
    import arviz as az

    with warnings.catch_warnings(action="ignore"):
        return az.compare(elpds, method="pseudo-BMA", round_to="none")
