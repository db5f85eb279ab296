"""The two inner loops, as a share of the speed of a large matrix product. Run it on one core."""

import sys
import timeit
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

from grenander.inference import hmc
from grenander.models.curves import cut_numbers
from grenander.models.cutset import Cutset, FieldParameters, Lattice, density, operator, simulate
from grenander.models.cutset.cuts import cutset_of
from grenander.models.template import Component, default_prior, default_splines
from grenander.models.template.model import potential, whiten
from grenander.workflow import read_images

IMAGES, STEPS = 20, 8


def seconds(function: object) -> float:
    return min(timeit.repeat(lambda: jax.block_until_ready(function()), number=5, repeat=8)) / 5


def show(name: str, operations: float, each: float, precision: str) -> None:
    matrix = np.ones((1500, 1500), precision)
    peak = 2 * 1500**3 / seconds(lambda: matrix @ matrix)
    print(
        f"{name}: {1e6 * each:.1f} µs, {operations:,.0f} operations,"
        f" {operations / each / peak:.0%} of {peak / 1e9:.0f} GFLOP/s"
    )


def image_gradient(images: np.ndarray) -> None:
    """Inside HMC, with its mass matrix. Operations: its matrix products, and 40 a pixel."""
    images = np.float32(images / np.sqrt(np.mean(images**2)))[..., None]
    splines, rng = default_splines(images), np.random.default_rng(0)
    covariance, size = (
        default_prior(splines, images).deformation_covariance,
        splines.deformation_size,
    )
    component = whiten(
        splines, Component(rng.normal(size=(*splines.control_shape, 1)), covariance, 0.1)
    )

    @jax.jit
    @partial(jax.vmap, in_axes=(0, 0, 0, None))
    def move(key: jax.Array, image: jax.Array, scale: jax.Array, component: tuple) -> tuple:
        return hmc.step(
            key, partial(potential, splines, component, image), jnp.zeros(size), 0.1, scale, STEPS
        )

    keys, scales = (
        jax.random.split(jax.random.key(0), IMAGES),
        jnp.tile(jnp.eye(size) / 100, (IMAGES, 1, 1)),
    )
    (side, _), (_, modes, _) = splines.grid_shape, splines.mode_shape
    operations = 2 * (4 * size**2 + 4 * side * modes * (side + modes) + 20 * side**2)
    each = seconds(lambda: move(keys, images, scales, component)) / IMAGES / (STEPS + 1)
    show("An image's gradient", operations, each, "float32")


def new_curve() -> None:
    """Operations: the LU factors of a matrix of side k and of one of side 2k."""
    curve = [[(63.5, 127.5), (191.5, 127.5)]]
    lattice, edges = Lattice((256, 256), "zero"), cut_numbers((256, 256), curve)
    field = simulate(lattice.shape, curve, noise=1.0, seed=0)
    uncut = density.uncut_field(lattice, FieldParameters(1.0, 1e-3, 1.0), field)
    green = operator.green_table(lattice, 1e-3)

    @jax.jit
    def log_ratio(cutset: Cutset) -> jax.Array:
        return operator.cut_log_det(cutset, green) + density.cut_log_density(cutset, uncut)

    show(
        f"A new curve of {len(edges)} edges",
        6 * len(edges) ** 3,
        seconds(lambda: log_ratio(cutset_of(lattice, edges))),
        "float64",
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        image_gradient(read_images(f"{sys.argv[1]}/usps/train.npz")[:IMAGES])
        with jax.enable_x64(True):
            new_curve()
