"""The report of an anatomical atlas."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from grenander.workflow import report
from grenander.workflow.anatomy.result import LIMITS, AnatomicalAtlas
from grenander.workflow.report import Section
from grenander.workflow.result import variable

_STEPS = (-2, 0, 2)


def plot_image(
    atlas: AnatomicalAtlas, axes: Axes, image: np.ndarray, across: int | None = None
) -> Axes:
    """An image on the atlas's grid. A volume is shown by its middle slice `across` an axis."""
    space = atlas.space
    image = image.reshape(*space.shape, -1).mean(axis=-1)
    low, high = np.quantile(atlas.templates, [0.002, 0.998])
    spans = list(space.as_scan().bounds().T)
    if image.ndim == 1:
        axes.plot(np.linspace(spans[0][0], spans[0][1], len(image)), image, color="#0072b2")
        return axes
    if image.ndim == 3:
        across = int(np.argmin(space.shape)) if across is None else across
        image = image.take(space.shape[across] // 2, across)
        spans.pop(across)
    upright = space.form == "nifti"  # whose first axis runs along the page, and second up it
    extent = (*spans[0], *spans[1]) if upright else (*spans[1], *spans[0][::-1])
    axes.imshow(np.rot90(image) if upright else image, "gray", vmin=low, vmax=high, extent=extent)
    axes.set_axis_off()
    return axes


def render_anatomy(atlas: AnatomicalAtlas) -> str:
    modes = atlas.principal_modes()

    def template(figure: Figure) -> None:
        count = 3 if len(atlas.space.shape) == 3 else 1
        for across, axes in enumerate(figure.subplots(1, count, squeeze=False)[0]):
            plot_image(atlas, axes, atlas.templates[0], across)

    def variation(figure: Figure) -> None:
        rows = figure.subplots(len(modes["mode"]), len(_STEPS), sharey=True)
        for row, mode in zip(rows, modes["deformation"].values, strict=True):
            for axes, image in zip(row, atlas.render(np.outer(_STEPS, mode)), strict=True):
                plot_image(atlas, axes, image)

    def traces(figure: Figure) -> None:
        for axes, name in zip(figure.subplots(1, 2), ("misfit", "shape_spread"), strict=True):
            trace = variable(atlas.tree, f"saem/{name}")
            axes.plot(trace["iteration"], trace)
            axes.axvline(0, color="grey", linestyle="--")
            axes.set(xlabel="iteration", ylabel=name.replace("_", " "))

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
            "Both lines should level off. Before the dashed line each scan moves towards its mode,"
            " from coarse to fine; after it, HMC draws the deformations. The shape spread is their"
            " size, where the prior expects 1.",
            picture=report.picture(traces, 10, 3),
        ),
        Section(
            "Did the sampling work?",
            f"Chains drew the first scan's deformation. {report.explain_limits(LIMITS)}",
            report.diagnostics_table("Scan", {atlas.misfits.index[0]: atlas.diagnostics}, LIMITS),
            report.trace_picture(atlas.tree, ["lp", "shape_spread"], {}),
        ),
    ]
    return report.render("Anatomical atlas", atlas, sections)
