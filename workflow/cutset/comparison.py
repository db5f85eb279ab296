"""The result of comparing cutset hypotheses."""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from grenander.inference.diagnostics import ChainDiagnostics
from grenander.inference.importance import Evidence
from grenander.workflow.cutset import verdict
from grenander.workflow.cutset.curves import curves_in
from grenander.workflow.cutset.hypotheses import NO_CUT
from grenander.workflow.cutset.stored_model import model_of
from grenander.workflow.result import Result, variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Comparison(Result):
    """Hypotheses ranked by evidence. The groups at the root of `tree` are the best one's."""

    kind = "cutset comparison"

    @property
    def table(self) -> pd.DataFrame:
        """A row for each hypothesis, the best first."""
        return self.tree["comparison"].to_dataset().to_dataframe()

    @property
    def trees(self) -> dict[str, xr.DataTree]:
        """Each hypothesis as a DataTree of its own: what `arviz.compare` takes."""
        return {name: self.tree[f"hypotheses/{rank}"] for rank, name in enumerate(self.table.index)}  # type: ignore[misc]

    def curves(self, name: str) -> list[np.ndarray]:
        """As given; for a family, its most typical draw."""
        return curves_in(self.trees[name]["curves"].to_dataset())

    @property
    def model(self) -> Callable[[], None]:
        """The NumPyro model of the best hypothesis: `field_model`, with its arguments in `args`."""
        return self.model_of(self.table.index[0])

    def model_of(self, name: str) -> Callable[[], None]:
        """That of any hypothesis."""
        return model_of(self.tree, self.settings, self.trees[name])

    @cached_property
    def diagnostics(self) -> dict[str, ChainDiagnostics]:
        return {name: verdict.chain_diagnostics(tree) for name, tree in self.trees.items()}

    @property
    def headline(self) -> str:
        return self._ranking + verdict.resolution_sentence(self.tree, self.settings)

    @property
    def _ranking(self) -> str:
        (best, second), evidence = self.table.index[:2], self.table["log_evidence"]
        lead = evidence[best] - evidence[second]
        if lead < 3:
            return (
                f"The data do not decide: “{best}” leads “{second}” by only {lead:.1f} nats"
                f" (probability {self.table['probability'][best]:.2f})."
            )
        sentence = f"Of these, “{best}” fits the field best, {lead:,.1f} nats ahead of “{second}”"
        if NO_CUT in (best, second):
            return f"{sentence}."
        return f"{sentence} and {evidence[best] - evidence[NO_CUT]:,.1f} ahead of no cut."

    @property
    def problems(self) -> list[str]:
        found = []
        for name, row in self.table.iterrows():
            evidence = Evidence(row["log_evidence"], row["log_evidence_se"], row["pareto_k"])
            lead = verdict.lead_of(self.table["log_evidence"], name)
            convergence = verdict.convergence_of(self.trees[name])
            faults = verdict.sampling_faults(convergence, evidence, lead)
            if faults:
                found.append(f"For “{name}”, {'; '.join(faults)}. Run again with more --draws.")
        return found

    @property
    def cautions(self) -> list[str]:
        table, trees, best = self.table, self.trees, self.table.index[0]
        residuals = variable(trees[best], "residuals/field")
        found = verdict.data_cautions(self.tree, residuals, self.settings)
        for first, second in combinations(
            [one for one in trees if "arcs" not in trees[one].children], 2
        ):
            if np.array_equal(
                variable(trees[first], "curves/cut_edges"),
                variable(trees[second], "curves/cut_edges"),
            ):
                found.append(
                    f"“{first}” and “{second}” cut the same edges, so they are one hypothesis here."
                )
        predictor = table["elpd_loo"].idxmax()
        if table["elpd_diff"][best] < -max(4, 2 * table["elpd_diff_se"][best]):
            found.append(
                f"Leave-one-out prediction prefers “{predictor}”. It tests only single pixels"
                " against their neighbours, so go by the evidence, but suspect that no hypothesis"
                " is quite right."
            )
        return found

    def details(self) -> dict[str, Any]:
        hypotheses = self.table.reset_index().to_dict("records")
        return {"resolution": self.settings.get("resolution"), "hypotheses": hypotheses}

    def overview(self) -> pd.DataFrame:
        return self.table[["log_evidence", "log_evidence_se", "probability", "elpd_loo"]]

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        from grenander.workflow.cutset.plots import plot_field

        return plot_field(self, axes)

    def report(self) -> str:
        from grenander.workflow.cutset.report import render_comparison

        return render_comparison(self)
