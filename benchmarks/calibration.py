"""Simulation-based calibration of the posterior over one unknown arc.

Each field is drawn from the NumPyro model that then fits it, from no initial guess. A measured one
also has gaps, a trend, outliers and uneven roughness.
"""

import argparse
from functools import partial

import arviz as az
import jax
import numpy as np
import xarray as xr
from numpyro import distributions as dist
from numpyro import handlers
from scipy import stats

from grenander.inference.cutset import family, outline
from grenander.inference.cutset.complete import CompleteComponent
from grenander.inference.cutset.selection import Selection, log_prior
from grenander.inference.cutset.surveyed import SurveyComponent
from grenander.inference.progress import Progress
from grenander.models.curves import cut_numbers
from grenander.models.cutset import BentArc, Cutset, Lattice, Measurement, Survey
from grenander.models.cutset.crowding import log_crowding
from grenander.models.cutset.cuts import cutset_of
from grenander.models.cutset.measured import FLAWS, measurement_model
from grenander.workflow.cutset.cells import plane_terms

LATTICE, DRAWS = Lattice((32, 32), "free"), 50
NAMES = ["sigma", "a", "noise", "blur", "first x", "first y", "last x", "last y", "length"]


def measurement_of(field: np.ndarray, survey: Survey | None) -> Measurement:
    priors = dict.fromkeys(FLAWS, 0.0) | {
        "sigma": dist.LogNormal(0.0, 0.5),
        "a": dist.LogNormal(np.log(2e-3), 1.0),
        "noise": dist.HalfNormal(1.0),
        "blur": dist.Uniform(0.2, 0.6),
    }
    if survey is not None:
        priors |= {"unevenness": dist.HalfNormal(0.5), "outlier_rate": dist.Beta(0.5, 100.0)}
    return Measurement(field, priors, 1.0, survey)


@jax.jit
def prior_draw(key: jax.Array, cutset: Cutset, survey: Survey | None) -> dict[str, jax.Array]:
    model = partial(measurement_model, cutset, measurement_of(np.zeros(LATTICE.shape), survey))
    trace = handlers.trace(handlers.seed(handlers.uncondition(model), key)).get_trace()
    return {name: trace[name]["value"] for name in [*NAMES[:4], "field"]}


def true_arc(rng: np.random.Generator) -> np.ndarray:
    prior = BentArc(LATTICE.shape, 300)
    while True:
        points = prior.placed(prior.draw(rng, 1))[0]
        if log_crowding(LATTICE.shape, [points])[0] > -rng.exponential():
            return points


def one_field(seed: int, *, measured: bool) -> tuple[np.ndarray, np.ndarray, bool]:
    """The truth's rank among the draws, as a fraction, and whether each end's region holds it.

    Also whether the arc is strong enough to be reported. That is a property of the data, so such
    fields must be calibrated among themselves.
    """
    rng, survey, shape = np.random.default_rng(seed), None, LATTICE.shape
    curve = true_arc(rng)
    if measured:
        survey = Survey(1.0 * (rng.random(shape) > 0.2), np.zeros(shape), 30 * plane_terms(shape))
    cutset = cutset_of(LATTICE, cut_numbers(shape, curve), 128)
    true = jax.device_get(prior_draw(jax.random.key(seed), cutset, survey))
    solver = SurveyComponent if measured else CompleteComponent
    component = solver(LATTICE, measurement_of(true["field"], survey))

    selection = Selection(rng, [component], Progress(False))
    searched = selection.choose(1, 0)
    prior = selection.prior_for(searched.lines)
    found = family.sample_arcs(rng, searched, prior, DRAWS, Progress(False))

    points = np.concatenate(found.points[:, :, 0])
    turned = outline.backwards(np.concatenate([curve[:, [0, -1]], points[:, [0, -1]]]))
    if turned[0] != (turned[1:].mean() > 0.5):  # the truth's ends are ordered as the draws' are
        curve = curve[:, ::-1]
    truth = np.r_[[true[name] for name in NAMES[:4]], outline.landmarks(curve)[0]]
    values = component.parameters.free_values(np.concatenate(found.parameters[0]))
    order = [component.parameters.names.index(name) for name in NAMES[:4]]
    draws = np.c_[values[:, order], outline.landmarks(points)]
    ranks = ((draws < truth).sum(axis=0) + rng.random(len(NAMES))) / (len(draws) + 1)
    centres, radii = outline.end_regions(outline.within(shape, points))
    misses = np.linalg.norm(outline.within(shape, curve)[0, [0, -1]] - centres, axis=1)
    odds = found.evidence.log_evidence - selection.weighed[0].log_evidence + log_prior(1)
    return ranks, misses <= radii, odds > 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["plain", "measured"])
    parser.add_argument("--picture")
    parser.add_argument("--fields", type=int, default=60)
    options, results = parser.parse_args(), []
    with jax.enable_x64(True):
        for seed in range(options.fields):
            results.append(one_field(seed, measured=options.study == "measured"))
            print(seed, results[-1][0].round(2), *results[-1][1:], flush=True)
    ranks, covered, reported = map(np.array, zip(*results, strict=True))
    for title, chosen in {"All": reported | True, "Reported": reported}.items():
        print(f"{title}: 90% regions hold {covered[chosen].mean():.1%} of {2 * chosen.sum()} ends")
        for name, column in zip(NAMES, ranks[chosen].T, strict=True):
            inside, uniform = np.abs(column - 0.5) < 0.45, stats.kstest(column, "uniform").pvalue
            print(f"  {name}: intervals hold {inside.mean():.0%}; uniform ranks, p = {uniform:.2f}")
    if options.picture:
        columns = {
            name: (("chain", "draw"), column[None])
            for name, column in zip(NAMES, ranks.T, strict=True)
        }
        tree = xr.DataTree.from_dict({"prior_sbc": xr.Dataset(columns)})
        plot = az.plot_ecdf_pit(tree, col_wrap=3, figure_kwargs={"figsize": (10, 7)})
        plot.savefig(options.picture, dpi=80)


if __name__ == "__main__":
    main()
