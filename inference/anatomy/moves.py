"""One scan's deformation: steps towards its mode, and HMC."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from grenander.inference import gauss_newton, hmc
from grenander.inference.gauss_newton import Point, Secants
from grenander.models.anatomy import Anatomy, Flow, Structured, curvature
from grenander.models.anatomy.model import potential
from grenander.models.anatomy.patches import Appearance

FIRST_STEP_SIZE = 0.12
_DESCENT_STEPS = 8
# Blurred structures that only look alike would lead to a poorer mode than the finest level finds.
_COARSE_TRUST = np.float32(0.03)


class View(NamedTuple):
    """What a scan's move needs of the parameters, at one resolution."""

    flow: Flow
    anatomy: Anatomy
    whitener: Structured
    scale: Structured  # a root of the inverse curvature, which is also the inverse mass matrix

    def potential(self, scan: Array, appearance: Appearance, deformation: Array) -> Array:
        return potential(self.flow, self.anatomy, scan, self.whitener, appearance, deformation)


def trust_in_search(flow: Flow) -> np.float32:
    """A factor for the likelihood's weight, while a mode is sought at this resolution."""
    return _COARSE_TRUST if flow.stride else np.float32(1)


@jax.jit
def view_of(flow: Flow, anatomy: Anatomy, precision: Array, deformation: Array) -> View:
    """For scans near this deformation, with the `precision` of an `Appraisal`."""
    whitener = anatomy.deformation_covariance.whitener()
    with jax.default_matmul_precision("highest"):
        stiffness = curvature.stiffness(flow, anatomy, precision, flow.sources(deformation))
        block, diagonal = curvature.gauss_newton(flow, stiffness)
        block += whitener.block.T @ whitener.block
    block += 1e-4 * jnp.diag(jnp.diag(block))  # or rounding could leave it indefinite
    root = Structured(whitener.coarse, block, diagonal + whitener.diagonal**2).whitener()
    return View(flow, anatomy, whitener, root._replace(block=root.block.T))


energy_at = jax.jit(View.potential)
_is_unfolded = jax.jit(Flow.is_unfolded)


def unfolded(view: View, deformation: np.ndarray) -> np.ndarray:
    """Itself if it does not fold; otherwise shrunk, its fine terms most."""
    deformation, factors = np.nan_to_num(deformation), np.full(view.flow.size, 0.85, np.float32)
    factors[np.asarray(view.whitener.coarse)] = 0.98
    while not _is_unfolded(view.flow, deformation):
        deformation = deformation * factors
    return deformation


@jax.jit
def descend(view: View, scan: Array, appearance: Appearance, start: Array) -> Array:
    """Towards the mode, in coordinates that the view's curvature has made round."""

    def energy(white: Array) -> Array:
        return view.potential(scan, appearance, start + view.scale @ white)

    def look(white: Array, _: Array, before: Point) -> Point:
        return gauss_newton.secant_point(white, *jax.value_and_grad(energy)(white), before)

    found = gauss_newton.descend(
        look, jnp.zeros_like(start), Secants.none(len(start)), jnp.ones(_DESCENT_STEPS)
    )
    return start + view.scale @ found.position


@jax.jit
def scattered(key: Array, number: int, view: View, mode: Array) -> Array:
    """About as far from the mode as a draw. From the mode itself HMC would accept nothing."""
    return mode + view.scale @ jax.random.normal(jax.random.fold_in(key, ~number), mode.shape)


@jax.jit
def transition(
    key: Array,
    number: int,
    view: View,
    scan: Array,
    appearance: Appearance,
    start: Array,
    step_size: Array,
    gain: Array,
    leapfrog_steps: int,
) -> tuple[Array, Array, hmc.HMCInfo]:
    """HMC among the deformations that do not fold. Also the step size, tuned with this `gain`.

    Each `number` has random numbers of its own, whoever runs it.
    """
    energy, key = partial(view.potential, scan, appearance), jax.random.fold_in(key, number)
    moved, info = hmc.step(key, energy, start, step_size, view.scale, leapfrog_steps)
    valid = view.flow.is_unfolded(moved)
    info = info._replace(acceptance_rate=info.acceptance_rate * valid)
    step_size = hmc.adapt_step_size(step_size, info.acceptance_rate, gain)
    return jnp.where(valid, moved, start), step_size.clip(1e-3, 1.0), info
