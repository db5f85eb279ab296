"""A continuous template that was learned from torn images."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import xarray as xr
from tqdm import tqdm

from grenander.inference import convergence, saem
from grenander.inference.tear.population import learn_template
from grenander.models.curves import cut_numbers
from grenander.models.robust import level_of
from grenander.workflow.cutset.curves import curves_group, curves_in
from grenander.workflow.io.output import write_array
from grenander.workflow.result import Result, variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_LEAST_ITERATIONS = 16


class TornTemplate(Result):
    """One template, and the displacement that tears it into each image."""

    kind = "torn template"

    @property
    def template(self) -> np.ndarray:
        """In the images' mean shape and grey levels."""
        return variable(self.tree, "parameters/template").values

    @property
    def displacements(self) -> np.ndarray:
        """(image, rows or columns, y, x), the most probable ones."""
        return variable(self.tree, "parameters/displacement").values

    @property
    def curves(self) -> list[np.ndarray]:
        """The tear, as it was given."""
        return curves_in(self.tree["curves"].to_dataset())

    @property
    def headline(self) -> str:
        count, _, height, width = self.displacements.shape
        how = "torn along a known curve" if self.curves else "under smooth deformations"
        return f"A template of {height}×{width} pixels fitted to {count} images {how}."

    @property
    def problems(self) -> list[str]:
        misfit = variable(self.tree, "saem/misfit").values
        if (
            len(misfit) >= _LEAST_ITERATIONS
            and convergence.drift(misfit[len(misfit) // 3 :]) <= convergence.TOLERANCES["misfit"]
        ):
            return []
        return ["The misfit has not been seen to settle. Run again with more --iterations."]

    def details(self) -> dict[str, Any]:
        return {"misfit": variable(self.tree, "saem/misfit")[-1].item()}

    def write_extras(self, paths: list[Path]) -> None:
        write_array(paths[0], self.template)

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        from grenander.workflow.tear.plots import plot_torn_template

        return plot_torn_template(self, axes)

    def report(self) -> str:
        from grenander.workflow.tear.report import render_template

        return render_template(self)


def learned(
    images: np.ndarray, curves: list[np.ndarray], settings: dict[str, Any], *, progress: bool
) -> TornTemplate:
    """See `fit_torn_template`."""
    (mean, spread), iterations = level_of(images), settings["iterations"]
    schedule, trace = saem.Schedule(iterations, 2 * iterations // 3), []
    rng, edges = np.random.default_rng(settings["seed"]), cut_numbers(images.shape[1:], curves)
    with jax.enable_x64(True):
        run = learn_template(rng, (images - mean) / spread, edges, schedule)
        for last in tqdm(run, "Fitting", iterations, disable=not progress):
            trace.append((last.misfit * spread, last.shape_spread))
    parameters = {
        "template": (("y", "x"), last.template * spread + mean),
        "displacement": (("image", "direction", "y", "x"), last.displacements, {"units": "pixels"}),
    }
    watched = zip(("misfit", "shape_spread"), np.transpose(trace), strict=True)
    groups = {
        "parameters": xr.Dataset(parameters, {"direction": ["rows", "columns"]}),
        "curves": curves_group(curves),
        "residuals": xr.Dataset({"field": (("image", "y", "x"), last.residuals)}),
        "saem": xr.Dataset(
            {name: ("iteration", one) for name, one in watched}, attrs={"burn_in": schedule.burn_in}
        ),
        "observed_data": xr.Dataset({"images": (("image", "y", "x"), images)}),
    }
    return TornTemplate.from_groups(groups, settings)
