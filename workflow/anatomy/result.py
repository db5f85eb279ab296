"""A fitted anatomical atlas."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from grenander.inference.diagnostics import ChainDiagnostics, Limits, diagnose, failures
from grenander.inference.template import convergence
from grenander.models.anatomy import Anatomy, Flow, Structured, make_flow
from grenander.models.errors import require_count, require_seed
from grenander.models.grid import interpolate
from grenander.workflow.anatomy.space import Space
from grenander.workflow.io.scans import write_scan
from grenander.workflow.result import Result, variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# The chains are short: they show whether the sampler works, not a posterior's tails.
LIMITS = Limits(rhat=1.2, ess=15, divergent_share=0.05)
_ODD = 5.0  # robust standard deviations of the misfits


def parameter_group(space: Space, flow: Flow, anatomy: Anatomy, level: np.ndarray) -> xr.Dataset:
    template, (coarse, block, diagonal), noise_variance = jax.device_get(anatomy)
    axes = [f"axis{index}" for index in range(len(space.shape))]
    plane = {} if space.plane is None else {"plane": (("world", "column"), space.plane)}
    return xr.Dataset(
        plane
        | {
            "features": (("feature", *axes), template),
            "noise_variance": ("feature", noise_variance),
            "coarse_terms": ("coarse", coarse),
            "coarse_covariance": (("coarse", "other_coarse"), block),
            "variance": ("term", diagonal),
            "affine": (("row", "column"), space.affine),
            "shape": ("axis", list(space.shape)),
            "nodes": ("axis", list(flow.mode_shape[1:])),
            "coarse_modes": ("axis", list(flow.coarse)),
            "level": ("mean_and_spread", level),
        },
        attrs={"form": space.form, "unit": space.unit},
    )


@jax.jit
def _render(flow: Flow, template: jax.Array, deformation: jax.Array) -> jax.Array:
    return interpolate(template, flow.sources(deformation))


class AnatomicalAtlas(Result):
    """One template, and the law of the invertible deformations that turn it into scans."""

    kind = "anatomical atlas"

    def _values(self, name: str) -> np.ndarray:
        return variable(self.tree, f"parameters/{name}").values

    @cached_property
    def space(self) -> Space:
        group, shape = self.tree["parameters"], tuple(self._values("shape").tolist())
        space = Space(
            shape, self._values("affine"), group.attrs["form"], group.attrs.get("unit", "")
        )
        return space._replace(plane=self._values("plane")) if "plane" in group else space

    @cached_property
    def flow(self) -> Flow:
        shape, nodes, coarse = (
            tuple(self._values(name).tolist()) for name in ("shape", "nodes", "coarse_modes")
        )
        with jax.enable_x64(False):
            return make_flow([np.arange(side) for side in shape], shape, nodes, coarse)

    @property
    def anatomy(self) -> Anatomy:
        """The parameters on the model's own scale, as `scan_model` takes them."""
        covariance = map(self._values, ("coarse_terms", "coarse_covariance", "variance"))
        values = self._values("features"), Structured(*covariance), self._values("noise_variance")  # type: ignore[arg-type]
        return Anatomy(*jax.device_put(values))

    @property
    def level(self) -> np.ndarray:
        """The usual scan's mean and spread."""
        return self._values("level")

    def render(self, deformations: ArrayLike) -> np.ndarray:
        """The template under (image, term) deformations. Several channels come last."""
        features = self._values("features")
        plain = features[: len(features) // min(len(self.space.shape), 2)]
        with jax.enable_x64(False):
            images = np.stack(
                [_render(self.flow, plain, one) for one in np.asarray(deformations, "f")]
            )
        images = images[:, 0] if len(plain) == 1 else np.moveaxis(images, 1, -1)
        return images * self.level[1] + self.level[0]

    @cached_property
    def templates(self) -> np.ndarray:
        """(1, *shape), on the grid `space`, in the usual scan's grey levels."""
        return self.render(np.zeros((1, self.flow.size)))

    def sample(self, count: int, *, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """New images without noise, and as for an `Atlas` their components, which are all 0."""
        require_count("count", count, 1, 2**27 // self.templates.size)
        rng, coarse = np.random.default_rng(require_seed(seed)), self._values("coarse_terms")
        white = rng.normal(size=(count, self.flow.size))
        deformations = white * np.sqrt(self._values("variance"))
        deformations[:, coarse] = (
            white[:, coarse] @ np.linalg.cholesky(self._values("coarse_covariance").astype(float)).T
        )
        return self.render(deformations), np.zeros(count, int)

    def principal_modes(self, count: int = 3) -> xr.Dataset:
        """The coarse velocities that vary most, pose aside, each one standard deviation long.

        `deformation` is for `render`; `share` is the mode's part of their variance.
        """
        coarse, (axes, *nodes) = self._values("coarse_terms"), self.flow.mode_shape
        axis, *orders = np.unravel_index(coarse, (axes, *nodes))
        shaped = np.sum(orders, axis=0) > 1
        require_count("count", count, 1, int(shaped.sum()))
        sides = self.space.voxel[axis[shaped]]
        covariance = self._values("coarse_covariance")[np.ix_(shaped, shaped)] * np.outer(
            sides, sides
        )
        variances, vectors = (one[..., ::-1] for one in np.linalg.eigh(covariance))
        deformations = np.zeros((count, self.flow.size))
        deformations[:, coarse[shaped]] = (vectors * np.sqrt(variances.clip(0)))[
            :, :count
        ].T / sides
        shares = variances[:count] / variances.sum()
        return xr.Dataset(
            {"deformation": (("mode", "term"), deformations), "share": ("mode", shares)}
        )

    @property
    def misfits(self) -> pd.Series:
        """Each scan's root mean square residual, in standard deviations of the scan."""
        return variable(self.tree, "scans/misfit").to_series()

    @cached_property
    def diagnostics(self) -> ChainDiagnostics:
        draws = self.tree["posterior"].to_dataset().to_dataarray().transpose("chain", "draw", ...)
        return diagnose(draws.values, variable(self.tree, "sample_stats/diverging").values)

    @property
    def headline(self) -> str:
        return (
            f"A template of {'×'.join(map(str, self.space.shape))} voxels fitted to"
            f" {len(self.misfits)} scans, by invertible deformations of {self.flow.size:,} terms."
        )

    @property
    def problems(self) -> list[str]:
        trace = self.tree["saem"].to_dataset().sel(iteration=slice(0, None))
        faults = convergence.faults({str(name): trace[name].values for name in trace})
        found = [f"In SAEM, {fault}. Run again with more --iterations." for fault in faults]
        if trace["truncations"]:
            found.append("SAEM restarted from a numerical failure. Check the scans that fit worst.")
        return found

    @property
    def cautions(self) -> list[str]:
        found, misfits = [], self.misfits
        spread = max(1.4826 * (misfits - misfits.median()).abs().median(), 0.05 * misfits.median())
        if len(odd := misfits[misfits > misfits.median() + _ODD * spread]):
            names = ", ".join(odd.sort_values(ascending=False).index[:10])
            found.append(f"These fit far worse than the rest, and may not belong: {names}.")
        if others := self.tree["scans"].attrs["left_out"].splitlines():
            found.append(f"These files are no scans, and were left out: {', '.join(others[:10])}.")
        if faults := failures(self.diagnostics, LIMITS):
            found.append(
                f"On the first scan the chains mix slowly ({'; '.join(faults)}), so posterior"
                " spreads are rough. Register with more --draws."
            )
        return found

    def details(self) -> dict[str, Any]:
        return {
            "shape": self.space.shape,
            "affine": self.space.affine.tolist(),
            "unit": "mm" if self.space.form == "nifti" else self.space.unit or None,
            "misfits": self.misfits.to_dict(),
        }

    @property
    def extra_files(self) -> tuple[str, ...]:
        return ("template.nii.gz" if self.space.form == "nifti" else "template.npy",)

    def write_extras(self, paths: list[Path]) -> None:
        write_scan(paths[0], self.templates[0].astype(np.float32), self.space.as_scan())

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        from grenander.workflow.anatomy.plots import plot_anatomy

        return plot_anatomy(self, axes)

    def report(self) -> str:
        from grenander.workflow.anatomy.report import render_anatomy

        return render_anatomy(self)
