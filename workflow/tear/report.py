"""The reports of a torn image and of a torn template."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from grenander.inference.tear.search import LIMITS, MARGIN
from grenander.workflow import report
from grenander.workflow.cutset.plots import plot_field, plot_jump
from grenander.workflow.cutset.report import summary_table, where_arcs_run
from grenander.workflow.report import Section
from grenander.workflow.result import variable
from grenander.workflow.tear.plots import plot_displacement, plot_gaps, plot_torn_template
from grenander.workflow.tear.result import TearFit
from grenander.workflow.tear.template import TornTemplate


def _panels(result: Any, height: float, *rows: Sequence[Callable[..., Any]]) -> str:
    def draw(figure: Figure) -> None:
        grid = figure.subplots(len(rows), len(rows[0]), squeeze=False)
        for plot, axes in zip((one for row in rows for one in row), grid.flat, strict=True):
            plot(result, axes)

    return report.picture(draw, 10, height * len(rows))


def _check(fit: TearFit | TornTemplate) -> Section:
    return report.residual_check(
        variable(fit.tree, "residuals/field"), "the residuals outside the gaps"
    )


def render_tear(fit: TearFit) -> str:
    table = fit.evidence
    evidence = pd.DataFrame(
        {
            "Hypothesis": name,
            "Log evidence": f"{row.log_evidence:,.1f}",
            "Against no cut": f"{row.log_evidence - table.log_evidence.iloc[0]:,.1f}",
            "Used": "yes" * row.used,
        }
        for name, row in table.iterrows()
    )
    moves = (
        [partial(plot_displacement, direction=one, what=what) for one in (1, 0)]
        for what in ("displacement", "sd")
    )
    sections = [
        Section(
            "The image and its tears",
            "Left: the image, with the tears that the displacement jumps across. Right: the"
            " pixels that the template cannot explain, such as an opened gap. They do not pull on"
            " the fit.",
            picture=_panels(fit, 4, [plot_field, plot_gaps]),
        ),
        Section(
            "The displacement",
            "A pixel z of the image shows the template at z less the displacement. Below: its"
            " standard deviation, which is large where there is no texture.",
            picture=_panels(fit, 4, *moves),
        ),
    ]
    if fit.diagnostics:
        sections.append(where_arcs_run(fit))
    if fit.curves:
        sections.append(
            Section(
                "Opening and slip",
                "How far the banks have moved apart, and along each other, with 90% bands. A"
                " negative opening is an overlap.",
                picture=_panels(fit, 2.8, [partial(plot_jump, component=one) for one in (0, 1)]),
            )
        )
    sections.append(
        Section(
            "Is it torn?",
            "Evidence is the probability of the image, by Laplace's approximation. A tear that was"
            f" sought is kept only if it gains {MARGIN:.0f} nats.",
            evidence,
        )
    )
    if fit.diagnostics:
        traces = report.trace_picture(fit.tree, ["ends", "length"], {})
        sections.append(
            Section(
                "Did the sampling work?",
                report.explain_limits(LIMITS, hmc=False),
                summary_table(fit.tree),
                traces,
            )
        )
    return report.render("Torn image", fit, [*sections, _check(fit)])


def render_template(fit: TornTemplate) -> str:
    images = [
        partial(plot_torn_template, image=one) for one in range(min(len(fit.displacements), 2))
    ]
    sections = [
        Section(
            "The template, and the first images",
            "The template, on the left, should show no trace of the tear. A tear that moves every"
            " image the same way cannot be told from the template, and stays in it.",
            picture=_panels(fit, 3.4, [plot_torn_template, *images]),
        ),
        Section(
            "Did the fit settle?",
            "Both lines should level off. The misfit is the root mean square of image minus warped"
            " template, and the shape spread that of the displacements, in pixels. From the dashed"
            " line on, SAEM averages.",
            picture=report.saem_picture(fit),
        ),
    ]
    return report.render("Torn template", fit, [*sections, _check(fit)])
