"""Leave-one-out densities of a field's pixels, each conditioned on all the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy import special, stats

from grenander.inference import prediction
from grenander.inference.cutset.component import Component
from grenander.inference.parallel import map_in_threads

_OPERATIONS_FOR_DIAGONALS = 1e10
_LEAST_CURVES = 12


def standardised(component: Component, position: np.ndarray, *, rough: bool = False) -> np.ndarray:
    """Each site's error, when the others predict it, in standard deviations. NaN without data."""
    with np.errstate(all="ignore"):
        return component.weighted(position) / np.sqrt(component.diagonal(position, rough=rough))


def pointwise(
    component: Component, cutsets: Sequence[np.ndarray], positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean standardised residuals, and (draw, y, x) log densities, at (draw, site) positions.

    The cut's share of the precision's diagonal is costly and hardly varies over the posterior of
    a large field. It is computed for as many draws as a fixed budget allows; each other draw takes
    it, and its cutset, from the nearest of those.
    """
    cut = [component.cut_by(edges, max(map(len, cutsets))) for edges in cutsets]
    if cost := cut[0].diagonal_cost():
        rough = np.stack(
            [one.diagonal(at, rough=True) for one, at in zip(cut, positions, strict=True)]
        )
        white = (positions - positions.mean(axis=0)) / (positions.std(axis=0) + 1e-12)
        least = min(_LEAST_CURVES, len({edges.tobytes() for edges in cutsets}))
        count = int(np.clip(_OPERATIONS_FOR_DIAGONALS / cost, least, len(positions)))
        anchors = np.linspace(0, len(positions) - 1, count).round().astype(int)
        ratios = np.stack([cut[i].diagonal(positions[i]) / rough[i] for i in anchors])
        nearest = np.linalg.norm(white[:, None] - white[anchors], axis=2).argmin(axis=1)
        weighted = np.stack(
            [cut[anchors[i]].weighted(at) for i, at in zip(nearest, positions, strict=True)]
        )
        diagonals = rough * ratios[nearest]
    else:
        found = map_in_threads(lambda i: cut[i].precision_terms(positions[i]), range(len(cut)))
        weighted, diagonals = np.array(found).swapaxes(0, 1)
    with np.errstate(all="ignore"):
        residuals = weighted / np.sqrt(diagonals)
        log_densities = stats.norm.logpdf(residuals) + np.log(diagonals) / 2
    return residuals.mean(axis=0), log_densities.astype(np.float32)


def expected_log_density(log_likelihood: xr.Dataset) -> Any:
    """`arviz.loo` of nearly independent draws of `field`, (chain, draw, …), only faster.

    ArviZ smooths each pixel's weights in a Python loop. Weights within a factor of e of each
    other have no tail to smooth, and on a large field that is nearly all of them.
    """
    from arviz_stats.base import array_stats

    densities = log_likelihood["field"].astype(float)
    flat = densities.values.reshape(densities.sizes["chain"] * densities.sizes["draw"], -1)
    log_weights, pareto_k = special.log_softmax(-flat, axis=0), np.zeros(flat.shape[1])
    if (uneven := np.ptp(flat, axis=0) > 1).any():
        smoothed, pareto_k[uneven] = array_stats.psislw(flat[:, uneven].T)
        log_weights[:, uneven] = smoothed.T
    return prediction.loo_with_weights(
        densities,
        densities.copy(data=log_weights.reshape(densities.shape)),
        densities.isel(chain=0, draw=0, drop=True).copy(data=pareto_k.reshape(densities.shape[2:])),
    )
