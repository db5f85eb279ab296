"""The report of an anatomical atlas."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from grenander.workflow import report
from grenander.workflow.anatomy.plots import plot_anatomy
from grenander.workflow.anatomy.result import LIMITS, AnatomicalAtlas
from grenander.workflow.report import Section

_STEPS = (-2, 0, 2)


def _variation(atlas: AnatomicalAtlas) -> pd.DataFrame | None:
    if "pose" not in atlas.tree["scans"]:  # format 1
        return None
    return report.variation_table(atlas.variation(seed=0))


def render_anatomy(atlas: AnatomicalAtlas) -> str:
    modes = atlas.principal_modes()

    def template(figure: Figure) -> None:
        count = 3 if len(atlas.space.shape) == 3 else 1
        for across, axes in enumerate(figure.subplots(1, count, squeeze=False)[0]):
            plot_anatomy(atlas, axes, atlas.templates[0], across)

    def variation(figure: Figure) -> None:
        rows = figure.subplots(len(modes["mode"]), len(_STEPS), sharey=True)
        for row, mode in zip(rows, modes["deformation"].values, strict=True):
            for axes, image in zip(row, atlas.render(np.outer(_STEPS, mode)), strict=True):
                plot_anatomy(atlas, axes, image).label_outer()

    def new_draws(figure: Figure) -> None:
        for axes, image in zip(
            figure.subplots(1, 4, sharey=True), atlas.sample(4, seed=0)[0], strict=True
        ):
            plot_anatomy(atlas, axes, image).label_outer()

    shares = ", ".join(f"{one:.0%}" for one in modes["share"].values)
    worst = atlas.misfits.nlargest(10).map("{:.2f}".format).rename_axis("Scan")
    sections = [
        Section(
            "The template",
            "The scans' mean, in their mean shape. Volumes are shown by their middle slices.",
            picture=report.picture(template, 10, 4),
        ),
        Section(
            "How the shapes vary",
            "A row for each principal mode, pose aside, at −2, 0 and 2 standard deviations. They"
            f" hold {shares} of the coarse variance. With few scans they are mostly the prior's.",
            picture=report.picture(variation, 10, 7),
        ),
        Section(
            "The scans that fit worst",
            "The root mean square of scan minus warped template, in standard deviations of the"
            f" scan. The median is {atlas.misfits.median():.2f}.",
            worst.reset_index(name="Misfit"),
        ),
        Section(
            "Did the fit settle?",
            f"From the dashed line on, HMC draws the deformations {atlas.settings['iterations']}"
            " times, and both lines should level off. Before and after, each scan moves towards its"
            " mode, at finer and finer resolutions. The shape spread is the deformations' size,"
            " where the prior expects 1.",
            picture=report.saem_picture(atlas),
        ),
        Section(
            "Did the sampling work?",
            f"Chains drew the first scan's deformation. {report.explain_limits(LIMITS)}",
            report.diagnostics_table("Scan", {atlas.misfits.index[0]: atlas.diagnostics}, LIMITS),
            report.trace_picture(atlas.tree, ["lp", "shape_spread"], {}),
        ),
        Section(
            "Does the model predict the data?",
            "New draws, without noise. They should vary about as much as the scans do. Place is"
            " the foreground's centre, and shape the distance that an affine map leaves, both in"
            " the scans' units. Size is the logarithm of the volume.",
            _variation(atlas),
            picture=report.picture(new_draws, 10, 2.6),
        ),
    ]
    return report.render("Anatomical atlas", atlas, sections)
