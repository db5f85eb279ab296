"""The reports of a comparison, a fit and a smoothing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from grenander.inference.diagnostics import Limits
from grenander.workflow import report
from grenander.workflow.cutset import plots
from grenander.workflow.cutset.arc_result import ArcResult
from grenander.workflow.cutset.comparison import Comparison
from grenander.workflow.cutset.curve_fit import CurveFit
from grenander.workflow.cutset.smoothing import Smoothing
from grenander.workflow.report import Section

_PARAMETERS = (
    "sigma is the field's roughness, and 1 / (2 √a) sites its range. noise is white; smear, where"
    " present, is further noise on ramps, as a share of their steps. blur is a width in pixels,"
    " and under 0.4 means none. leak, where present, is the pull across the curves; 1 is half that"
    " elsewhere. Where readings were gathered in cells, a site is a cell."
)


def _ranking(comparison: Comparison) -> pd.DataFrame:
    table = comparison.table
    return pd.DataFrame(
        {
            "Hypothesis": name,
            "Log evidence": f"{row.log_evidence:,.2f} ± {row.log_evidence_se:.2f}",
            "Behind the best": f"{table.log_evidence.max() - row.log_evidence:,.1f}",
            "Probability": f"{row.probability:.3f}",
            "elpd_loo": f"{row.elpd_loo:,.1f}",
            "elpd_diff": f"{row.elpd_diff:,.1f} ± {row.elpd_diff_se:.1f}",
            "Pixels with high k̂": f"{row.loo_unreliable_pixels:.0f}",
        }
        for name, row in table.iterrows()
    )


def summary_table(tree: xr.DataTree) -> pd.DataFrame:
    from arviz_stats import summary

    table = summary(tree, ci_prob=0.9, ci_kind="eti", round_to="none").iloc[:, :7]
    table.columns = ["Mean", "SD", "5%", "95%", "ESS (bulk)", "ESS (tail)", "R-hat"]
    formats = ["{:.4g}", "{:.2g}", "{:.4g}", "{:.4g}"] + ["{:.0f}"] * 2 + ["{:.3f}"]
    columns = {
        name: table[name].map(form.format) for name, form in zip(table, formats, strict=True)
    }
    return pd.DataFrame(columns).reset_index(names="Parameter")


def _panels(result: Any, *plots: Callable[..., Any]) -> str:
    """A row of these plots for each component."""
    count = result.tree["measured"].sizes["component"]

    def draw(figure: Figure) -> None:
        for component, row in enumerate(figure.subplots(count, len(plots), squeeze=False)):
            for plot, axes in zip(plots, row, strict=True):
                plot(result, axes, component)

    return report.picture(draw, 10, (4.6 if len(plots) > 1 else 2.8) * count)


def _fields(result: Any, left: str, subject: str) -> Section:
    return Section(
        "The field and its curves",
        f"Left: the field with {left}. Right: what {subject} leaves unexplained, which should look"
        " like noise between −3 and 3. A cross marks an outlier.",
        picture=_panels(result, plots.plot_field, plots.plot_residuals),
    )


def _posterior(tree: xr.DataTree, title: str) -> Section:
    names = list(map(str, tree["posterior"].data_vars))
    return Section(title, _PARAMETERS, summary_table(tree), report.trace_picture(tree, names, {}))


def _check(tree: Any) -> Section:
    return report.residual_check(
        tree["residuals/field"], "each site's error when all the others predict it"
    )


def render_comparison(comparison: Comparison) -> str:
    best = f"“{comparison.table.index[0]}”"
    diagnostics = report.diagnostics_table("Hypothesis", comparison.diagnostics, Limits())
    diagnostics.insert(
        3, "Pareto k of the evidence", comparison.table["pareto_k"].map("{:.2f}".format).to_numpy()
    )
    sections = [
        _fields(comparison, "every hypothesis, and a typical draw of each family", best),
        Section(
            "Ranking",
            "Evidence is the probability of the whole field under a hypothesis, with its Monte"
            " Carlo error; a lead of 3 nats is odds of 20 to 1. Probabilities take the hypotheses"
            " to be equally likely beforehand. elpd_loo scores each pixel's prediction from all"
            " the others; a pixel with a high Pareto k̂ is an outlier whose score is rough.",
            _ranking(comparison),
        ),
        Section("Did the sampling work?", report.explain_limits(Limits(), hmc=False), diagnostics),
        _posterior(comparison.tree, f"Parameters under {best}"),
        _check(comparison.tree["hypotheses/0"]),
    ]
    return report.render("Cutset comparison", comparison, sections)


def where_arcs_run(fit: ArcResult) -> Section:
    def where(figure: Figure) -> None:
        left, right = figure.subplots(1, 2, sharex=True, sharey=True)
        plots.plot_edge_probabilities(fit, right)
        plots.plot_arcs(fit, left)

    ends = fit.ends.map("{:.6g}".format).assign(radius90=fit.ends["radius90"].map("{:.2g}".format))
    return Section(
        "Where the arcs run",
        "Left: draws of the arcs, with a circle that holds each end with probability 0.9."
        " Right: the edges between neighbouring sites that they cut.",
        ends.reset_index(),
        report.picture(where, 10, 4),
    )


def _arcs(fit: CurveFit) -> list[Section]:
    return [
        where_arcs_run(fit),
        Section(
            "The jump along the arcs",
            "The field on the left less the field on the right, walking from the first end, with"
            " a 90% band.",
            picture=_panels(fit, plots.plot_jump),
        ),
    ]


def render_fit(fit: CurveFit) -> str:
    table = fit.evidence
    evidence = pd.DataFrame(
        {
            "Arcs": count,
            "Log evidence": f"{row.log_evidence:,.2f} ± {row.standard_error:.2f}",
            "Against no cut": f"{row.log_evidence - table.log_evidence[0]:,.1f}",
        }
        for count, row in table.iterrows()
    )
    diagnostics = report.diagnostics_table("Arcs", {len(fit.curves): fit.diagnostics}, Limits())
    sections = [
        _fields(fit, "the most typical draw of its arcs", "the fit"),
        *(_arcs(fit) if fit.curves else []),
        Section(
            "How many arcs?",
            "Evidence is the probability of the whole field, with its Monte Carlo error. A further"
            " arc is kept if it makes the field five times more probable. Numbers of arcs that the"
            " search alone ruled out are not listed.",
            evidence,
        ),
        Section("Did the sampling work?", report.explain_limits(Limits(), hmc=False), diagnostics),
        _posterior(fit.tree, "Parameters"),
        _check(fit.tree),
    ]
    return report.render("Cutset fit", fit, sections)


def render_smoothing(smoothing: Smoothing) -> str:
    parameters = pd.DataFrame(smoothing.details()["parameters"]).T.map("{:.3g}".format)
    sections = [
        Section(
            "The smoothed field",
            "Its posterior mean, without noise, and the standard deviation about that.",
            picture=_panels(
                smoothing, plots.plot_smoothed, partial(plots.plot_smoothed, what="sd")
            ),
        ),
        _fields(smoothing, "its curves", "the model"),
        Section("Parameters", _PARAMETERS, parameters.reset_index(names="Variable")),
        _check(smoothing.tree),
    ]
    return report.render("Cutset smoothing", smoothing, sections)
