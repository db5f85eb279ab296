"""Models compared by how well they predict, through ArviZ."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def held_out_elpd(log_likelihood: np.ndarray) -> Any:
    """An `arviz.ELPDData` from the log likelihoods of observations that the fit never saw."""
    import arviz as az

    count = len(log_likelihood)
    return az.ELPDData(
        elpd=float(log_likelihood.sum()),
        se=float(np.sqrt(count * log_likelihood.var())),
        p=np.nan,
        n_samples=1,
        n_data_points=count,
        scale="log",
        warning=False,
        good_k=None,
        elpd_i=xr.DataArray(log_likelihood, dims="observation"),
    )


def compare(elpds: dict[str, Any]) -> pd.DataFrame:
    """`arviz.compare`. Its default, stacking, underflows on outliers and on whole images."""
    import arviz as az

    with warnings.catch_warnings(action="ignore"):
        return az.compare(elpds, method="pseudo-BMA", round_to="none")
