"""The result of searching a field for arcs."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from grenander.inference.cutset import outline
from grenander.inference.diagnostics import ChainDiagnostics
from grenander.models.cutset import Lattice, priors_from_data
from grenander.models.cutset.arcs import BentArc
from grenander.models.cutset.relaxed import edges_near, relaxed_model
from grenander.models.errors import InputError
from grenander.workflow.cutset import verdict
from grenander.workflow.cutset.curves import write_csv, write_geojson
from grenander.workflow.cutset.frame import Frame
from grenander.workflow.cutset.tree import curves_in
from grenander.workflow.result import Result, variable


class CurveFit(Result):
    """The posterior over a field's arcs, the strongest first."""

    kind = "cutset fit"
    extra_files = ("arcs.csv", "arcs.geojson")

    @property
    def curves(self) -> list[np.ndarray]:
        """The most typical draw: an (n, 2) array of x, y for each arc."""
        return curves_in(self.tree["curves"].to_dataset())

    @property
    def draws(self) -> np.ndarray:
        """(draw, arc, vertex, x y). An arc's last vertex repeats, as padding."""
        if "arcs" not in self.tree.children:
            return np.zeros((1, 0, 2, 2))
        return np.concatenate(variable(self.tree, "arcs/points").values)

    @property
    def evidence(self) -> pd.DataFrame:
        """A row for each number of arcs that was weighed."""
        return self.tree["evidence"].to_dataset().to_dataframe()

    @property
    def log_bayes_factor(self) -> tuple[float, float]:
        """Against no cut, and its error. Where no cut wins, it is that of one arc."""
        table = self.evidence
        if (count := len(self.curves) or 1) not in table.index:
            return 0.0, 0.0
        error = np.hypot(*table["standard_error"][[0, count]])
        return float(table["log_evidence"][count] - table["log_evidence"][0]), float(error)

    @property
    def frame(self) -> Frame:
        return Frame.of(variable(self.tree, "observed_data/field"))

    @cached_property
    def ends(self) -> pd.DataFrame:
        """Each end's mean, and the radius about it that holds the end with probability 0.9.

        In cells of several readings the model is rough, so a cell's side is added in quadrature.
        """
        frame, rows = self.frame, []
        coarse = self.settings["block"] > 1 or "point" in variable(self.tree, "measured/field").dims
        for arc, points in enumerate(self.draws.swapaxes(0, 1)):
            inside = frame.from_lattice(outline.within(frame.shape, frame.to_lattice(points)))
            centres, radii = outline.end_regions(inside)
            radii = np.hypot(radii, coarse * np.abs(frame.step).max())
            rows += [(arc, *row) for row in zip(("first", "last"), *centres.T, radii, strict=True)]
        return pd.DataFrame(rows, columns=["arc", "end", "x", "y", "radius90"]).set_index(
            ["arc", "end"]
        )

    def relaxed(
        self, component: int = 0, softness: float = 0.15
    ) -> tuple[Callable[[], Any], dict[str, Any]]:
        """A smooth NumPyro model of these arcs, and values of its sites to start a sampler from.

        It works in columns and rows. Run it inside `jax.enable_x64(True)`.
        """
        if not self.curves or self.settings["smeared"]:
            raise InputError(
                "The relaxed model needs a fit that found arcs in a complete, sharp grid."
            )
        lattice = Lattice(self.frame.shape, self.settings["boundary"])
        prior, positions = (
            BentArc(lattice.shape, self.settings["longest"]),
            variable(self.tree, "start/position").values,
        )
        cells = self.tree["observed_data"].to_dataset().isel(component=component)
        field = (cells["field"] - cells["plane"]).values
        medians = (
            self.tree["posterior"].to_dataset().isel(component=component).median(["chain", "draw"])
        )
        start = {name: medians[name].item() for name in ("sigma", "a", "noise", "blur")}
        for arc, position in enumerate(positions):
            start |= {f"arc{arc}_{name}": value for name, value in prior.sites(position).items()}
        near = edges_near(lattice, list(prior.placed(positions)[0]))
        arcs = [prior] * len(positions)
        return partial(relaxed_model, arcs, near, priors_from_data(field), field, softness), start

    @cached_property
    def diagnostics(self) -> ChainDiagnostics:
        return verdict.chain_diagnostics(self.tree)

    @property
    def headline(self) -> str:
        (value, error), count = self.log_bayes_factor, len(self.curves)
        odds = f"log Bayes factor against no cut is {value:,.1f} ± {error:.1f}."
        if not count:
            return "No tear was found." + f" For one arc, the {odds}" * (len(self.evidence) > 1)
        ends = " to ".join(
            f"({x:.6g}, {y:.6g}) ± {radius:.2g}" for x, y, radius in self.ends.loc[0].values
        )
        subject = "One arc runs" if count == 1 else f"Of {count} arcs, the strongest runs"
        return f"{subject} from {ends}, with 90% radii. The {odds}"

    @property
    def problems(self) -> list[str]:
        row = self.evidence.loc[len(self.curves)]
        faults = verdict.sampling_faults(
            self.tree, self.diagnostics, row["standard_error"], row["pareto_k"]
        )
        advice = "Run again with more --draws" + ", or fewer --arcs" * (len(self.curves) > 1)
        if self.curves:
            ends = variable(self.tree, "posterior/ends").mean("draw").values
            apart = np.linalg.norm(ends - ends[:, None], axis=-1).max()
            advice += f". The chains put the ends up to {apart:.2g} apart"
        return [f"The draws are too few: {'; '.join(faults)}. {advice}."] * bool(faults)

    @property
    def cautions(self) -> list[str]:
        found = verdict.data_cautions(
            self.tree, variable(self.tree, "residuals/field"), self.settings["block"]
        )
        if self.curves and self.log_bayes_factor[0] < 5:
            found.append("The evidence for any tear at all is weak.")
        return found

    def details(self) -> dict[str, Any]:
        arcs = [
            {"points": points.tolist(), "ends": self.ends.loc[arc].to_dict("records")}
            for arc, points in enumerate(self.curves)
        ]
        value, error = self.log_bayes_factor
        return {"log_bayes_factor": value, "log_bayes_factor_se": error, "arcs": arcs}

    def write_extras(self, paths: list[Path]) -> None:
        write_csv(paths[0], self.curves)
        write_geojson(paths[1], self.curves)

    def report(self) -> str:
        from grenander.workflow.cutset.report import render_fit

        return render_fit(self)
