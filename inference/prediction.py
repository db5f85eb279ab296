"""Models compared by how well they predict, through ArviZ."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def held_out_elpd(log_likelihood: np.ndarray) -> Any:
    """An `arviz.ELPDData` from the log likelihoods of observations that the fit never saw."""
    import arviz as az

    # ELPDData's constructor differs between releases. Equal draws make `az.loo` sum the values.
    pointwise = xr.DataArray(log_likelihood, dims="observation")
    draws = pointwise.expand_dims(chain=1, draw=100)
    with warnings.catch_warnings(action="ignore"):
        return az.loo(
            xr.DataTree.from_dict({"log_likelihood": draws.to_dataset(name="held_out")}),
            pointwise=True,
            reff=1.0,
            log_weights=xr.full_like(draws, -np.log(100)),
            pareto_k=xr.zeros_like(pointwise),
        )


def compare(elpds: dict[str, Any]) -> pd.DataFrame:
    """`arviz.compare`. Its default, stacking, underflows on outliers and on whole images."""
    import arviz as az

    with warnings.catch_warnings(action="ignore"):
        return az.compare(elpds, method="pseudo-BMA", round_to="none")
