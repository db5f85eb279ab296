"""The result of smoothing a field across its curves."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import ndimage

from grenander.models.errors import InputError
from grenander.workflow.cutset import verdict
from grenander.workflow.cutset.cells import interpolated
from grenander.workflow.cutset.field import in_own_axes
from grenander.workflow.cutset.frame import Frame
from grenander.workflow.cutset.tree import curves_in
from grenander.workflow.files import finite_numbers
from grenander.workflow.result import Result, variable

_LEAST_EFFECTIVE_DRAWS = 2.0


class Smoothing(Result):
    kind = "cutset smoothing"
    extra_files = ("field.nc",)

    @property
    def curves(self) -> list[np.ndarray]:
        return curves_in(self.tree["curves"].to_dataset())

    @property
    def field(self) -> xr.Dataset:
        """`mean`, `sd` and `draws`, on the input's own axes; several go by `component`."""
        return in_own_axes(self.tree["field"].to_dataset(), variable(self.tree, "measured/field"))

    def predict(self, points: ArrayLike) -> xr.Dataset:
        """At (n, 2) points x, y, from the sites on their own side of the curves.

        `sd` is that of the field; `reading_sd` that of a new reading, but for its own known error.
        """
        places, grid = finite_numbers(points, "The points"), self.tree["field"].to_dataset()
        if places.ndim != 2 or places.shape[1] != 2:
            raise InputError(f"Points are an (n, 2) array of x, y, not shape {places.shape}.")
        frame, noise = Frame.of(grid), self.tree["parameters"].to_dataset().mean("setting")
        curves = [frame.to_lattice(one) for one in self.curves]
        mean, sd = (
            xr.DataArray(
                interpolated(grid[name].values, frame.to_lattice(places), curves),
                {"component": grid["component"]},
                ("component", "point"),
            )
            for name in ("mean", "sd")
        )
        variance = sd**2 + noise["noise"] ** 2
        if (steepness := self.tree["observed_data"].get("steepness")) is not None:
            near = ndimage.maximum_filter(steepness.values, (1, 3, 3))  # a gap has none of its own
            steep = interpolated(near, Frame.of(steepness).to_lattice(places), [])
            variance += (noise["smear"] * mean.copy(data=steep)) ** 2
        return xr.Dataset({"mean": mean, "sd": sd, "reading_sd": np.sqrt(variance)})

    @property
    def headline(self) -> str:
        count, sd = len(self.curves), variable(self.tree, "field/sd").median(["y", "x"])
        across = f"up to {count} curve{'s' * (count > 1)}" if count else "with no curve"
        sizes = ", ".join(f"{one.item():.3g} for {one['component'].item()}" for one in sd)
        return f"The field was smoothed {across}. Its median standard deviation is {sizes}."

    @property
    def problems(self) -> list[str]:
        return [
            f"The parameters of {one['component'].item()} are poorly settled, so its standard"
            " deviations are rough. Run again with another --seed, and see that they agree."
            for one in variable(self.tree, "parameters/effective_draws")
            if one < _LEAST_EFFECTIVE_DRAWS
        ]

    @property
    def cautions(self) -> list[str]:
        return verdict.data_cautions(
            self.tree, variable(self.tree, "residuals/field"), self.settings["block"]
        )

    def details(self) -> dict[str, Any]:
        means = self.tree["parameters"].to_dataset().drop_vars("effective_draws").mean("setting")
        return {"parameters": means.to_dataframe().to_dict("index")}

    def write_extras(self, paths: list[Path]) -> None:
        self.field.to_netcdf(paths[0], engine="h5netcdf")

    def report(self) -> str:
        from grenander.workflow.cutset.report import render_smoothing

        return render_smoothing(self)
