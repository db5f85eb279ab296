"""The reports of a comparison, a fit and a smoothing."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from grenander.inference.cutset.family import LEAST_EFFECTIVE_DRAWS
from grenander.inference.cutset.selection import ODDS_AGAINST_FIRST, ODDS_AGAINST_FURTHER
from grenander.inference.diagnostics import MAX_PARETO_K, Limits
from grenander.workflow import report
from grenander.workflow.cutset import plots, verdict
from grenander.workflow.cutset.arc_result import ArcResult
from grenander.workflow.cutset.comparison import Comparison
from grenander.workflow.cutset.curve_fit import CurveFit
from grenander.workflow.cutset.smoothing import Smoothing
from grenander.workflow.report import Section

_PARAMETERS = (
    "sigma is the field's roughness, and unevenness the spread of its logarithm over three sites."
    " 1 / (2 √a) sites is the field's range. noise is white, and outlier_rate the share of sites"
    " with a far larger error. smear, where present, is further noise in cells whose readings"
    " differ. blur is a width in sites, and under 0.4 means none. leak, where present, is the pull"
    " across the curves; 1 is half that elsewhere. Where readings were gathered, a site is a cell."
)


def _sampling(
    heading: str, trees: Mapping[Any, xr.DataTree], pareto_ks: Iterable[float]
) -> Section:
    rows = []
    for (name, tree), pareto_k in zip(trees.items(), pareto_ks, strict=True):
        rhat, ess, effective_draws = verdict.convergence_of(tree)
        rows.append(
            [name, f"{rhat:.3f}", f"{ess:.0f}", f"{effective_draws:.0f}", f"{pareto_k:.2f}"]
        )
    columns = [heading, "Nested R-hat", "ESS of the arcs", "Effective draws", "Pareto k"]
    limits = Limits()
    return Section(
        "Did the sampling work?",
        "Unknown arcs are sampled by four chains, each from a search of its own. Nested R-hat"
        f" compares them, and should be at most {limits.rhat}; they should be worth"
        f" {limits.ess:.0f} independent draws. The parameters are drawn by importance sampling,"
        f" which should leave {LEAST_EFFECTIVE_DRAWS} effective draws and a Pareto k of at most"
        f" {MAX_PARETO_K}.",
        pd.DataFrame(rows, columns=columns).replace("nan", "–"),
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
    if not (names := list(map(str, tree["posterior"].data_vars))):
        return Section(title, "Every parameter was held fixed.")
    # Only arcs are drawn by Markov chains, so theirs are the traces that can show a fault.
    traced = ["ends", "length"] if "ends" in names else names
    return Section(title, _PARAMETERS, summary_table(tree), report.trace_picture(tree, traced, {}))


def _check(tree: Any) -> Section:
    return report.residual_check(
        tree["residuals/field"], "each site's error when all the others predict it"
    )


def render_comparison(comparison: Comparison) -> str:
    best = f"“{comparison.table.index[0]}”"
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
        _sampling("Hypothesis", comparison.trees, comparison.table["pareto_k"]),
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
    if "jumps" not in fit.tree.children:
        return [where_arcs_run(fit)]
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
    count = len(fit.curves)
    sections = [
        _fields(fit, "the most typical draw of its arcs", "the fit"),
        *(_arcs(fit) if fit.curves else []),
        Section(
            "How many arcs?",
            "Evidence is the probability of the whole field, with its Monte Carlo error. A first"
            f" arc is kept if it makes the field {ODDS_AGAINST_FIRST:,} times more probable, and a"
            f" further one {ODDS_AGAINST_FURTHER} times. Rows that were not kept are rougher: they"
            " are by Laplace's method.",
            evidence,
        ),
        _sampling("Arcs", {count: fit.tree}, [table.pareto_k[count]]),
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
