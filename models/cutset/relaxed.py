"""Unknown arcs in a smooth model, for gradient samplers.

The hard likelihood is a staircase in the curve. Here each edge near the arcs is cut by a weight
between 0 and 1, and the determinant is that of the same weighted operator.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr
from numpy.typing import ArrayLike
from numpyro import handlers

from grenander.models.curves import as_polyline
from grenander.models.cutset.arcs import ArcPrior
from grenander.models.cutset.cuts import Cutset, make_cutset
from grenander.models.cutset.lattice import Lattice
from grenander.models.cutset.model import FieldPriors, cutset_model


def edges_near(lattice: Lattice, curves: Sequence[ArrayLike], reach: float = 2.0) -> Cutset:
    """The edges that the curves would cut if they moved by up to `reach` pixels."""
    offsets = np.linspace(-reach, reach, int(4 * reach) + 2)
    shifts = [(x, y) for x in offsets for y in offsets if np.hypot(x, y) <= reach + 0.5]
    return make_cutset(lattice, [as_polyline(one) + shift for one in curves for shift in shifts])


def _soft_crossings(edges: Array, points: Array, softness: float) -> Array:
    """How often an arc crosses each edge, with a sign, when its position is blurred."""
    down = (edges[:, 1, 0] != edges[:, 0, 0])[:, None]
    x, y = points[None, :, 0] - edges[:, 0, 1:], points[None, :, 1] - edges[:, 0, :1]
    across, along = jnp.where(down, x, y), jnp.where(down, y, x)
    # The middle of the part of each segment that lies near the edge's line.
    near = 3 * softness * jnp.tanh(across / (3 * softness))
    rise = jnp.diff(across)
    lag = (near[:, 1:] + near[:, :-1] - across[:, 1:] - across[:, :-1]) / 2
    fraction = 0.5 + lag * rise / (rise**2 + softness**2)
    met = along[:, :-1] + fraction * jnp.diff(along)
    within = ndtr(met / softness) - ndtr((met - 1) / softness)
    return jnp.sum(jnp.diff(ndtr(across / softness)) * within, axis=1)


def relaxed_cutset(candidates: Cutset, arcs: Sequence[Array], softness: float) -> Cutset:
    """The candidates, cut as far as the arcs cross them. Hard as `softness` goes to zero."""
    crossings = sum(_soft_crossings(jnp.asarray(candidates.edges), one, softness) for one in arcs)
    return replace(candidates, strengths=jnp.sin(np.pi / 2 * crossings))


def relaxed_model(
    arcs: Sequence[ArcPrior],
    candidates: Cutset,
    priors: FieldPriors,
    field: Any = None,
    softness: float = 0.15,
    determinant: str = "exact",
) -> Array:
    """`cutset_model` under unknown arcs, which can cut only the `candidates` (see `edges_near`).

    The sites of `ArcPrior.model` stand as `arc0_pose` and so on. `softness` is in pixels.
    """
    points = []
    for index, arc in enumerate(arcs):
        with handlers.scope(prefix=f"arc{index}", divider="_"):
            points.append(arc.model())
    return cutset_model(relaxed_cutset(candidates, points, softness), priors, field, determinant)
