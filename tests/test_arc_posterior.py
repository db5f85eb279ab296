"""The posterior over unknown arcs, against enumeration with dense algebra."""

from collections import Counter

import dense_cutset as dense
import numpy as np
import pytest
from numpyro import distributions as dist
from plain_fields import plain_component
from scipy import special, stats

from grenander.inference.cutset import family, outline
from grenander.inference.cutset.selection import Selection
from grenander.inference.diagnostics import rhat_and_ess
from grenander.inference.progress import Progress
from grenander.models.curves import edge_numbers, edge_sites, union
from grenander.models.cutset import simulate
from grenander.models.cutset.arcs import BentArc, RigidArc
from grenander.models.cutset.crowding import log_crowding

pytestmark = pytest.mark.slow
SHAPE, A, NOISE = (5, 6), 0.05, 0.5
LOG_SIGMAS = np.linspace(-2, 2, 81)


def enumerated(field, prior, arcs, count):
    """Every cutset that the prior reaches in `count` draws, weighed on a grid of σ."""
    rng = np.random.default_rng(0)
    points = [prior.placed(prior.draw(rng, count))[0] for _ in range(arcs)]
    parts, tally = [edge_numbers(SHAPE, own) for own in points], Counter()
    crowding = np.exp(log_crowding(SHAPE, points)) * np.ones(count)
    for edges, weight in zip(zip(*parts, strict=True), crowding, strict=True):
        tally[tuple(union(edges))] += weight
    cutsets, shares = [np.array(one, int) for one in tally], np.array(list(tally.values())) / count
    uncut, terms = dense.operator(SHAPE, [], A, "free"), []
    for edges in cutsets:
        first, second = np.eye(field.size)[edge_sites(SHAPE, edges).swapaxes(0, 1) @ [SHAPE[1], 1]]
        eigenvalues, vectors = np.linalg.eigh(uncut - (first - second).T @ (first - second) / 4)
        variances = (np.exp(LOG_SIGMAS)[:, None] / eigenvalues) ** 2 + NOISE**2
        variances[:, 0] += np.sum(field**2)  # the unknown level
        misfit = (vectors.T @ field.ravel()) ** 2 / variances + np.log(2 * np.pi * variances)
        terms.append(-misfit.sum(axis=1) / 2)
    terms = np.array(terms) + stats.norm.logpdf(LOG_SIGMAS, 0, 0.5) + np.log(np.diff(LOG_SIGMAS)[0])
    log_evidence = special.logsumexp(terms, b=shares[:, None])
    weights = np.exp(terms - log_evidence) * shares[:, None]
    error = np.sqrt((np.sum(weights.sum(axis=1) ** 2 / shares) - 1) / count)
    edge_weights = np.repeat(weights.sum(axis=1), list(map(len, cutsets)))
    chances = np.bincount(np.concatenate(cutsets), edge_weights, 2 * field.size)
    return log_evidence, error, chances, weights.sum(axis=0) @ LOG_SIGMAS


@pytest.mark.parametrize(
    ("prior", "arcs"),
    [(BentArc(SHAPE, 40), 1), (RigidArc(SHAPE), 2), (RigidArc(SHAPE, [(0, 0), (2, 0), (3, 1)]), 1)],
    ids=["bent", "two straight", "shape"],
)
def test_posterior_and_evidence_match_enumeration(x64, prior, arcs):
    field = simulate(SHAPE, [[(-1, 1.4), (3.2, 2.6)]], A, noise=NOISE, boundary="free", seed=1)
    exact, error, chances, log_sigma = enumerated(field, prior, arcs, 400_000)
    assert chances.max() > 0.5  # the data do say something

    rng = np.random.default_rng(0)
    components = [plain_component(field, "free", dist.LogNormal(0.0, 0.5), A, NOISE)]
    searched = Selection(rng, components, Progress(False)).choose(arcs, 0)
    found = family.sample_arcs(rng, searched, prior, 200, Progress(False))

    total_error = np.hypot(error, found.evidence.standard_error)
    assert total_error < 0.15
    assert found.evidence.log_evidence == pytest.approx(exact, abs=4 * total_error)
    size = min(rhat_and_ess(np.reshape(list(map(len, found.cutsets)), (4, -1)))[1], 800)
    spread = np.sqrt((chances * (1 - chances) + 0.01) * (1 / size + error**2))
    assert (np.abs(outline.edge_probabilities(SHAPE, found.cutsets) - chances) < 4.5 * spread).all()
    draws = found.parameters[0][..., 0]
    assert draws.mean() == pytest.approx(
        log_sigma, abs=4 * draws.std() / np.sqrt(rhat_and_ess(draws)[1])
    )
