"""The result of comparing cutset hypotheses."""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from grenander.inference.cutset.resolution import outliers
from grenander.inference.diagnostics import (
    MAX_PARETO_K,
    ChainDiagnostics,
    Limits,
    diagnose,
    failures,
)
from grenander.workflow.cutset.field import spacing
from grenander.workflow.result import Result, variable

NO_CUT = "no cut"
_PRECISE_EVIDENCE = 0.1  # nats; with a smaller error, a high Pareto k does no harm in practice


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
        group = self.trees[name]["curves"].to_dataset()
        which = group["curve"].values
        return [group["points"].values[which == index] for index in np.unique(which)]

    @cached_property
    def diagnostics(self) -> dict[str, ChainDiagnostics]:
        return {
            name: diagnose(
                tree["posterior"]
                .to_dataset()
                .to_dataarray()
                .transpose("chain", "draw", ...)
                .values,
                variable(tree, "sample_stats/diverging").values,
            )
            for name, tree in self.trees.items()
        }

    @property
    def headline(self) -> str:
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
            faults = failures(self.diagnostics[name], Limits())
            if row["pareto_k"] > MAX_PARETO_K and row["log_evidence_se"] > _PRECISE_EVIDENCE:
                faults.append(f"the evidence is unreliable (Pareto k is {row['pareto_k']:.2f})")
            if faults:
                found.append(f"For “{name}”, {'; '.join(faults)}. Run again with more --draws.")
        return found

    @property
    def cautions(self) -> list[str]:
        found, table, trees = [], self.table, self.trees
        best, block = table.index[0], self.settings["block"]
        if block > 1:
            found.append(
                f"The field was compared in blocks of {block}×{block} pixels, because a jump in it"
                " is not sharp. Curves closer than one block cannot be told apart."
            )
        for first, second in combinations(trees, 2):
            if np.array_equal(
                variable(trees[first], "curves/cut_edges"),
                variable(trees[second], "curves/cut_edges"),
            ):
                found.append(
                    f"“{first}” and “{second}” cut the same edges, so they are one hypothesis here."
                )
        if count := outliers(variable(trees[best], "residuals/field").values).sum():
            found.append(
                f"Even “{best}” leaves outliers ({count}), so the odds are overstated. Look at the"
                " residuals: a line of them is a tear that it lacks, and a curve through a blob"
                " of them wins unfairly."
            )
        predictor = table["elpd_loo"].idxmax()
        if table["elpd_diff"][best] < -max(4, 2 * table["elpd_diff_se"][best]):
            found.append(
                f"Leave-one-out prediction prefers “{predictor}”. It tests only single pixels"
                " against their neighbours, so go by the evidence, but suspect that no hypothesis"
                " is quite right."
            )
        steps = np.abs(spacing(variable(self.tree, "measured/field")))
        if steps.max() > 1.5 * steps.min():
            found.append(
                "The pixels are not square, but the model takes them to be. Resample the field."
            )
        return found

    def details(self) -> dict[str, Any]:
        return {"hypotheses": self.table.reset_index().to_dict("records")}

    def report(self) -> str:
        from grenander.workflow.cutset.report import render_comparison

        return render_comparison(self)
