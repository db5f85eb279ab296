"""The prior over arcs, the moves that must preserve it, and the fast likelihood of many curves."""

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import Predictive
from scipy import stats

from grenander.inference.cutset.complete import CompleteComponent
from grenander.inference.cutset.gains import Gains
from grenander.inference.cutset.outline import lengths, within
from grenander.inference.cutset.walkers import Walkers
from grenander.models.curves import cut_numbers
from grenander.models.cutset import Lattice, log_likelihood, simulate
from grenander.models.cutset.arcs import COUNT, BentArc, RigidArc

SHAPE = (20, 28)
HOOK = [(0, 0), (5, 0), (6, 3)]
PRIORS = {
    "bent": BentArc(SHAPE, 240),
    "straight": RigidArc(SHAPE),
    "shape": RigidArc(SHAPE, HOOK, 0.2),
}


def features(points):
    chords = points[:, -1] - points[:, 0]
    straightness = (np.linalg.norm(chords, axis=1) / lengths(points)).round(9)
    return np.stack([*points[:, 0].T, *points[:, -1].T, lengths(points), straightness], axis=1)


def assert_same_law(first, second):
    for one, other in zip(features(first).T, features(second).T, strict=True):
        assert stats.ks_2samp(one, other).pvalue > 1e-3


@pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
def test_numpy_draws_are_those_of_the_numpyro_model(x64, prior):
    stock = Predictive(prior.model, num_samples=3000)(jax.random.key(0))["points"]
    assert_same_law(np.asarray(stock), prior.placed(prior.draw(np.random.default_rng(0), 3000))[0])


@pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
def test_a_position_has_the_points_and_density_of_its_sites(x64, prior):
    positions = prior.draw(np.random.default_rng(1), 5)
    for position, points, density in zip(positions, *prior.placed(positions), strict=True):
        sites = prior.sites(position)
        trace = handlers.trace(handlers.substitute(prior.model, sites)).get_trace()
        np.testing.assert_allclose(trace["points"]["value"][: len(points)], points, atol=1e-9)
        expected = sum(trace[name]["fn"].log_prob(sites[name]) for name in sites if name != "turns")
        if "turns" in sites:  # those beyond the arc's end are integrated out
            used = int(position[COUNT]) - 1
            scale = prior.turn_scale[:used, :used]
            if used:
                expected += stats.multivariate_t(shape=scale @ scale.T, df=3).logpdf(
                    sites["turns"][:used]
                )
        assert density == pytest.approx(
            expected + np.log(3 if "turns" in sites else sites["length"])
        )


@pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
def test_without_data_the_walkers_keep_the_prior(prior):
    rng, flat = np.random.default_rng(2), Gains(Lattice(SHAPE), [])
    flat._price = np.inf  # no scorers, so no band
    ends = []
    for _ in range(40):
        walkers = Walkers(rng, flat, prior, [prior.draw(rng, 32)])
        walkers.arcs[0].sizes[:] = 2.0
        walkers.learn(prior.draw(rng, 3000)[:, None, None])
        ends.append(walkers.run(10)[0][-1, :, 0])
    assert_same_law(prior.placed(np.concatenate(ends))[0], prior.placed(prior.draw(rng, 20000))[0])


@pytest.mark.parametrize("boundary", ["zero", "free"])
def test_gains_within_a_band_are_differences_of_the_log_likelihood(x64, boundary):
    rng, crack = np.random.default_rng(3), np.array([(-1, 5.3), (9.2, 8.4), (20.6, 14.7)])
    field = simulate(SHAPE, [crack], a=0.01, noise=0.7, blur=0.6, boundary=boundary, seed=0)
    scorer = CompleteComponent(field, boundary).scorer(np.log([1.2, 0.01, 0.7, 0.6]))
    gains, curves = Gains(scorer.lattice, [scorer, scorer]), crack + rng.normal(0, 0.7, (12, 3, 2))
    cutsets = [cut_numbers(SHAPE, [curve]) for curve in curves]
    gains._price = 0  # build the band at once

    def exact(curves):
        return log_likelihood(field, curves, 0.01, 1.2, 0.7, boundary, 0.6)

    expected = [2 * (exact([curve]) - exact([])) for curve in curves]
    np.testing.assert_allclose(gains(cutsets), expected, atol=1e-7)
    assert gains._band is not None
    np.testing.assert_allclose(Gains(scorer.lattice, [scorer, scorer])(cutsets[:1]), expected[:1])


def test_overhanging_ends_are_drawn_in_along_the_arc():
    points = np.array(
        [[(-3.0, 1), (-1, 2), (3, 4), (5, 9), (7, 13)], [(1, 1), (2, 2), (3, 3), (3, 3), (3, 3)]]
    )
    expected = [[(0, 2.5), (0, 2.5), (3, 4), (5, 9), (6, 11)], points[1]]
    np.testing.assert_allclose(within((12, 12), points), expected)
