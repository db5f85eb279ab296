"""A comparison's numbers as the labelled groups of a DataTree."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from grenander.inference import prediction
from grenander.inference.cutset import loo
from grenander.inference.cutset.hypothesis import Hypothesis, sample_hypothesis
from grenander.inference.evidence import CHAINS, Sample

_STORED_DENSITIES = 500_000  # a hypothesis, where that leaves `_LEAST_LOO_DRAWS` a chain
_LEAST_LOO_DRAWS = 25
_SAMPLE_DIMS = ("chain", "draw")


class ComponentFit(NamedTuple):
    names: tuple[str, ...]
    sample: Sample
    loo_draws: np.ndarray
    log_densities: np.ndarray  # (chain, loo draw, y, x)
    residuals: np.ndarray
    cut_edges: np.ndarray


def fit_component(
    rng: np.random.Generator, hypothesis: Hypothesis, draws: int, pixels: int
) -> ComponentFit:
    sample = sample_hypothesis(rng, hypothesis, draws)
    count = int(np.clip(_STORED_DENSITIES // (CHAINS * pixels), _LEAST_LOO_DRAWS, draws))
    chosen = np.linspace(0, draws - 1, count).round().astype(int)
    residuals, log_densities = loo.pointwise(
        hypothesis, sample.positions[:, chosen].reshape(CHAINS * count, -1)
    )
    edges = np.asarray(hypothesis.cutset.edges)
    return ComponentFit(
        hypothesis.names,
        sample,
        chosen,
        log_densities.reshape(CHAINS, count, *hypothesis.field.shape),
        residuals,
        edges[(edges[:, 0] != edges[:, 1]).any(axis=1)],
    )


def _hypothesis_groups(
    observed: xr.DataArray, curves: list[np.ndarray], fits: list[ComponentFit]
) -> dict[str, xr.Dataset]:
    def by_component(arrays: list[np.ndarray], *dims: str) -> tuple:
        return (*_SAMPLE_DIMS, "component", *dims), np.stack(arrays, axis=2)

    first = fits[0]
    index = {"chain": np.arange(CHAINS), "draw": np.arange(first.sample.positions.shape[1])}
    coords = index | {"component": observed["component"]}
    posterior = {
        name: by_component([np.exp(fit.sample.positions[..., site]) for fit in fits])
        for site, name in enumerate(first.names)
    }
    stats = {
        name: (_SAMPLE_DIMS, combine([fit.sample.stats[name] for fit in fits], axis=0))
        for name, combine in (("diverging", np.any), ("acceptance_rate", np.mean), ("lp", np.sum))
    }
    densities = {"field": by_component([fit.log_densities for fit in fits], "y", "x")}
    points = np.concatenate([np.zeros((0, 2)), *curves])
    which = np.repeat(np.arange(len(curves)), [len(curve) for curve in curves]).astype(int)
    return {
        "posterior": xr.Dataset(posterior, coords),
        "sample_stats": xr.Dataset(stats, index),
        "log_likelihood": xr.Dataset(
            densities, index | {"draw": first.loo_draws} | dict(observed.coords)
        ),
        "residuals": xr.Dataset(
            {"field": (observed.dims, np.stack([fit.residuals for fit in fits]))}, observed.coords
        ),
        "curves": xr.Dataset(
            {
                "points": (("point", "axis"), points),
                "curve": ("point", which),
                "cut_edges": (("edge", "end", "index"), first.cut_edges),
            },
            {"axis": ["x", "y"], "index": ["row", "column"]},
        ),
    }


def comparison_groups(
    measured: xr.DataArray,
    observed: xr.DataArray,
    curves: dict[str, list[np.ndarray]],
    fits: list[ComponentFit],
) -> dict[str, xr.Dataset]:
    """`fits` go by hypothesis, then component. The best hypothesis also stands at the root."""
    count = observed.sizes["component"]
    each = {name: fits[index * count : (index + 1) * count] for index, name in enumerate(curves)}
    evidence = {
        name: np.array([fit.sample.evidence for fit in parts]) for name, parts in each.items()
    }
    ranked = sorted(curves, key=lambda name: -evidence[name][:, 0].sum())

    groups = {
        "observed_data": observed.to_dataset(name="field"),
        "measured": measured.to_dataset(name="field"),
    }
    elpds = {}
    for rank, name in enumerate(ranked):
        own = _hypothesis_groups(observed, curves[name], each[name])
        elpds[name] = loo.expected_log_density(own["log_likelihood"])
        groups |= {f"hypotheses/{rank}/{group}": data for group, data in own.items()}
        if rank == 0:
            groups |= {
                group: own[group] for group in ("posterior", "sample_stats", "log_likelihood")
            }

    values, errors, pareto_ks = np.stack([evidence[name] for name in ranked]).T  # (component, rank)
    by_loo = prediction.compare(elpds).loc[ranked]
    columns = {
        "log_evidence": values.sum(axis=0),
        "log_evidence_se": np.linalg.norm(errors, axis=0),
        "probability": special.softmax(values.sum(axis=0)),
        "pareto_k": pareto_ks.max(axis=0),
        "elpd_loo": by_loo["elpd"].to_numpy(),
        "elpd_loo_se": by_loo["se"].to_numpy(),
        "elpd_diff": by_loo["elpd_diff"].to_numpy(),
        "elpd_diff_se": by_loo["dse"].to_numpy(),
        "loo_unreliable_pixels": [
            int((elpds[name].pareto_k > elpds[name].good_k).sum()) for name in ranked
        ],
    }
    groups["comparison"] = xr.Dataset(
        {key: ("name", column) for key, column in columns.items()}, {"name": ranked}
    )
    return groups
