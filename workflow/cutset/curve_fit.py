"""The result of searching a field for arcs."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from grenander.inference.diagnostics import ChainDiagnostics
from grenander.models.cutset import Lattice, priors_from_data
from grenander.models.cutset.arcs import BentArc
from grenander.models.cutset.relaxed import edges_near, relaxed_model
from grenander.models.errors import InputError
from grenander.workflow.cutset import verdict
from grenander.workflow.cutset.arc_result import ArcResult
from grenander.workflow.result import variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class CurveFit(ArcResult):
    """The posterior over a field's arcs, the strongest first."""

    kind = "cutset fit"

    @property
    def log_bayes_factor(self) -> tuple[float, float]:
        """Against no cut, and its error. Where no cut wins, it is that of one arc."""
        table = self.evidence
        if (count := len(self.curves) or 1) not in table.index:
            return 0.0, 0.0
        error = np.hypot(*table["standard_error"][[0, count]])
        return float(table["log_evidence"][count] - table["log_evidence"][0]), float(error)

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
        return f"{self._strongest('arc')} The {odds}"

    @property
    def problems(self) -> list[str]:
        row = self.evidence.loc[len(self.curves)]
        faults = verdict.sampling_faults(
            self.tree, self.diagnostics, row["standard_error"], row["pareto_k"]
        )
        advice = "Run again with more --draws" + ", or fewer --arcs" * (len(self.curves) > 1)
        if self.curves:
            ends = variable(self.tree, "posterior/ends").mean("draw").values
            gaps: np.ndarray = ends - ends[:, None]
            apart = np.linalg.norm(gaps, axis=-1).max()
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
        value, error = self.log_bayes_factor
        return {
            "log_bayes_factor": value,
            "log_bayes_factor_se": error,
            "arcs": self._arc_details(),
        }

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        from grenander.workflow.cutset.plots import plot_field

        return plot_field(self, axes)

    def report(self) -> str:
        from grenander.workflow.cutset.report import render_fit

        return render_fit(self)
