"""The model at given parameters: NumPy in, NumPy out, in double precision."""

from collections.abc import Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike
from numpyro.infer.util import log_density

from grenander.models.cutset.cuts import Cutset, make_cutset
from grenander.models.cutset.density import FieldParameters, draw_field
from grenander.models.cutset.lattice import Lattice
from grenander.models.cutset.model import FieldPriors, cutset_model
from grenander.models.cutset.operator import relax, solve
from grenander.models.cutset.perturbation import DETERMINANTS
from grenander.models.errors import InputError, require_choice, require_positive
from grenander.models.tracing import MODEL_LOCK

_log_dets = {name: jax.jit(function) for name, function in DETERMINANTS.items()}
_draw_field = jax.jit(draw_field, static_argnums=3)
_SOLVERS = {"exact": solve, "relaxation": relax}


@jax.jit
def fixed_log_density(cutset: Cutset, fixed: FieldPriors, field: jax.Array) -> jax.Array:
    """That of `cutset_model`, where all its priors are numbers."""
    with MODEL_LOCK:
        return log_density(cutset_model, (cutset, fixed, field), {}, {})[0]


def _checked(sigma: float, a: float, noise: float, blur: float) -> list[float]:
    require_positive("sigma", sigma)
    require_positive("a", a)
    require_positive("noise", noise, or_zero=True)
    require_positive("blur", blur, or_zero=True)
    return [float(sigma), float(a), float(noise), float(blur)]


def log_det(
    shape: tuple[int, int],
    curves: Sequence[ArrayLike],
    a: float = 1e-3,
    boundary: str = "zero",
    determinant: str = "exact",
) -> float:
    """log det L(c). `curves` is a list of (n, 2) arrays of x (column), y (row).

    `determinant` may also be one of the paper's: "spectrum", "first_order" or "curve_integral".
    """
    require_choice("determinant", determinant, DETERMINANTS)
    require_positive("a", a)
    with jax.enable_x64(True):
        return float(
            _log_dets[determinant](make_cutset(Lattice(shape, boundary), curves), float(a))
        )


def log_likelihood(
    field: ArrayLike,
    curves: Sequence[ArrayLike],
    a: float = 1e-3,
    sigma: float = 1.0,
    noise: float = 0.0,
    boundary: str = "zero",
    blur: float = 0.0,
) -> float:
    """The normalised log density of a measured field. See `FieldParameters` for the arguments."""
    values = np.asarray(field, dtype=float)
    if not np.isfinite(values).all():
        raise InputError("The field has missing or infinite values.")
    fixed = FieldPriors(*_checked(sigma, a, noise, blur))
    with jax.enable_x64(True):
        cutset = make_cutset(Lattice(values.shape, boundary), curves)
        return float(fixed_log_density(cutset, fixed, values))


def simulate(
    shape: tuple[int, int],
    curves: Sequence[ArrayLike],
    a: float = 1e-3,
    sigma: float = 1.0,
    noise: float = 0.0,
    boundary: str = "zero",
    blur: float = 0.0,
    *,
    seed: int,
    solver: str = "exact",
) -> np.ndarray:
    """A draw of the field whose density is `log_likelihood`.

    The paper's `solver`, "relaxation", gives the same field in about 30 / √a sweeps.
    """
    require_choice("solver", solver, _SOLVERS)
    parameters = FieldParameters(*_checked(sigma, a, noise, blur))
    with jax.enable_x64(True):
        cutset = make_cutset(Lattice(shape, boundary), curves)
        return np.array(_draw_field(jax.random.key(seed), cutset, parameters, _SOLVERS[solver]))
