"""The result of searching a field for arcs."""

import json
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from grenander.inference.cutset.family import Convergence
from grenander.inference.cutset.selection import log_prior
from grenander.inference.diagnostics import ChainDiagnostics
from grenander.inference.importance import Evidence
from grenander.models.cutset import Lattice, priors_from_data
from grenander.models.cutset.arcs import BentArc
from grenander.models.cutset.relaxed import edges_near, relaxed_model
from grenander.models.errors import InputError
from grenander.workflow.cutset import verdict
from grenander.workflow.cutset.arc_result import ArcResult
from grenander.workflow.cutset.stored_model import model_of
from grenander.workflow.priors import decoded
from grenander.workflow.result import variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLAIN = ("sigma", "a", "noise", "blur")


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

    @property
    def model(self) -> Callable[[], None]:
        """The NumPyro model that was fitted: `field_model`, with its arguments in `args`."""
        return model_of(self.tree, self.settings)

    def relaxed(
        self, component: int = 0, softness: float = 0.15
    ) -> tuple[Callable[[], Any], dict[str, Any]]:
        """A smooth NumPyro model of these arcs, and values of its sites to start a sampler from.

        It works in columns and rows. Run it inside `jax.enable_x64(True)`.
        """
        if "start" not in self.tree.children or self.settings["smeared"]:
            raise InputError(
                "The relaxed model needs a finished fit that found arcs in a complete, sharp grid."
            )
        lattice = Lattice(self.frame.shape, self.settings["boundary"])
        arguments = json.loads(self.tree["arcs"].attrs.get("prior", "{}"))
        prior = BentArc(lattice.shape, self.settings["longest"], arguments.get("length"))
        positions = variable(self.tree, "start/position").values
        cells = self.tree["observed_data"].to_dataset().isel(component=component)
        field = (cells["field"] - cells["plane"] - cells.get("trend", 0)).values
        field = field - field.mean() if lattice.boundary == "free" else field
        stored = self.settings.get("priors", {}).get(cells["component"].item(), {})
        own = {name: decoded(stored[name]) for name in _PLAIN if name in stored}
        priors = priors_from_data(field)._replace(**own)
        posterior = self.tree["posterior"].to_dataset().isel(component=component)
        start = {name: posterior[name].median().item() for name in _PLAIN if name in posterior}
        for arc, position in enumerate(positions):
            start |= {f"arc{arc}_{name}": value for name, value in prior.sites(position).items()}
        near = edges_near(lattice, list(prior.placed(positions)[0]))
        arcs = [prior] * len(positions)
        return partial(relaxed_model, arcs, near, priors, field, softness), start

    @cached_property
    def diagnostics(self) -> ChainDiagnostics:
        return verdict.chain_diagnostics(self.tree)

    @property
    def convergence(self) -> Convergence:
        """The arcs' nested `rhat` and `ess`, and the `effective_draws` of the parameters."""
        return verdict.convergence_of(self.tree)

    @property
    def headline(self) -> str:
        value, error = self.log_bayes_factor
        odds = f"log Bayes factor against no cut is {value:,.1f} ± {error:.1f}."
        if self.curves:
            found = f"{self._strongest('arc')} The {odds}"
        elif len(self.evidence) > 1:
            found = f"No tear was found. For one arc, the {odds}"
        else:
            found = "No tear was found."
        return found + verdict.resolution_sentence(self.tree, self.settings)

    @property
    def problems(self) -> list[str]:
        if self.settings.get("interrupted"):
            return [
                "The fit was interrupted. These are the arcs that its search had found, with rough"
                " intervals; there may be more. Run it again to its end."
            ]
        table, count = self.evidence, len(self.curves)
        lead = verdict.lead_of(table["log_evidence"], count)
        faults = verdict.sampling_faults(self.convergence, Evidence(*table.loc[count]), lead)
        if not faults:
            return []
        advice = "Run again with more --draws"
        if count > 1:
            advice += ", or fewer --arcs"
        if count:
            ends = variable(self.tree, "posterior/ends").mean("draw").values
            gaps: np.ndarray = ends - ends[:, None]
            apart = np.linalg.norm(gaps, axis=-1).max()
            advice += f". The chains put the ends up to {apart:.2g} apart"
        return [f"The draws are too few: {'; '.join(faults)}. {advice}."]

    @property
    def cautions(self) -> list[str]:
        found = verdict.data_cautions(
            self.tree, variable(self.tree, "residuals/field"), self.settings
        )
        if self.curves and self.log_bayes_factor[0] < 5:
            found.append("The evidence for any tear at all is weak.")
        odds = self.evidence["log_evidence"] + self.evidence.index.map(log_prior)
        if self.curves and verdict.lead_of(odds.drop(0), len(self.curves)) < 3:
            rival = odds.drop([0, len(self.curves)]).idxmax()
            found.append(f"The number of arcs is in doubt. --arcs {rival} shows the runner-up.")
        if not self.curves and self.log_bayes_factor[0] > 3:
            found.append(
                "There is some evidence for an arc, too weak to report. --arcs 1 shows it."
            )
        return found

    def details(self) -> dict[str, Any]:
        value, error = self.log_bayes_factor
        return {
            "log_bayes_factor": value,
            "log_bayes_factor_se": error,
            "resolution": self.settings.get("resolution"),
            "arcs": self._arc_details(),
        }

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        from grenander.workflow.cutset.plots import plot_field

        return plot_field(self, axes)

    def report(self) -> str:
        from grenander.workflow.cutset.report import render_fit

        return render_fit(self)
