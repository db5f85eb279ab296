"""The result of smoothing a field across its curves."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import spatial, stats

from grenander.models.errors import InputError
from grenander.workflow.cutset import verdict
from grenander.workflow.cutset.curves import curves_in
from grenander.workflow.cutset.frame import Frame
from grenander.workflow.cutset.sides import interpolated
from grenander.workflow.cutset.stored_model import model_of
from grenander.workflow.io import geography
from grenander.workflow.io.arrays import finite_numbers
from grenander.workflow.io.fields import is_grid
from grenander.workflow.io.netcdf import in_own_axes, write_netcdf
from grenander.workflow.io.rasters import write_geotiff
from grenander.workflow.result import Result, variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEAST_EFFECTIVE_DRAWS = 50  # of the parameters, whose uncertainty is a small part of the field's


class Smoothing(Result):
    """A field without its noise and gaps."""

    kind = "cutset smoothing"

    @property
    def curves(self) -> list[np.ndarray]:
        return curves_in(self.tree["curves"].to_dataset())

    @property
    def field(self) -> xr.Dataset:
        """`mean`, `sd` and `draws`, on the input's own axes; several go by `component`."""
        return in_own_axes(self.tree["field"].to_dataset(), variable(self.tree, "measured/field"))

    @property
    def model(self) -> Callable[[], None]:
        """The NumPyro model under the typical curves: `field_model`, with its `args`."""
        return model_of(self.tree, self.settings)

    def _at(self, places: np.ndarray) -> xr.Dataset:
        """`mean`, `sd`, and the `variance` that the model gives a reading about the field."""
        grid, noise = self.tree["field"].to_dataset(), self._mean_parameters
        frame = Frame.of(grid)
        sites, curves = frame.to_lattice(places), [frame.to_lattice(one) for one in self.curves]
        found = xr.Dataset(
            {
                name: (("component", "point"), interpolated(grid[name].values, sites, curves))
                for name in ("mean", "sd")
            },
            {"component": grid["component"]},
        )
        variance = 0 * found["sd"] + noise["noise"] ** 2
        if (steepness := self.tree["observed_data"].to_dataset().get("steepness")) is not None:
            seen = variable(self.tree, "observed_data/field").notnull().values
            cells = Frame.of(steepness).to_lattice(places)[:, ::-1]
            steep = [  # a gap has none of its own
                one[known][spatial.KDTree(np.argwhere(known)).query(cells, 4)[1]].max(axis=1)
                for one, known in zip(steepness.values, seen, strict=True)
            ]
            variance += (noise["smear"] * variance.copy(data=steep)) ** 2
        return found.assign(variance=variance)

    @cached_property
    def _scatter(self) -> xr.DataArray | float:
        """The further variance that points show within a cell, where the model sees one value.

        It is the least that puts 90% of the residuals within their 90% intervals.
        """
        measured = variable(self.tree, "measured/field")
        if is_grid(measured):
            return 0.0
        fitted = self._at(np.c_[measured["x"], measured["y"]])
        expected = (fitted["variance"] + measured["error"] ** 2 - fitted["sd"] ** 2).clip(0)
        excess = ((measured - fitted["mean"]) / stats.norm.isf(0.05)) ** 2 - expected
        return excess.quantile(0.9, "point").drop_vars("quantile").clip(0)

    def predict(self, points: ArrayLike) -> xr.Dataset:
        """At (n, 2) points x, y, from the sites on their own side of the curves.

        `sd` is that of the field; `reading_sd` that of a new reading, but for its own known error.
        """
        places = finite_numbers(points, "The points")
        if places.ndim != 2 or places.shape[1] != 2:
            raise InputError(f"Points are an (n, 2) array of x, y, not shape {places.shape}.")
        if (measured := variable(self.tree, "measured/field")).attrs.get("geographic"):
            longitudes = geography.near_longitude(
                places[:, 0], geography.middle_longitude(measured)
            )
            places = np.c_[longitudes, places[:, 1]]
        found = self._at(places)
        variance = found["sd"] ** 2 + found["variance"] + self._scatter
        return found.drop_vars("variance").assign(reading_sd=np.sqrt(variance))

    @property
    def _mean_parameters(self) -> xr.Dataset:
        """With those that were held fixed."""
        drawn = self.tree["parameters"].to_dataset().drop_vars("effective_draws")
        means = drawn.mean([dim for dim in drawn.dims if dim != "component"])
        priors = list(self.settings.get("priors", {}).values())
        for name in priors[0] if priors else ():
            if name not in means:
                means[name] = ("component", [own[name] for own in priors])
        return means

    @property
    def headline(self) -> str:
        count, sd = len(self.curves), variable(self.tree, "field/sd").median(["y", "x"])
        across = f"up to {count} curve{'s' * (count > 1)}" if count else "with no curve"
        sizes = ", ".join(f"{one.item():.3g} for {one['component'].item()}" for one in sd)
        found = f"The field was smoothed {across}. Its median standard deviation is {sizes}."
        return found + verdict.resolution_sentence(self.tree, self.settings)

    @property
    def problems(self) -> list[str]:
        parameters = self.tree["parameters"]
        faults = verdict.weight_faults(
            variable(self.tree, "parameters/effective_draws").min().item(),
            parameters.attrs.get("pareto_k", np.nan),
            LEAST_EFFECTIVE_DRAWS,
        )
        if not faults:
            return []
        return [
            f"The standard deviations are rough: {'; '.join(faults)}. Run again with another"
            " --seed, and see that they agree."
        ]

    @property
    def cautions(self) -> list[str]:
        return verdict.data_cautions(
            self.tree, variable(self.tree, "residuals/field"), self.settings
        )

    def details(self) -> dict[str, Any]:
        parameters = self._mean_parameters.to_dataframe().to_dict("index")
        return {"resolution": self.settings.get("resolution"), "parameters": parameters}

    def write_extras(self, paths: list[Path]) -> None:
        measured = variable(self.tree, "measured/field")
        if crs := geography.crs_of(measured):  # GDAL takes the last axis for x
            measured = measured.assign_attrs(transposed=0)
        write_netcdf(paths[0], in_own_axes(self.tree["field"].to_dataset(), measured))
        for path, name in zip(paths[1:], ("mean", "sd"), strict=True):
            write_geotiff(path, variable(self.tree, f"field/{name}"), crs)

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        from grenander.workflow.cutset.plots import plot_smoothed

        return plot_smoothed(self, axes)

    def report(self) -> str:
        from grenander.workflow.cutset.report import render_smoothing

        return render_smoothing(self)
