"""Leave-one-out densities of a field's pixels, each conditioned on all the others."""

import warnings
from typing import Any

import jax
import numpy as np
import xarray as xr
from scipy import special

from grenander.inference.cutset.hypothesis import Hypothesis
from grenander.models.cutset import Cutset, FieldParameters, density

_OPERATIONS_FOR_DIAGONALS = 1e10

_precision_diagonal = jax.jit(density.precision_diagonal)


@jax.jit
def uncut_conditionals(
    cutset: Cutset, parameters: FieldParameters, field: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The precision times the field, and the uncut precision's diagonal: the cheap parts."""
    return (
        density.precision_times(cutset, parameters, field),
        density.uncut_precision_diagonal(cutset, parameters),
    )


def pointwise(hypothesis: Hypothesis, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean standardised residuals, and (draw, y, x) log densities, at (draw, site) positions.

    The cut's share of the precision's diagonal is costly and hardly varies over the posterior of
    a large field. It is computed for as many draws as a fixed budget allows; each other draw takes
    it from the nearest of those.
    """
    cutset, _, field = hypothesis
    parameters = [hypothesis.parameters(position) for position in positions]
    cheap = [uncut_conditionals(cutset, one, field) for one in parameters]
    weighted, uncut = (np.stack(part) for part in zip(*cheap, strict=True))

    columns = cutset.capacity * (2 if hypothesis.priors.smear is None else 4)
    cost = field.size * (2 * columns**2 + 1000 * columns) + 1  # products, and slower look-ups
    white = (positions - positions.mean(axis=0)) / (positions.std(axis=0) + 1e-12)
    count = int(np.clip(_OPERATIONS_FOR_DIAGONALS / cost, 1, len(positions)))
    anchors = np.argsort(np.linalg.norm(white, axis=1))[:count]
    ratios = np.stack([_precision_diagonal(cutset, parameters[i]) / uncut[i] for i in anchors])
    nearest = np.linalg.norm(white[:, None] - white[anchors], axis=2).argmin(axis=1)
    residuals, log_densities = density.leave_one_out(weighted, uncut * ratios[nearest])
    return np.asarray(residuals).mean(axis=0), np.asarray(log_densities, np.float32)


def expected_log_density(log_likelihood: xr.Dataset) -> Any:
    """`arviz.loo` of nearly independent draws of `field`, (chain, draw, …), only faster.

    ArviZ smooths each pixel's weights in a Python loop. Weights within a factor of e of each
    other have no tail to smooth, and on a large field that is nearly all of them.
    """
    import arviz as az
    from arviz_stats.base import array_stats

    densities = log_likelihood["field"].astype(float)
    flat = densities.values.reshape(densities.sizes["chain"] * densities.sizes["draw"], -1)
    log_weights, pareto_k = special.log_softmax(-flat, axis=0), np.zeros(flat.shape[1])
    if (uneven := np.ptp(flat, axis=0) > 1).any():
        smoothed, pareto_k[uneven] = array_stats.psislw(flat[:, uneven].T)
        log_weights[:, uneven] = smoothed.T
    with warnings.catch_warnings(action="ignore"):  # pixels with a high k are counted and reported
        return az.loo(
            xr.DataTree.from_dict({"log_likelihood": densities.to_dataset()}),
            pointwise=True,
            reff=1.0,
            log_weights=densities.copy(data=log_weights.reshape(densities.shape)),
            pareto_k=densities.isel(chain=0, draw=0, drop=True).copy(
                data=pareto_k.reshape(densities.shape[2:])
            ),
        )
