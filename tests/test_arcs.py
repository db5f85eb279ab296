"""The prior over arcs, the moves that must preserve it, and the fast likelihood of many curves."""

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import Predictive
from plain_fields import plain_component
from scipy import stats

from grenander.inference.cutset import ratios
from grenander.inference.cutset.arc_sampler import TUNING, ArcSampler
from grenander.inference.cutset.component import likelihood_ratios
from grenander.inference.cutset.outline import lengths, within
from grenander.inference.cutset.walkers import Walkers
from grenander.models.curves import cut_numbers
from grenander.models.cutset import Lattice, log_likelihood, simulate
from grenander.models.cutset.arcs import COUNT, BentArc, RigidArc
from grenander.models.cutset.crowding import log_crowding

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


class Flat:
    lattice = Lattice(SHAPE)

    def __call__(self, cutsets):
        return np.zeros(len(cutsets))


@pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
@pytest.mark.slow
def test_without_data_the_walkers_keep_the_prior(prior):
    """Though their edge scores, which have learned nothing, charge for each edge."""
    rng = np.random.default_rng(2)
    draws = prior.draw(rng, 24000)
    draws = draws[log_crowding(SHAPE, [prior.placed(draws)[0]]) > -rng.exponential(size=24000)]
    walkers = Walkers(rng, Flat(), prior, [draws[:1280]])
    walkers.arcs[0].sizes[:] = 1.0
    walkers.learn(prior.draw(rng, 3000)[:, None, None], np.zeros((3000, 1)))
    starts, ends = walkers.arcs[0].positions.copy(), walkers.run(8)[0][-1, :, 0]
    assert (starts[:, 0] != ends[:, 0]).mean() > 0.9
    assert_same_law(prior.placed(ends)[0], prior.placed(draws[1280:])[0])


class Pocket(Flat):
    """Arcs that cut one edge gain six nats."""

    (edge,) = cut_numbers(SHAPE, [[(13.7, 9.5), (14.3, 9.5)]])

    def __call__(self, cutsets):
        return np.array([6.0 * (self.edge in edges) for edges in cutsets])


@pytest.mark.slow
def test_walkers_that_still_fill_a_pocket_are_warming_up():
    rng, prior = np.random.default_rng(0), PRIORS["straight"]
    draws = prior.draw(rng, 100_000)
    sampler = ArcSampler(rng, Pocket(), prior, [draws[:256]])
    inside = sampler.walkers.weigh(draws[:, None])[1]
    exact = np.average(inside > 3, weights=np.exp(inside))
    sampler.history, sampler.values = sampler.walkers.run(12)
    assert sampler.is_rising()
    for _ in range(8):
        sampler.tune(TUNING[-1:])
    sampler.settle()
    assert not sampler.is_rising()
    error = np.sqrt(exact * (1 - exact) / 256)  # were no walker to move
    assert (sampler.values > 3).mean() == pytest.approx(exact, abs=4 * error)


def test_nothing_adapts_while_draws_are_kept():
    rng, prior = np.random.default_rng(0), PRIORS["bent"]
    walkers = Walkers(rng, Flat(), prior, [prior.draw(rng, 16)])
    walkers.learn(*walkers.run(3, adaptation=0.5))

    def tuning():
        (arc,), line = walkers.arcs, np.array([[(1.2, 1.3), (20.4, 15.5)]])
        return [
            *arc.sizes,
            arc.jump_share,
            id(arc.proposal),
            walkers._stride,
            walkers._scores(line),
        ]

    before = tuning()
    walkers.run(3)
    assert tuning() == before
    walkers.run(1, adaptation=0.5)
    assert tuning() != before


def test_a_laggard_joins_only_walkers_of_its_own_chain():
    rng, prior = np.random.default_rng(0), PRIORS["straight"]
    starts = prior.draw(rng, 8)
    walkers = Walkers(rng, Flat(), prior, [starts])
    walkers.regroup(np.array([0, -99, -500, -400, -1, 0, -99, -99]))
    np.testing.assert_array_equal(walkers.arcs[0].positions, starts[[0, 0, 3, 3, 4, 5, 6, 7]])


@pytest.mark.parametrize("most_rows", [5000, 150], ids=["room for all edges", "little room"])
@pytest.mark.parametrize("boundary", ["zero", "free"])
@pytest.mark.slow
def test_ratios_are_differences_of_the_log_likelihood(x64, boundary, most_rows, monkeypatch):
    monkeypatch.setattr(ratios, "_MOST_ROWS", most_rows)
    rng, crack = np.random.default_rng(3), np.array([(-1, 5.3), (9.2, 8.4), (20.6, 14.7)])
    field = simulate(SHAPE, [crack], a=0.01, noise=0.7, blur=0.6, boundary=boundary, seed=0)
    component = plain_component(field, boundary, 1.2, 0.01, 0.7, 0.6)
    found = likelihood_ratios([component.cut_by(cut_numbers(SHAPE, [crack]))] * 2)

    def exact(curves):
        return log_likelihood(field, curves, 0.01, 1.2, 0.7, boundary, 0.6)

    rivals = [[], *([curve] for curve in crack + rng.normal(0, 0.7, (12, 3, 2)))]
    expected = [2 * (exact(curves) - exact([crack])) for curves in rivals]
    cutsets = [cut_numbers(SHAPE, curves) for curves in rivals]
    np.testing.assert_allclose(found(cutsets), expected, atol=1e-6)


def test_arcs_may_cross_but_not_run_beside_each_other_or_the_border():
    line = np.array([(-1.0, 9.0), (23.0, 9.0)])
    assert log_crowding(SHAPE, [line, np.array([(5.0, 2.0), (19.0, 16.0)])]) == 0
    assert log_crowding(SHAPE, [line, line + np.array([0, 3])]) == 0
    assert log_crowding(SHAPE, [line, line + np.array([0, 1])]) == pytest.approx(-10 * (24 - 6))
    assert log_crowding(SHAPE, [line + np.array([0, 9.5])]) == pytest.approx(-10 * (24 - 6))


def test_overhanging_ends_are_drawn_in_along_the_arc():
    points = np.array(
        [[(-3.0, 1), (-1, 2), (3, 4), (5, 9), (7, 13)], [(1, 1), (2, 2), (3, 3), (3, 3), (3, 3)]]
    )
    expected = [[(0, 2.5), (0, 2.5), (3, 4), (5, 9), (6, 11)], points[1]]
    np.testing.assert_allclose(within((12, 12), points), expected)
