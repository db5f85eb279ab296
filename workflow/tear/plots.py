"""Pictures of torn images. Those of `cutset.plots` serve a `TearFit` too."""

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from grenander.workflow.cutset.plots import show_field
from grenander.workflow.drawing import RED, or_new
from grenander.workflow.result import variable
from grenander.workflow.tear.result import TearFit
from grenander.workflow.tear.template import TornTemplate


def plot_displacement(
    fit: TearFit, axes: Axes | None = None, direction: int = 1, what: str = "displacement"
) -> Axes:
    """The "displacement" or its "sd", along the rows (0) or the columns (1)."""
    values = variable(fit.tree, f"registration/{what}")[direction].assign_attrs(picture=1)
    name = f"{what} along {'yx'[direction]}"
    return show_field(or_new(axes), values, name, cmap="magma" if what == "sd" else "viridis")


def plot_gaps(fit: TearFit, axes: Axes | None = None) -> Axes:
    """The chance that each site shows something that the template lacks."""
    return show_field(or_new(axes), fit.gaps, "chance of a gap", cmap="Blues", vmin=0, vmax=1)


def plot_torn_template(
    fit: TornTemplate, axes: Axes | None = None, image: int | None = None
) -> Axes:
    """The template; or one of the images, with its tear."""
    axes = or_new(axes)
    axes.imshow(
        fit.template if image is None else variable(fit.tree, "observed_data/images")[image], "gray"
    )
    if image is not None:
        axes.add_collection(LineCollection(fit.curves, colors=RED, linewidths=0.8), autolim=False)
    axes.set(xlabel="x (pixels)", ylabel="y (pixels)")
    return axes
