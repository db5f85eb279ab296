"""Pictures of a comparison. Each takes and returns Matplotlib axes."""

from itertools import cycle

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from grenander.workflow.cutset.result import NO_CUT, Comparison
from grenander.workflow.result import variable

_COLOURS = ("#d55e00", "#ffffff", "#cc79a7", "#56b4e9", "#f0e442", "#e69f00")  # Okabe and Ito's


def _label(name: object, array: xr.DataArray) -> str:
    return f"{name} ({array.attrs['units']})" if array.attrs.get("units") else str(name)


def _show(axes: Axes, values: xr.DataArray, label: str, **style: object) -> None:
    mesh = axes.pcolormesh(values["x"], values["y"], values, rasterized=True, **style)  # type: ignore[arg-type]
    axes.figure.colorbar(mesh, ax=axes, shrink=0.8).set_label(label, parse_math=False)
    axes.set_xlabel(_label("x", values["x"]), parse_math=False)
    axes.set_ylabel(_label("y", values["y"]), parse_math=False)
    axes.set_aspect("equal")
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())  # curves may run off the field


def plot_field(comparison: Comparison, axes: Axes, component: int = 0) -> Axes:
    """The field as measured, with every hypothesis; the best one is solid."""
    values = variable(comparison.tree, "measured/field")[component]
    _show(
        axes,
        values,
        _label(values["component"].item(), values),
        cmap="viridis",
        vmin=np.quantile(values, 0.002),
        vmax=np.quantile(values, 0.998),
    )
    names = [name for name in comparison.table.index if name != NO_CUT]
    handles = []
    for rank, (name, colour) in enumerate(zip(names, cycle(_COLOURS))):
        for curve in comparison.curves(name):
            (line,) = axes.plot(
                *curve.T,
                color=colour,
                linestyle="-" if name == comparison.table.index[0] else "--",
                zorder=3 + len(names) - rank,
                path_effects=[withStroke(linewidth=2.8, foreground="black")],
            )
        handles.append(line)
    legend = axes.legend(
        handles, names, loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return axes


def plot_residuals(comparison: Comparison, axes: Axes, component: int = 0) -> Axes:
    """Each pixel's standardised error when the best hypothesis predicts it from the others."""
    values = variable(comparison.tree, "hypotheses/0/residuals/field")[component]
    _show(axes, values, "leave-one-out residual (sd)", cmap="RdBu_r", vmin=-5, vmax=5)
    return axes
