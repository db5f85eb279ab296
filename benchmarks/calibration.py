"""Simulation-based calibration of the posterior over one unknown arc.

Each field's arc and parameters are drawn from the prior that then fits it, from no initial guess.
"""

import argparse

import arviz as az
import jax
import numpy as np
import xarray as xr
from numpyro import distributions as dist
from scipy import stats

from grenander.inference.cutset import outline, selection, starts
from grenander.inference.cutset.complete import CompleteComponent
from grenander.inference.cutset.family import FamilySampler
from grenander.models.cutset import FieldPriors, simulate
from grenander.models.cutset.arcs import BentArc

SHAPE, DRAWS = (40, 40), 50
NAMES = ["sigma", "a", "noise", "blur", "first x", "first y", "last x", "last y", "length"]


def one_field(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The truth's rank among the draws, as a fraction, and whether each end's region holds it."""
    rng = np.random.default_rng(seed)
    priors = FieldPriors(
        dist.LogNormal(0.0, 0.5),
        dist.LogNormal(np.log(2e-3), 1.0),
        dist.HalfNormal(2.0),
        dist.HalfNormal(0.7),
    )
    keys = jax.random.split(jax.random.key(seed), 4)
    sigma, a, noise, blur = (
        float(prior.sample(key)) for prior, key in zip(priors, keys, strict=False)
    )
    wide = BentArc(SHAPE, 400)
    curve = wide.placed(wide.draw(rng, 1))[0]
    field = simulate(SHAPE, curve, a, sigma, noise, "free", blur, seed=seed + 10**6)

    components = [CompleteComponent(field, "free", priors)]
    sketch = starts.one_more_arc(rng, components, starts.no_arcs(components))
    prior = selection.bent_prior(components, sketch)
    found = FamilySampler(rng, components, prior, sketch).sample(DRAWS)

    points = np.concatenate(found.points[:, :, 0])
    turned = outline.backwards(np.concatenate([curve[:, [0, -1]], points[:, [0, -1]]]))
    if turned[0] != (turned[1:].mean() > 0.5):  # the truth's ends are ordered as the draws' are
        curve = curve[:, ::-1]
    truth = np.r_[sigma, a, noise, blur, curve[0, 0], curve[0, -1], outline.lengths(curve)]
    draws = np.c_[
        np.exp(np.concatenate(found.parameters[0])),
        points[:, 0],
        points[:, -1],
        outline.lengths(points),
    ]
    ranks = ((draws < truth).sum(axis=0) + rng.random(len(NAMES))) / (len(draws) + 1)
    centres, radii = outline.end_regions(outline.within(SHAPE, points))
    return ranks, np.linalg.norm(
        outline.within(SHAPE, curve)[0, [0, -1]] - centres, axis=1
    ) <= radii


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture")
    parser.add_argument("--fields", type=int, default=120)
    options, results = parser.parse_args(), []
    with jax.enable_x64(True):
        for seed in range(options.fields):
            results.append(one_field(seed))
            print(seed, results[-1][0].round(2), results[-1][1], flush=True)
    ranks, covered = map(np.array, zip(*results, strict=True))
    print(f"90% regions hold {covered.mean():.1%} of {covered.size} ends")
    for name, column in zip(NAMES, ranks.T, strict=True):
        inside, uniform = np.abs(column - 0.5) < 0.45, stats.kstest(column, "uniform").pvalue
        print(
            f"{name}: 90% intervals hold {inside.mean():.0%}; p = {uniform:.2f} for uniform ranks"
        )
    columns = {
        name: (("chain", "draw"), one[None]) for name, one in zip(NAMES, ranks.T, strict=True)
    }
    tree = xr.DataTree.from_dict({"prior_sbc": xr.Dataset(columns)})
    az.plot_ecdf_pit(tree, col_wrap=3, figure_kwargs={"figsize": (10, 7)}).savefig(
        options.picture, dpi=80
    )


if __name__ == "__main__":
    main()
