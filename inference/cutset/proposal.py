"""A normalised density that resembles an arc's posterior, for long jumps and for the evidence."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from grenander.inference.importance import StudentMixture
from grenander.models.cutset.arcs import COUNT, ArcPrior

_MAX_CLUSTERS = 24
_LEAST_MEMBERS = 16
_ONE_LEVEL = 3.0  # nats
_TRACE = 1e-3  # of a draw: a share for the prior, so that the density is positive wherever it is


def turned(prior: ArcPrior, positions: np.ndarray, which: np.ndarray) -> np.ndarray:
    """The same arcs, some of them walked from the other end."""
    return np.where(which[:, None], prior.reversed(positions), positions)


def _coordinates(prior: ArcPrior, positions: np.ndarray, count: int, heading: float) -> np.ndarray:
    """Those in use by arcs of `count` angles, with whole turns taken off to come near `heading`."""
    angles = positions[:, prior.first_angle :][:, :count]
    laps = np.round((angles.mean(axis=1, keepdims=True) - heading) / (2 * np.pi))
    others = np.delete(positions[:, : prior.first_angle], COUNT, axis=1)
    return np.hstack([others, angles - 2 * np.pi * laps])


def _headings(prior: ArcPrior, positions: np.ndarray) -> np.ndarray:
    angles, counts = positions[:, prior.first_angle :], positions[:, COUNT]
    used = np.greater.outer(counts, np.arange(angles.shape[1]))
    return (angles * used).sum(axis=1) / counts


class _Cluster(NamedTuple):
    angles: int
    heading: float
    members: int
    law: StudentMixture


def _covariance(values: np.ndarray, angles: int) -> np.ndarray:
    """Where the draws are few, it leans on the angles' cosine coefficients being independent."""
    count, size = values.shape
    basis = np.eye(size)
    basis[-angles:, -angles:] = fft.dct(np.eye(angles), norm="ortho", axis=0)
    found, shrinkage = np.cov(basis @ values.T), min(1.5 * size / count, 1)
    found = (1 - shrinkage) * found + np.diag((shrinkage + 1e-4) * found.diagonal() + 1e-8)
    return (0.75 + shrinkage) * basis.T @ found @ basis


def _clusters(prior: ArcPrior, positions: np.ndarray, levels: np.ndarray) -> Iterator[_Cluster]:
    """Arcs of one number of angles, place, pose and log likelihood; the most crowded first.

    Passing one site on its other side can gain several nats, in a pocket that steps seldom find.
    """
    rest = positions
    for _ in range(_MAX_CLUSTERS):
        leaders, headings = slice(None, None, len(rest) // 50 + 1), _headings(prior, rest)
        turns, apart = headings - headings[leaders, None], rest[:, :2] - rest[leaders, None, :2]
        agreement = np.cos(turns)
        near = (np.abs(agreement) if prior.reversible else agreement) > 0.8
        near &= np.linalg.norm(apart, axis=-1) < 3
        near &= rest[:, COUNT] == rest[leaders, None, COUNT]
        near &= np.abs(levels - levels[leaders, None]) < _ONE_LEVEL
        if not near.size:
            return
        best = near.sum(axis=1).argmax()
        count, heading = int(rest[leaders][best, COUNT]), headings[leaders][best]
        members = turned(prior, rest, agreement[best] < 0)[near[best]]
        values = _coordinates(prior, members, count, heading)
        rest, levels = rest[~near[best]], levels[~near[best]]
        if len(np.unique(values[:, 0])) < _LEAST_MEMBERS:
            continue
        scale = np.linalg.cholesky(_covariance(values, count))
        law = StudentMixture(np.ones(1), values.mean(axis=0)[None], scale[None])
        yield _Cluster(count, heading, len(values), law)


class ArcProposal:
    """Student distributions around clusters of draws, and the prior for what they leave out.

    Its density is that of the arc, so it is the same from either end. Only a `faint` arc is worth
    drawing from the prior: those draws fall anywhere, which makes their likelihood costly.
    """

    def __init__(
        self, prior: ArcPrior, history: np.ndarray, log_likelihoods: np.ndarray, *, faint: bool
    ) -> None:
        positions = history.reshape(-1, history.shape[-1])
        self.prior = prior
        self.clusters = list(_clusters(prior, positions, log_likelihoods.ravel()))
        counts = [cluster.members for cluster in self.clusters]
        left_out = max(len(positions) - sum(counts), len(positions) / 50)
        self.shares = np.array([*counts, left_out if faint or not counts else _TRACE])
        self.shares = self.shares / self.shares.sum()

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        positions = self.prior.draw(rng, count)
        chosen = rng.choice(len(self.shares), count, p=self.shares)
        for index, cluster in enumerate(self.clusters):
            if len(rows := np.flatnonzero(chosen == index)):
                values = np.insert(cluster.law.draw(rng, len(rows)), COUNT, cluster.angles, axis=1)
                # Beyond half a turn `log_density` does not look, so the draw is void.
                values[np.abs(_headings(self.prior, values) - cluster.heading) > np.pi, 0] = np.nan
                positions[rows, : values.shape[1]] = values
        return turned(self.prior, positions, rng.random(count) < 0.5)

    def log_density(self, positions: np.ndarray, log_priors: np.ndarray) -> np.ndarray:
        total = np.log(self.shares[-1]) + log_priors
        names = np.concatenate([positions, self.prior.reversed(positions)])
        for share, cluster in zip(self.shares, self.clusters, strict=False):
            (rows,) = np.nonzero((positions[:, COUNT] == cluster.angles) & np.isfinite(log_priors))
            if len(rows):
                both = names[np.concatenate([rows, rows + len(positions)])]
                values = _coordinates(self.prior, both, cluster.angles, cluster.heading)
                either = np.logaddexp(*cluster.law.log_density(values).reshape(2, -1))
                total[rows] = np.logaddexp(total[rows], either + np.log(share / 2))
        return total


def log_prior_ratio(proposals: Sequence[ArcProposal], positions: np.ndarray) -> np.ndarray:
    """log(prior / proposal) for sets of arcs of one prior, in whichever order they are listed."""
    log_priors = [proposals[0].prior.placed(one)[1] for one in positions]
    table = [
        [proposal.log_density(*pair) for pair in zip(positions, log_priors, strict=True)]
        for proposal in proposals
    ]
    orders = [
        sum(row[arc] for row, arc in zip(table, order, strict=True))
        for order in permutations(range(len(proposals)))
    ]
    with np.errstate(invalid="ignore"):
        return sum(log_priors) - special.logsumexp(orders, axis=0, b=1 / len(orders))
