"""A cutset field as it is really measured: with gaps, uneven errors, a trend and a smeared jump.

    y = B f + plane + noise   at the sites that have data,   L(c) f = e.

The noise at a site has the variance `noise`² × its share + its known variance + (`smear` × its
steepness)². So a cell whose readings straddle a jump counts for little. That noise does not follow
the curves: they would bend to pass by outliers.

The field and the plane are integrated out by a banded factorisation of f's posterior precision.
The one density runs in JAX for NumPyro, and in NumPy for speed.
"""

from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from grenander.models import banded, stencil
from grenander.models.cutset.cuts import Cutset
from grenander.models.cutset.lattice import Lattice
from grenander.models.cutset.model import sample_parameters
from grenander.models.stencil import Stencil, shifted

_FLOOR = (
    3e-3  # noise, as a share of unusual roughness, that keeps exact data within double precision
)


class Survey(NamedTuple):
    """How each site was measured. All are (y, x) but `trend`, which is (term, y, x)."""

    share: Any  # one over the number of readings; zero where there are none
    variance: Any  # known beforehand; what makes an outlier harmless
    trend: Any  # each term's value, times the prior spread of its coefficient
    steepness: Any = 0.0  # how much more than usual the site's readings differ among themselves
    roughness: Any = 1.0  # the forcing's standard deviation at a site, as a multiple of `sigma`


class SurveyParameters(NamedTuple):
    """Values, or priors. `sigma`, `a` and `noise` are those of `FieldParameters`."""

    sigma: Any
    a: Any
    noise: Any
    smear: Any = 0.0  # more noise, as a multiple of each site's steepness
    blur: Any = None  # as a Gaussian's width, but B reaches only the nearest sites
    leak: Any = None  # a cut edge keeps leak / (1 + leak) of its pull


def _cuts(cutset: Cutset) -> Stencil:
    """One where the edge from a site along a step is cut."""
    steps = cutset.edges[:, 1] - cutset.edges[:, 0]
    index, shape = (steps[:, 0], *cutset.edges[:, 0].T), (2, *cutset.lattice.shape)
    cuts: Any
    if isinstance(steps, np.ndarray):
        np.add.at(cuts := np.zeros(shape), index, steps.sum(axis=1))
    else:
        cuts = jnp.zeros(shape).at[index].add(steps.sum(axis=1))
    right, down = cuts
    return {
        (0, 1): right,
        (1, 0): down,
        (0, -1): shifted(right, (0, -1)),
        (-1, 0): shifted(down, (-1, 0)),
    }


def operator_stencil(cutset: Cutset, a: Any, leak: Any = None) -> Stencil:
    """L(c)."""
    cuts, ones = _cuts(cutset), np.ones(cutset.lattice.shape)
    if leak is not None:
        cuts = {step: cut / (1 + leak) for step, cut in cuts.items()}
    pulls = {step: (cut - shifted(ones, step)) / 4 for step, cut in cuts.items()}
    degree = (
        -sum(pulls.values()) if cutset.lattice.boundary == "free" else 1 - sum(cuts.values()) / 4
    )
    return pulls | {(0, 0): a + degree}


def _blur_stencil(lattice: Lattice, blur: Any) -> Stencil:
    if blur is None:
        return {(0, 0): np.ones(lattice.shape)}
    xp = stencil.namespace(blur)
    weight = xp.exp(-0.5 / xp.maximum(blur**2, 1e-3))

    def along(size: int) -> dict[int, Any]:
        first, last = 1.0 * (np.arange(size) == 0), 1.0 * (np.arange(size) == size - 1)
        mirrored = (first + last) * (lattice.boundary == "free")
        return {-1: weight * (1 - first), 0: 1 + weight * mirrored, 1: weight * (1 - last)}

    rows, columns = map(along, lattice.shape)
    return {
        (y, x): xp.outer(rows[y], columns[x]) / (1 + 2 * weight) ** 2 for y in rows for x in columns
    }


def operator_log_det(cutset: Cutset, a: Any, leak: Any = None) -> Any:
    """log det L(c), for however many edges."""
    return banded.factor(operator_stencil(cutset, a, leak)).log_det


class Conditional:
    """The Gaussian law of f and of the trend's terms, given a field that is finite even unseen."""

    def __init__(
        self, cutset: Cutset, survey: Survey, parameters: SurveyParameters, field: Any
    ) -> None:
        self.xp = xp = stencil.namespace(cutset, survey, parameters, field)
        self.trend, self.field = survey.trend, field
        self._cutset, self._parameters = cutset, parameters
        self.sigma = parameters.sigma * survey.roughness * np.ones(cutset.lattice.shape)
        self.operator = operator_stencil(cutset, parameters.a, parameters.leak)
        self.blur = _blur_stencil(cutset.lattice, parameters.blur)
        variance = parameters.noise**2 * survey.share + survey.variance
        variance += (parameters.smear * survey.steepness) ** 2
        variance += (_FLOOR * (self.sigma - parameters.sigma).clip(0)) ** 2
        self.variance = xp.where(survey.share > 0, variance, 1)
        self.noise = (survey.share > 0) / self.variance  # its precision
        precision = stencil.add_square({}, self.operator, 1 / self.sigma**2)
        self.factor = banded.factor(stencil.add_square(precision, self.blur, self.noise))

    @cached_property
    def _fits(self) -> tuple[Any, Any]:
        """The f that fits each term and the field, and their inner products under the precision.

        Those are sums of squares, which lose no digits where the noise is slight.
        """
        xp, data = self.xp, self.xp.concatenate([self.trend, self.field[None]])
        fields = self.factor.solve(stencil.apply(self.blur, self.noise[None] * data))
        misfit = (data - stencil.apply(self.blur, fields)).reshape(len(data), -1)
        forcing = (stencil.apply(self.operator, fields) / self.sigma[None]).reshape(len(data), -1)
        products = (misfit * self.noise.reshape(1, -1)) @ misfit.T + forcing @ forcing.T
        return fields, products + xp.diag(1.0 * (np.arange(len(data)) < len(self.trend)))

    @cached_property
    def _trend_root(self) -> Any:
        """Its transpose times itself is the covariance of the terms."""
        return self.xp.linalg.inv(self.xp.linalg.cholesky(self._fits[1][:-1, :-1]))

    @property
    def _terms(self) -> Any:
        """The mean of the trend's terms."""
        return self._trend_root.T @ self._trend_root @ self._fits[1][:-1, -1]

    @cached_property
    def plane_modes(self) -> tuple[Any, Any]:
        """Independent (mode, y, x) changes of f and the plane, of one standard deviation each."""
        root, xp = self._trend_root, self.xp
        return -xp.tensordot(root, self._fits[0][:-1], 1), xp.tensordot(root, self.trend, 1)

    @cached_property
    def mean(self) -> tuple[Any, Any]:
        """Of f, and of the plane."""
        sizes = self._trend_root @ self._fits[1][:-1, -1]
        field, plane = (self.xp.tensordot(sizes, one, 1) for one in self.plane_modes)
        return self._fits[0][-1] + field, plane

    def clean(self, fields: Any, planes: Any) -> Any:
        """(set, y, x) data without their noise."""
        return stencil.apply(self.blur, fields) + planes

    @cached_property
    def operator_factor(self) -> banded.Factor:
        return banded.factor(self.operator)

    @cached_property
    def operator_log_det(self) -> Any:
        """In NumPy alone. The lemma is the cheaper, up to as many edges as the band is wide."""
        lattice, leak = self._cutset.lattice, self._parameters.leak
        edges = np.asarray(self._cutset.edges)
        edges = edges[(edges[:, 0] != edges[:, 1]).any(axis=1)]  # without the padding
        if len(edges) > min(lattice.shape):
            return self.operator_factor.log_det
        return lattice.log_det_without(edges, self._parameters.a, 1 / (1 + (leak or 0)))

    @cached_property
    def fitted(self) -> Any:
        """The mean of the data without their noise."""
        return self.clean(self.mean[0][None], self.mean[1][None])[0]

    @cached_property
    def weighted(self) -> Any:
        """The data's precision matrix times the data."""
        return self.noise * (self.field - self.fitted)

    @cached_property
    def forcing(self) -> Any:
        """The mean of e, in its own standard deviations."""
        return stencil.apply(self.operator, self.mean[0]) / self.sigma

    @cached_property
    def _covariance(self) -> Stencil:
        """Of f between nearby sites, given the plane."""
        assert isinstance(self.factor, banded.LapackFactor)
        return self.factor.inverse()

    @cached_property
    def fitted_variance(self) -> Any:
        of_plane = (self.clean(*self.plane_modes) ** 2).sum(axis=0)
        return stencil.variance_after(self.blur, self._covariance) + of_plane

    @cached_property
    def leverage(self) -> Any:
        """The share of each site's forcing that the data determine."""
        of_plane = (stencil.apply(self.operator, self.plane_modes[0]) ** 2).sum(axis=0)
        variance = stencil.variance_after(self.operator, self._covariance) + of_plane
        return (1 - variance / self.sigma**2).clip(0, 1)

    def whitened_change(self, other: Conditional) -> Any:
        """The change in `weighted` under `other` parameters, times a root of the data's covariance.

        It comes from the change in the forcing, which keeps its digits where the noise is slight.
        """
        pushes = stencil.apply(other.operator, other.forcing / other.sigma)
        pushes += stencil.apply(self.blur, other.weighted) - stencil.apply(
            other.blur, other.weighted
        )
        parts = [
            self.sigma * self.operator_factor.solve(pushes[None])[0] - self.forcing,
            self.xp.sqrt(self.variance) * (other.weighted - self.weighted),
            other._terms - self._terms,
        ]
        return self.xp.concatenate([part.ravel() for part in parts])

    def errors(self, forcing: Any, noise: Any, sizes: Any) -> Any:
        """Draws of `clean` less its mean, from white noise: two (draw, y, x), a (draw, term)."""
        pushes = stencil.apply(self.operator, forcing / self.sigma[None])
        pushes += stencil.apply(self.blur, self.xp.sqrt(self.noise)[None] * noise)
        fields, planes = (self.xp.tensordot(sizes, one, 1) for one in self.plane_modes)
        return self.clean(self.factor.solve(pushes) + fields, planes)

    def log_density_less_det(self) -> Any:
        """log p(y | c, parameters) − log det L(c)."""
        xp, products = self.xp, self._fits[1]
        pull = xp.linalg.solve(products[:-1, :-1], products[:-1, -1])
        form = products[-1, -1] - products[:-1, -1] @ pull
        log_precisions = xp.log(xp.where(self.noise > 0, self.noise / (2 * np.pi), 1)).sum()
        log_dets = self.factor.log_det + xp.linalg.slogdet(products[:-1, :-1])[1]
        return (log_precisions - log_dets - form) / 2 - xp.log(self.sigma).sum()


class SurveyedField(dist.Distribution):
    """As in `CutsetField`, `log_prob` leaves out log det L(c). Unseen sites are drawn as zero."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = dist.constraints.independent(dist.constraints.real, 2)
    pytree_data_fields = ("cutset", "survey", "parameters")

    def __init__(self, cutset: Cutset, survey: Survey, parameters: SurveyParameters) -> None:
        self.cutset, self.survey, self.parameters = cutset, survey, parameters
        super().__init__(event_shape=cutset.lattice.shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        (field_key, term_key), count = jax.random.split(key), int(np.prod(sample_shape))
        forcing, noise = jax.random.normal(field_key, (2, count, *self.event_shape))
        sizes, zero = jax.random.normal(term_key, (count, len(self.survey.trend))), 0 * noise[0]
        blind = Conditional(self.cutset, self.survey._replace(share=zero), self.parameters, zero)
        precision = Conditional(self.cutset, self.survey, self.parameters, zero).noise[None]
        data = blind.errors(forcing, noise, sizes) + noise / jnp.sqrt(precision)
        return jnp.where(precision > 0, data, 0).reshape(sample_shape + self.event_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        def one(field: Array) -> Array:
            return Conditional(
                self.cutset, self.survey, self.parameters, field
            ).log_density_less_det()

        return jnp.vectorize(one, signature="(y,x)->()")(value)


def survey_model(
    cutset: Cutset, priors: SurveyParameters, survey: Survey, field: Array | None = None
) -> Array:
    """Sites: the parameters that have a prior, the factor `log_det`, and `field`."""
    parameters = SurveyParameters(*sample_parameters(priors))
    numpyro.factor("log_det", operator_log_det(cutset, parameters.a, parameters.leak))
    return numpyro.sample("field", SurveyedField(cutset, survey, parameters), obs=field)
