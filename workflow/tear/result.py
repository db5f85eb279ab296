"""The result of registering an image across its tears."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from grenander.inference.diagnostics import ChainDiagnostics, failures
from grenander.inference.tear.search import LIMITS, MARGIN
from grenander.workflow.cutset import verdict
from grenander.workflow.cutset.arc_result import ArcResult
from grenander.workflow.io.output import write_array
from grenander.workflow.result import variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class TearFit(ArcResult):
    """A displacement, and the tears across which it jumps."""

    kind = "tear fit"

    @property
    def displacement(self) -> np.ndarray:
        """(rows or columns, y, x) in pixels: image(z) ≈ template(z − displacement(z))."""
        return variable(self.tree, "registration/displacement").values

    @property
    def displacement_sd(self) -> np.ndarray:
        """The root mean square error to expect of it, doubt about a pixel's bank included."""
        return variable(self.tree, "registration/sd").values

    @property
    def gaps(self) -> xr.DataArray:
        """The chance that each site shows something that the template lacks."""
        return variable(self.tree, "observed_data/gap")[0]

    @property
    def jumps(self) -> pd.DataFrame:
        """Along each tear, from 0 to 1: `opening` and `slip` in pixels, with their `_sd`."""
        if not self.curves:
            return pd.DataFrame(columns=["opening", "slip", "opening_sd", "slip_sd"])
        draws = variable(self.tree, "jumps/jump").to_dataset("component")
        spreads = draws.std("sample").rename(opening="opening_sd", slip="slip_sd")
        return draws.mean("sample").merge(spreads).to_dataframe()

    @property
    def log_bayes_factor(self) -> tuple[float, float]:
        """Against a smooth deformation, and its Monte Carlo error. If that wins, its rival's."""
        smooth, torn = self.evidence.iloc[0], self.evidence.iloc[1:]
        if torn.empty:
            return 0.0, 0.0
        row = torn.sort_values(["used", "log_evidence"]).iloc[-1]
        return float(row["log_evidence"] - smooth["log_evidence"]), float(row["standard_error"])

    @cached_property
    def diagnostics(self) -> ChainDiagnostics | None:
        """Of the tears' ends and lengths; None if no tear was sampled."""
        return verdict.chain_diagnostics(self.tree) if "posterior" in self.tree.children else None

    @property
    def headline(self) -> str:
        odds = f"log Bayes factor against a smooth deformation is {self.log_bayes_factor[0]:,.0f}."
        if not self.curves:
            return "No tear was found." + f" For the best one, the {odds}" * (
                len(self.evidence) > 1
            )
        opening, slip = self.jumps.loc[0].abs().median()[["opening", "slip"]]
        where = f"The tear is “{self.evidence['used'].idxmax()}”."
        where = (
            self._strongest("tear")
            if self.diagnostics
            else "The tear was given."
            if self.settings["arcs"] == "known"
            else where
        )
        return f"{where} It opens {opening:.2f} pixels and slips {slip:.2f} (medians). The {odds}"

    @property
    def problems(self) -> list[str]:
        found, registration = [], self.tree["registration"]
        noise, sigma = (
            variable(self.tree, f"registration/{name}").max()
            for name in ("relative_noise", "sigma")
        )
        # A displacement that is rough enough turns any picture into any other.
        wild = noise > 0.25 and sigma > 0.25 * self.settings["block"]
        if wild or noise > 0.8 or self.gaps.mean() > 0.5:
            found.append(
                "The template explains little of the image. Check that they show the same thing,"
                " at the same scale and turned by no more than a few degrees."
            )
        if not registration["settled"]:
            found.append(
                "The displacement had not settled. Try another --seed, or a larger --block."
            )
        if self.diagnostics and (faults := failures(self.diagnostics, LIMITS)):
            found.append(
                f"The draws of the tears are too few: {'; '.join(faults)}. Run again with more"
                " --draws."
            )
        return found

    @property
    def cautions(self) -> list[str]:
        found = []
        if (block := self.settings["block"]) > 1:
            found.append(
                f"The displacement was modelled in blocks of {block}×{block} pixels, and nothing"
                " finer is resolved. Crop the pictures to 150 pixels a side for full resolution."
            )
        if (share := self.gaps.mean().item()) > 0.15:
            found.append(
                f"{share:.0%} of the image shows nothing of the template, and its displacement is"
                " only filled in. If the picture of gaps has a patch that should match, crop"
                " closer to it."
            )
        if variable(self.tree, "registration/sigma").max() > 0.12 * block:
            found.append(
                "The displacement is very rough. It may be following highlights, or a tear that was"
                " missed, and its standard deviations are then too small. Look at its picture, and"
                " give any tear that you see with --curve."
            )
        if abs(self.log_bayes_factor[0]) < MARGIN and (self.curves or self.log_bayes_factor[0] > 0):
            found.append(
                f"The evidence for a tear is within the {MARGIN:.0f} nats by which it can err. If"
                " you expect one, look at it with --arcs 1 or --curve, or use a picture with more"
                " texture."
            )
        return found

    def details(self) -> dict[str, Any]:
        table, arcs = self.evidence, self._arc_details()
        for index, arc in enumerate(arcs):
            arc |= self.jumps.loc[index].reset_index().to_dict("list")
        table = table.assign(probability=special.softmax(table["log_evidence"])).sort_values(
            "log_evidence", ascending=False
        )
        value, error = self.log_bayes_factor
        return {
            "log_bayes_factor": value,
            "log_bayes_factor_se": error,
            "arcs": arcs,
            "hypotheses": table.rename(columns={"standard_error": "log_evidence_se"})
            .reset_index()
            .to_dict("records"),
        }

    def write_extras(self, paths: list[Path]) -> None:
        super().write_extras(paths)
        write_array(paths[2], self.displacement)
        write_array(paths[3], self.displacement_sd)

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        from grenander.workflow.cutset.plots import plot_field

        return plot_field(self, axes)

    def report(self) -> str:
        from grenander.workflow.tear.report import render_tear

        return render_tear(self)
