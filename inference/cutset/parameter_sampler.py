"""A component's few parameters given its cutset, by importance sampling from a fitted proposal.

Each value of the density takes a factorisation. So a pilot sample's log likelihoods are regressed
on the parameters, and a Student proposal is thinned by what that regression predicts.
"""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement

import numpy as np
from scipy import special

from grenander.inference import modes
from grenander.inference.cutset.component import Component
from grenander.inference.cutset.parameters import IMPOSSIBLE
from grenander.inference.importance import fit_mixture, gaussian_proposal
from grenander.inference.parallel import map_in_threads

_PILOT_MILLISECONDS = 300
_PILOT_DRAWS = (56, 250)  # the least and the most
_OFF_MODE = 2.0  # nats by which the mode is bettered, if the pilots are to start again
_CLIMBS = 12  # Newton steps
_JOBS = 8
_POOL = 20_000  # draws of the Student proposal that are thinned
_REFITS, _REFIT_DRAWS = 4, 1500  # of the Student proposal to the regression
_BULK = 6.0  # nats below the best of a pilot, from where a draw counts less in the regression
_FARTHEST = 1e3  # nats below it, from where a draw does not count
_LEAST_ERROR = 0.05  # nats, of the regression
_UNSEEN = 1.5  # nats by which the regression may exceed the best of the pilots
_THINNEST = 5.0  # nats: some of the Student tails stay, in case the regression is wrong there


class _Regression:
    """Quadratic in the `Parameters.natural` coordinates, and linear in their logarithms."""

    def __init__(self, component: Component, positions: np.ndarray, log_joints: np.ndarray) -> None:
        self._parameters, self._best = component.parameters, log_joints.max()
        near = log_joints > self._best - _FARTHEST
        log_priors = self._parameters.log_priors(positions).sum(axis=-1)[near]
        positions, shortfalls = positions[near], self._best - log_joints[near]
        weights, coordinates = 1 / (1 + (shortfalls / _BULK) ** 3), self._coordinates(positions)
        self._centre = np.average(coordinates, 2, weights, keepdims=True)
        variances = np.average((coordinates - self._centre) ** 2, 2, weights**2, keepdims=True)
        self._sd = np.sqrt(variances) + 1e-300
        log_likelihoods = -shortfalls - log_priors
        terms = weights[:, None] * self._terms(positions)
        norms = np.linalg.norm(terms, axis=0) + 1e-300
        inverse = np.linalg.pinv(terms / norms, rtol=1e-7) / norms[:, None]
        self._sizes = inverse @ (weights * log_likelihoods)
        misfit = np.linalg.norm(terms @ self._sizes - weights * log_likelihoods)
        residual_sd = misfit / np.sqrt(max(weights.sum() - len(inverse), 3))
        self._errors = np.linalg.qr(inverse.T, mode="r").T * max(residual_sd, _LEAST_ERROR)

    def _coordinates(self, positions: np.ndarray) -> np.ndarray:
        logarithms = np.log(self._parameters.free_values(positions) + 1e-300)
        return np.stack([self._parameters.natural(positions).T, logarithms.T])

    def _terms(self, positions: np.ndarray) -> np.ndarray:
        natural, logarithms = (self._coordinates(positions) - self._centre) / self._sd
        products = [first * second for first, second in combinations_with_replacement(natural, 2)]
        return np.vstack([np.ones(len(positions)), natural, logarithms, *products]).T

    def log_joints(self, positions: np.ndarray) -> np.ndarray:
        """Lowered where they are uncertain, so that no draw goes where no pilot has been."""
        with np.errstate(all="ignore"):
            terms = self._terms(positions)
            errors = np.linalg.norm(terms @ self._errors, axis=1)
            found = terms @ self._sizes - 2 * errors**2
            found += self._parameters.log_priors(positions).sum(axis=-1)
        return self._best + np.where(found < _UNSEEN, found, IMPOSSIBLE)


def _truncated(log_weights: np.ndarray) -> np.ndarray:
    """Far from its pilots, the regression may be wrong either way."""
    highest = np.quantile(log_weights, 0.998)
    log_mean = special.logsumexp(log_weights.clip(None, highest)) - np.log(len(log_weights))
    return log_weights.clip(log_mean - _THINNEST, highest)


class ParameterSampler:
    """The proposal is fitted under the component's own edges, and serves cutsets like them."""

    def __init__(
        self,
        rng: np.random.Generator,
        component: Component,
        on_job: Callable[[], None] | None = None,
    ) -> None:
        self.rng, self.component, self.on_job = rng, component, on_job
        self._centre_on(component.mode, component.curvature)
        self._add_pilot()

    def _centre_on(self, mode: np.ndarray, curvature: np.ndarray) -> None:
        self._student = self._laplace = gaussian_proposal(mode, curvature / 2)
        self._mode, self._pilots = mode, list[tuple[np.ndarray, np.ndarray]]()

    def improve(self) -> None:
        """By another pilot sample. Under a wrong curve, the fit may have stopped short."""
        positions, log_joints = map(np.concatenate, zip(*self._pilots, strict=True))
        if log_joints.argmax() or len(self._pilots) > 1:  # or else the first pilot was only small
            start = positions[log_joints.argmax()]
            mode, curvature, value = modes.climb(self.component.log_joint, start, _CLIMBS)
            if value > log_joints[0] + _OFF_MODE:
                self._centre_on(mode, curvature)
        self._add_pilot()

    def _add_pilot(self) -> None:
        count = int(np.clip(_PILOT_MILLISECONDS / self.component.cost, *_PILOT_DRAWS))
        drawn = [law.draw(self.rng, count // 2) for law in (self._laplace, self._student)]
        positions = np.vstack([self._mode, *drawn])
        cutsets = [self.component.edges] * len(positions)
        self._pilots.append((positions, self.log_joints(cutsets, positions)))
        positions, log_joints = map(np.concatenate, zip(*self._pilots, strict=True))
        self._regression = _Regression(self.component, positions, log_joints)
        self._student = self._laplace
        for _ in range(_REFITS if len(self.component.mode) else 0):
            pool = self._student.draw(self.rng, _REFIT_DRAWS)
            log_weights = self._regression.log_joints(pool) - self._student.log_density(pool)
            self._student = fit_mixture(self.rng, pool, _truncated(log_weights))

    def draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Independent positions, and the proposal's log density at each."""
        pool = self._student.draw(self.rng, max(_POOL, 10 * count))
        log_densities = self._student.log_density(pool)
        log_weights = _truncated(self._regression.log_joints(pool) - log_densities)
        chosen = self.rng.permutation(resampled(self.rng, log_weights[None], count)[0])
        log_shares = special.log_softmax(log_weights) + np.log(len(pool))
        return pool[chosen], (log_densities + log_shares)[chosen]

    def log_joints(self, cutsets: Sequence[np.ndarray], positions: np.ndarray) -> np.ndarray:
        capacity = max(len(self.component.edges), *map(len, cutsets))

        def log_joints_of(rows: np.ndarray) -> list[float]:
            found = [
                self.component.cut_by(cutsets[i], capacity).log_joint(positions[i]) for i in rows
            ]
            if self.on_job:
                self.on_job()
            return found

        jobs = np.array_split(np.arange(len(cutsets)), _JOBS)
        return np.concatenate(map_in_threads(log_joints_of, jobs))


def resampled(rng: np.random.Generator, log_weights: np.ndarray, draws: int) -> np.ndarray:
    """(chain, draw) flat indices into (chain, proposal) weights.

    Systematic resampling keeps the order, so that ArviZ sees repeats as correlation.
    """
    totals = special.softmax(log_weights, axis=1).cumsum(axis=1) * draws
    rows = [np.searchsorted(total[:-1], np.arange(draws) + rng.random()) for total in totals]
    return np.stack(rows) + log_weights.shape[1] * np.arange(len(rows))[:, None]
