"""The Gaussian that a displacement would follow if the image were linear in it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from grenander.inference.cutset.ratios import LikelihoodRatios, banded_system
from grenander.inference.tear.pair import Latent, Pair
from grenander.models import banded, stencil
from grenander.models.cutset.survey import operator_stencil
from grenander.models.tear import TearParameters
from grenander.models.tear.model import displacement, pixel_log_densities


class State(NamedTuple):
    edges: np.ndarray
    parameters: TearParameters
    latent: Latent
    doubt: np.ndarray  # the variance of the noiseless image: a pixel within it is no gap

    @property
    def displacement(self) -> np.ndarray:
        return displacement(self.parameters, *self.latent[:2])


def _side_by_side(fields: np.ndarray) -> np.ndarray:
    """(…, axis, y, x) as (…, y, 2 x), which keeps the precision's band narrow."""
    return np.moveaxis(fields, -3, -1).reshape(*fields.shape[:-3], fields.shape[-2], -1)


class Laplace:
    """About a `state`. Pixels count by their chance of showing the template, unless `blank`."""

    def __init__(self, pair: Pair, state: State, blank: np.ndarray | None = None) -> None:
        self.pair, self.state, parameters = pair, state, state.parameters
        self.picture, self.slopes, self.columns = pair.linearised(parameters, state.latent)
        self.seen = np.isfinite(pair.image) & (True if blank is None else ~blank)
        image = np.nan_to_num(pair.image)
        shown, hidden = pixel_log_densities(
            parameters._replace(noise=np.sqrt(parameters.noise**2 + 2 * state.doubt)),
            self.picture,
            image,
        )
        self.residuals, self.shown = image - self.picture, special.expit(shown - hidden) * self.seen
        self.weights = self.shown / parameters.noise**2
        self.operator = operator_stencil(pair.layer(state.edges).cutset, parameters.a)

        parts = [stencil.add_square({}, self.operator, one**-2.0) for one in parameters.sigma]
        precision = {
            (down, 2 * right): _side_by_side(np.stack([one[down, right] for one in parts]))
            for down, right in parts[0]
        }
        pulls = self.weights * self.slopes
        precision[0, 0] += _side_by_side(pulls * self.slopes)
        precision[0, 1] = _side_by_side(np.stack([pulls[0] * self.slopes[1], 0 * pulls[0]]))
        self.factor = banded.LapackFactor(precision)

        # The few terms border the band.
        self._follow = self._solve(pulls * self.columns[:, None])
        left = self.columns - (self.slopes * self._follow).sum(axis=1)
        forcing = self.forcing(self._follow).reshape(len(left), -1)
        products = np.tensordot(left * self.weights, left, ((1, 2), (1, 2))) + forcing @ forcing.T
        self._root = np.linalg.inv(np.linalg.cholesky(products + np.eye(len(left))))

    def _solve(self, fields: np.ndarray) -> np.ndarray:
        solved = self.factor.solve(_side_by_side(fields))
        return np.moveaxis(solved.reshape(*solved.shape[:2], -1, 2), -1, 1)

    def forcing(self, fields: np.ndarray) -> np.ndarray:
        """L(c) f, in standard deviations."""
        return stencil.apply(self.operator, fields) / self.state.parameters.sigma

    def _response(
        self, data: np.ndarray, forcing: np.ndarray, terms: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Least squares for sets of whitened targets: the fields, and the terms."""
        data = data * np.sqrt(self.weights)
        pushes = stencil.apply(self.operator, forcing / self.state.parameters.sigma)
        pushes += self.slopes * data[:, None]
        terms = terms + np.tensordot(data, self.columns, ((1, 2), (1, 2)))
        terms -= np.tensordot(pushes, self._follow, ((1, 2, 3), (1, 2, 3)))
        terms = terms @ self._root.T @ self._root
        return self._solve(pushes) - np.tensordot(terms, self._follow, 1), terms

    @cached_property
    def step(self) -> Latent:
        """Gauss–Newton's, to the Gaussian's mean."""
        latent, data = self.state.latent, self.residuals * np.sqrt(self.weights)
        fields, terms = self._response(data[None], -self.forcing(latent.field)[None], -latent.terms)
        return Latent.of(fields[0], terms[0])

    def without_factor(self) -> Laplace:
        """With its step taken, and its memory given back."""
        self.moved()
        vars(self).pop("factor", None)
        return self

    def moved(self, fraction: float = 1.0) -> Latent:
        pairs = zip(self.state.latent, self.step, strict=True)
        return Latent(*(old + fraction * change for old, change in pairs))

    def errors(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
        """Draws less the mean: of the field, and of the terms. Also their white forcing."""
        white = rng.normal(size=(count, 3, *self.weights.shape))
        terms = rng.normal(size=(count, len(self._root)))
        return *self._response(white[:, 0], white[:, 1:], terms), white[:, 1:]

    def in_image(self, fields: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """What sets of changes do to the picture."""
        return (self.slopes * fields).sum(axis=-3) + np.tensordot(terms, self.columns, 1)

    def standardised(self) -> np.ndarray:
        """The residuals outside the gaps, in standard deviations; NaN elsewhere."""
        noise = self.state.parameters.noise**2  # of which the fit has taken up a part
        spreads = np.sqrt(np.maximum(noise - self.state.doubt, noise / 4))
        return np.where(self.shown > 0.5, self.residuals / spreads, np.nan)

    def log_volume(self) -> float:
        """Laplace's log evidence is this plus the log joint density at the mode."""
        size = self.slopes.size + len(self._root)
        return (size * np.log(2 * np.pi) - self.factor.log_det) / 2 + np.log(
            self._root.diagonal()
        ).sum()

    def likelihood_ratios(self) -> LikelihoodRatios:
        """Of other cuts, against its own."""
        lattice, sigma = self.pair.lattice, self.state.parameters.sigma
        fields = np.concatenate(
            [self.moved().field[None], np.tensordot(self._root, self._follow, 1)]
        )
        system = banded_system(lattice, self.operator, sigma, fields, self._solve)
        return LikelihoodRatios(lattice, self.state.edges, [system])
