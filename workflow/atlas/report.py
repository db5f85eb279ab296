"""The report of an atlas."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from grenander.inference.template.chains import LIMITS
from grenander.workflow import report
from grenander.workflow.atlas import plots, verdict
from grenander.workflow.atlas.result import Atlas
from grenander.workflow.report import Section
from grenander.workflow.result import variable

_TRACED_CLASSES, _POPULATIONS = 4, 20
_RAISED_NOISE = (
    " The misfit sits in a few pixels, such as edges, so the noise level was raised to its size"
    " there. It stands for model error as well as for noise."
)


def _predictive(atlas: Atlas) -> str:
    images = variable(atlas.tree, "observed_data/images").values
    images = images[:: images.size // 60_000 + 1]
    new, _ = atlas.sample(
        _POPULATIONS * len(images), noise=not verdict.noise_was_raised(atlas.tree), seed=0
    )
    contrasts = new.reshape(_POPULATIONS, len(images), -1).std(axis=-1)
    return report.predictive_picture(
        "contrast", images.reshape(len(images), -1).std(axis=1), contrasts
    )


def render_atlas(atlas: Atlas) -> str:
    grid = atlas.splines.grid_shape
    aspect = grid[-2] / grid[-1] if len(grid) > 1 else 0.8
    weights = variable(atlas.tree, "parameters/weight").values
    shown = plots.heaviest(atlas)
    which = (
        "" if len(shown) == len(weights) else f" The {len(shown)} heaviest components are shown."
    )

    def tiles(draw: Callable[[Axes], Axes], rows: int, columns: int) -> str:
        side = min(10 / columns, 2.5)
        return report.picture(
            lambda figure: draw(figure.subplots()),
            side * columns,
            min(rows * side * aspect + 0.4, 30),
        )

    most = max(np.sum(atlas.component_labels == label) for label in atlas.labels)
    layout = (1, most) if len(atlas.labels) == 1 else (most, len(atlas.labels))
    each = 5 if max(grid) <= 32 and len(grid) > 1 else 3
    sections = [
        Section(
            "Templates",
            "The typical shapes, before deformation."
            + " Volumes are shown by their middle slice." * (len(grid) > 2),
            picture=tiles(lambda axes: plots.plot_templates(atlas, axes), *layout),
        ),
        Section(
            "Images, fits and new draws",
            "Fits should match the images, and new draws should look as if they belonged with"
            f" them.{which}{_RAISED_NOISE * verdict.noise_was_raised(atlas.tree)}",
            picture=tiles(
                lambda axes: plots.plot_samples(atlas, axes, shown, each), len(shown), 3 * each + 2
            ),
        ),
        Section(
            "How the shapes vary",
            "The principal modes of deformation, from −2 to 2 standard deviations.",
            picture=tiles(lambda axes: plots.plot_modes(atlas, axes, shown), len(shown), 17),
        ),
    ]
    if "template" in atlas.tree["posterior"].data_vars:
        bands = tiles(lambda axes: plots.plot_bands(atlas, axes, shown), 3, len(shown))
        sections.append(
            Section(
                "How sure the templates are", "A 90% credible band at each pixel.", picture=bands
            )
        )

    found = verdict.diagnostics(atlas.tree)
    worst = sorted(found, key=lambda label: -found[label].rhat)[:_TRACED_CLASSES]
    sections += [
        Section(
            "Did the fit settle?",
            "A line for each class, which should level off. The misfit is the root mean square of"
            " image minus warped template; the shape spread is the size of the deformations,"
            " where the prior expects 1. From the dashed line on, SAEM averages.",
            picture=report.saem_picture(atlas),
        ),
        Section(
            "Did the sampling work?",
            f"After the fit, chains drew every image's deformation. {report.explain_limits(LIMITS)}"
            " The traces are of the classes with the highest R-hat.",
            report.diagnostics_table("Class", found, LIMITS),
            report.trace_picture(atlas.tree, ["misfit", "shape_spread"], {"class_name": worst}),
        ),
        Section(
            "Does the model predict the data?",
            "The distribution of the images' contrast (the standard deviation of their pixels), in"
            " black, among those of new populations. Where it lies outside them, the model has"
            " too much or too little variety. With few images that is the prior's; with many, try"
            " more --components. The table compares the foreground's centre in pixels, the"
            " logarithm of its area, and its elongation.",
            report.variation_table(atlas.variation(seed=0)),
            picture=_predictive(atlas),
        ),
    ]
    return report.render("Template atlas", atlas, sections)
