"""The one report design: a verdict, pictures, then diagnostics."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import matplotlib as mpl
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from grenander.inference.diagnostics import ChainDiagnostics, Limits, failures
from grenander.workflow.drawing import LINES, plot_trace
from grenander.workflow.result import Result, Verdict


class Section(NamedTuple):
    title: str
    text: str
    table: pd.DataFrame | None = None
    picture: str | None = None  # from `picture`


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.set_dpi(110)
    if layout := figure.get_layout_engine():  # left to `savefig`, it would draw everything twice
        layout.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(buffer, format="png", dpi="figure")
    return base64.b64encode(buffer.getvalue()).decode()


def picture(draw: Callable[[Figure], Any], width: float, height: float) -> str:
    figure = Figure(figsize=(width, height), layout="constrained")
    draw(figure)
    return _png(figure)


def _by_arviz(plot: str, tree: xr.DataTree, size: tuple[float, float], **options: Any) -> str:
    import arviz_plots
    import matplotlib.pyplot as plt

    style: Any = {"text.parse_math": False, "font.size": 8, "axes.prop_cycle": cycler(color=LINES)}
    # What ArviZ would warn of, the verdict says.
    with mpl.rc_context(style), plt.ioff(), warnings.catch_warnings(action="ignore"):
        layout = {"figsize": size, "layout": "constrained"}
        drawn = getattr(arviz_plots, plot)(
            tree, backend="matplotlib", figure_kwargs=layout, **options
        )
        try:
            return _png(drawn.viz["figure"].item())
        finally:
            plt.close(drawn.viz["figure"].item())


def trace_picture(tree: xr.DataTree, names: Sequence[str], coords: Mapping[str, Any]) -> str:
    """ArviZ's trace plot, with divergences marked."""
    panels = sum(tree["posterior"][name].sel(coords).isel(chain=0, draw=0).size for name in names)
    columns = panels if panels <= 5 else 4
    size = 10, 1.9 * math.ceil(panels / columns)
    return _by_arviz(
        "plot_trace", tree, size, var_names=list(names), coords=dict(coords), col_wrap=columns
    )


def predictive_picture(name: str, observed: np.ndarray, replicated: np.ndarray) -> str:
    """ArviZ's check of a quantity's distribution, among (draw, value) ones from the model."""
    groups = {
        "observed_data": xr.Dataset({name: ("value", observed)}),
        "posterior_predictive": xr.Dataset({name: (("chain", "draw", "value"), replicated[None])}),
    }
    tree = xr.DataTree.from_dict(groups)
    return _by_arviz("plot_ppc_dist", tree, (6, 3), kind="ecdf", num_samples=len(replicated))


def residual_check(residuals: xr.DataArray, meaning: str) -> Section:
    """For errors in standard deviations."""
    known = np.sort(residuals.values[np.isfinite(residuals.values)], axis=None)
    shown = known[len(known) // 600 :: len(known) // 300 + 1].clip(-6, 6)
    return Section(
        "Does the model predict the data?",
        f"The distribution of {meaning}, in black, among those that the model expects. Its 90%"
        f" intervals hold {np.mean(np.abs(known) < 1.645):.0%} of them. Heavier tails than"
        " expected mean that odds and intervals are overstated.",
        picture=predictive_picture(
            "residual (sd)", shown, np.random.default_rng(0).normal(size=(20, len(shown)))
        ),
    )


def saem_picture(result: Result) -> str:
    def draw(figure: Figure) -> None:
        for axes, name in zip(figure.subplots(1, 2), ("misfit", "shape_spread"), strict=True):
            plot_trace(result, axes, name)

    return picture(draw, 10, 3)


def diagnostics_table(
    heading: str, found: Mapping[Any, ChainDiagnostics], limits: Limits
) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            heading: name,
            "Worst R-hat": f"{one.rhat:.3f}",
            "Least ESS": f"{one.ess:.0f}",
            "Divergences": f"{one.divergences} of {one.transitions}",
            "Chains": "; ".join(failures(one, limits)) or "agree",
        }
        for name, one in found.items()
    )
    moved = any(one.transitions for one in found.values())
    return table if moved else table.drop(columns="Divergences")


def variation_table(variation: pd.DataFrame) -> pd.DataFrame:
    table = variation.map("{:.2g}".format).rename(columns=str.capitalize)
    return table.reset_index(names="Standard deviation of")


def explain_limits(limits: Limits, *, hmc: bool = True) -> str:
    return (
        f"R-hat compares four chains and should be at most {limits.rhat}. ESS is how many"
        f" independent draws they are worth, and should be at least {limits.ess:.0f}."
    ) + hmc * (
        " A divergence is an HMC move that broke down; at most"
        f" {limits.divergent_share:.0%} of moves should."
    )


def render(title: str, result: Verdict, sections: Sequence[Section]) -> str:
    source = (
        resources.files("grenander.workflow").joinpath("report.html").read_text(encoding="utf-8")
    )
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    return template.render(title=title, result=result, sections=sections)
