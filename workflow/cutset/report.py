"""The report of a comparison."""

import pandas as pd
from matplotlib.figure import Figure

from grenander.inference.diagnostics import Limits
from grenander.workflow import report
from grenander.workflow.cutset.plots import plot_field, plot_residuals
from grenander.workflow.cutset.result import Comparison
from grenander.workflow.report import Section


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


def _parameters(comparison: Comparison) -> pd.DataFrame:
    import arviz as az

    table = az.summary(comparison.tree, ci_prob=0.9, ci_kind="eti", round_to="none").iloc[:, :7]
    table.columns = ["Mean", "SD", "5%", "95%", "ESS (bulk)", "ESS (tail)", "R-hat"]
    formats = ["{:.3g}"] * 4 + ["{:.0f}"] * 2 + ["{:.3f}"]
    columns = {
        name: table[name].map(form.format) for name, form in zip(table, formats, strict=True)
    }
    return pd.DataFrame(columns).reset_index(names="Parameter")


def render_comparison(comparison: Comparison) -> str:
    posterior = comparison.tree["posterior"]
    components, best = posterior.sizes["component"], comparison.table.index[0]

    def fields(figure: Figure) -> None:
        for component, (left, right) in enumerate(figure.subplots(components, 2, squeeze=False)):
            plot_field(comparison, left, component)
            plot_residuals(comparison, right, component)

    diagnostics = report.diagnostics_table("Hypothesis", comparison.diagnostics, Limits())
    diagnostics.insert(
        4, "Pareto k of the evidence", comparison.table["pareto_k"].map("{:.2f}".format).to_numpy()
    )
    sections = [
        Section(
            "The field and its curves",
            f"Left: the field with every hypothesis. Right: what “{best}” leaves unexplained,"
            " which should look like noise between −3 and 3.",
            picture=report.picture(fields, 10, 4.8 * components),
        ),
        Section(
            "Ranking",
            "Evidence is the probability of the whole field under a hypothesis, with its Monte"
            " Carlo error; a lead of 3 nats is odds of 20 to 1. Probabilities take the hypotheses"
            " to be equally likely beforehand. elpd_loo scores each pixel's prediction from all"
            " the others; a pixel with a high Pareto k̂ is an outlier whose score is rough.",
            _ranking(comparison),
        ),
        Section("Did the sampling work?", report.explain_limits(Limits()), diagnostics),
        Section(
            f"Parameters under “{best}”",
            "sigma is the field's roughness, and 1 / (2 √a) pixels its range. noise is white;"
            " smear, where present, is further noise beside the curves. blur is a width in"
            " pixels, and under 0.4 means none. Where the field was averaged, a pixel is a block.",
            _parameters(comparison),
            report.trace_picture(comparison.tree, list(map(str, posterior.data_vars)), {}),
        ),
    ]
    return report.render("Cutset comparison", comparison, sections)
