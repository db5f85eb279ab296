"""Pictures of cutset results. Each takes and returns Matplotlib axes."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Circle
from matplotlib.patheffects import withStroke
from numpy.typing import ArrayLike

from grenander.inference.cutset.outline import lengths
from grenander.models.cutset import cut_edges
from grenander.models.errors import InputError
from grenander.workflow.cutset.arc_result import ArcResult
from grenander.workflow.cutset.comparison import Comparison
from grenander.workflow.cutset.hypotheses import NO_CUT
from grenander.workflow.cutset.smoothing import Smoothing
from grenander.workflow.drawing import BLUE, LINES, RED, or_new
from grenander.workflow.result import variable

_COLOURS = (RED, "#ffffff", "#cc79a7", "#56b4e9", "#f0e442", "#e69f00")  # Okabe and Ito's
_OUTLINE = [withStroke(linewidth=2.8, foreground="black")]


def with_units(name: object, array: xr.DataArray) -> str:
    return f"{name} ({array.attrs['units']})" if array.attrs.get("units") else str(name)


def _frame(axes: Axes, values: xr.DataArray) -> None:
    axes.set_xlabel(with_units("x", values["x"]), parse_math=False)
    axes.set_ylabel(with_units("y", values["y"]), parse_math=False)
    axes.set_aspect("equal")
    if values.attrs.get("picture") and not axes.yaxis_inverted():
        axes.invert_yaxis()
    axes.locator_params("x", nbins=4)  # longitudes and eastings are long
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())  # curves may run off the field


def show_field(axes: Axes, values: xr.DataArray, name: object, **style: Any) -> Axes:
    """A (y, x) grid, or scattered points."""
    low, high = np.nanquantile(values, [0.002, 0.998])
    style = {"cmap": "viridis", "vmin": low, "vmax": high, "rasterized": True, **style}
    if "point" in values.dims:
        size = np.clip(30_000 / values.size, 1, 30)
        marks: Any = axes.scatter(values["x"], values["y"], size, values, linewidths=0, **style)
    else:
        marks = axes.pcolormesh(values["x"], values["y"], values, **style)
    axes.figure.colorbar(marks, ax=axes, shrink=0.8).set_label(
        with_units(name, values), parse_math=False
    )
    _frame(axes, values)
    return axes


def plot_cut_segments(
    shape: tuple[int, ...], curves: Sequence[ArrayLike], axes: Axes | None = None
) -> Axes:
    """The lattice's edges that the curves cut, as in the paper's figure 3."""
    axes = or_new(axes)
    axes.add_collection(LineCollection(list(cut_edges(shape, curves)[..., ::-1]), colors=BLUE))
    axes.add_collection(LineCollection(curves, colors=RED, linewidths=0.6))
    axes.set(
        xlim=(-0.5, shape[1] - 0.5),
        ylim=(-0.5, shape[0] - 0.5),
        xlabel="x",
        ylabel="y",
        aspect="equal",
    )
    return axes


def plot_field(
    result: Comparison | ArcResult | Smoothing, axes: Axes | None = None, component: int = 0
) -> Axes:
    """The field as measured, with its curves. Of rival hypotheses, the best one is solid."""
    axes = or_new(axes)
    values = variable(result.tree, "measured/field")[component]
    show_field(
        axes,
        values,
        values["component"].item(),
        cmap="gray" if values.attrs.get("picture") else "viridis",
    )
    if not isinstance(result, Comparison):
        axes.add_collection(LineCollection(result.curves, colors=RED, linewidths=1.2))
        return axes
    names = [name for name in result.table.index if name != NO_CUT]
    handles = []
    for rank, (name, colour) in enumerate(zip(names, cycle(_COLOURS))):
        for curve in result.curves(name):
            (line,) = axes.plot(
                *curve.T,
                color=colour,
                linestyle="-" if name == result.table.index[0] else "--",
                zorder=3 + len(names) - rank,
                path_effects=_OUTLINE,
            )
        handles.append(line)
    legend = axes.legend(
        handles, names, loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return axes


def plot_residuals(
    result: Comparison | ArcResult | Smoothing, axes: Axes | None = None, component: int = 0
) -> Axes:
    """Each site's standardised error when the others predict it. Outliers are marked ×."""
    axes = or_new(axes)
    home = "hypotheses/0/" * isinstance(result, Comparison)
    values = variable(result.tree, f"{home}residuals/field")[component]
    show_field(axes, values, "leave-one-out residual (sd)", cmap="RdBu_r", vmin=-5, vmax=5)
    if "outlier" in result.tree["observed_data"]:
        rows, columns = np.nonzero(variable(result.tree, "observed_data/outlier").values[component])
        axes.plot(
            values["x"][columns], values["y"][rows], "kx", markersize=2.5, markeredgewidth=0.6
        )
    return axes


def plot_arcs(fit: ArcResult, axes: Axes | None = None) -> Axes:
    """Draws of the arcs, and the 90% region of each end, close up."""
    axes = or_new(axes)
    for points in fit.draws[:: len(fit.draws) // 150 + 1].swapaxes(0, 1):
        axes.add_collection(LineCollection(list(points), colors=BLUE, alpha=0.12, linewidths=0.8))
    for x, y, radius in fit.ends.values:
        axes.add_patch(Circle((x, y), radius, fill=False, color=RED, zorder=3))
    axes.autoscale()
    _frame(axes, variable(fit.tree, "measured/field"))
    return axes


def plot_edge_probabilities(fit: ArcResult, axes: Axes | None = None) -> Axes:
    """Each edge, shaded by its probability of being cut."""
    axes = or_new(axes)
    chances = variable(fit.tree, "edges/probability").values
    rows, columns, down = np.nonzero(chances > 0.01)
    first = np.stack([columns, rows], axis=1)
    segments = fit.frame.from_lattice(np.stack([first, first + np.eye(2)[down]], axis=1))
    edges = LineCollection(
        list(segments), array=chances[rows, columns, down], cmap="Blues", clim=(0, 1)
    )
    axes.figure.colorbar(
        axes.add_collection(edges), ax=axes, shrink=0.8, label="probability of being cut"
    )
    axes.autoscale()
    _frame(axes, variable(fit.tree, "measured/field"))
    return axes


def plot_jump(fit: ArcResult, axes: Axes | None = None, component: int = 0) -> Axes:
    """The step across each arc, its left less its right, with a 90% band."""
    axes = or_new(axes)
    if "jumps" not in fit.tree.children:
        raise InputError("There is no arc to show the jump of.")
    jumps, measured = (
        variable(fit.tree, "jumps/jump")[:, :, component],
        variable(fit.tree, "measured/field"),
    )
    for arc, curve in enumerate(fit.curves):
        distances = jumps["along"].values * lengths(curve)
        low, middle, high = np.quantile(jumps.isel(arc=arc), [0.05, 0.5, 0.95], axis=0)
        colour = LINES[arc % len(LINES)]
        axes.plot(distances, middle, color=colour, label=f"arc {arc}")
        axes.fill_between(distances, low, high, color=colour, alpha=0.3, linewidth=0)
    axes.axhline(0, color="grey", linewidth=0.6)
    axes.set_xlabel(with_units("distance from the first end", measured["x"]), parse_math=False)
    name, like = jumps["component"].item(), jumps
    if not jumps.attrs:  # a tear's opening and slip have units of their own
        name, like = f"jump in {name}", measured
    axes.set_ylabel(with_units(name, like), parse_math=False)
    if len(fit.curves) > 1:
        axes.legend(frameon=False)
    return axes


def plot_smoothed(
    smoothing: Smoothing, axes: Axes | None = None, component: int = 0, what: str = "mean"
) -> Axes:
    """The posterior "mean" or "sd"."""
    axes = or_new(axes)
    values = variable(smoothing.tree, f"field/{what}")[component]
    show_field(
        axes,
        values,
        f"{what} of {values['component'].item()}",
        cmap="viridis" if what == "mean" else "magma",
    )
    return axes
