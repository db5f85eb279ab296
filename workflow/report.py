"""The one report design: a verdict, pictures, then diagnostics."""

import base64
import io
import math
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import matplotlib as mpl
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from grenander.inference.diagnostics import ChainDiagnostics, Limits, failures
from grenander.workflow.result import Result


class Section(NamedTuple):
    title: str
    text: str
    table: pd.DataFrame | None = None
    picture: str | None = None  # from `picture`


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, bbox_inches="tight")
    return base64.b64encode(buffer.getvalue()).decode()


def picture(draw: Callable[[Figure], Any], width: float, height: float) -> str:
    figure = Figure(figsize=(width, height), layout="constrained")
    draw(figure)
    return _png(figure)


def trace_picture(tree: xr.DataTree, names: Sequence[str], coords: Mapping[str, Any]) -> str:
    """ArviZ's trace plot, with divergences marked."""
    import arviz as az
    import matplotlib.pyplot as plt

    panels = sum(tree["posterior"][name].sel(coords).isel(chain=0, draw=0).size for name in names)
    columns = panels if panels <= 5 else 4
    with mpl.rc_context({"text.parse_math": False, "font.size": 8}), plt.ioff():
        figure = (
            az.plot_trace(
                tree,
                var_names=list(names),
                coords=dict(coords),
                backend="matplotlib",
                col_wrap=columns,
                figure_kwargs={
                    "figsize": (10, 1.9 * math.ceil(panels / columns)),
                    "layout": "constrained",
                },
            )
            .viz["figure"]
            .item()
        )
        try:
            return _png(figure)
        finally:
            plt.close(figure)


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


def explain_limits(limits: Limits, *, hmc: bool = True) -> str:
    return (
        f"R-hat compares four chains and should be at most {limits.rhat}. ESS is how many"
        f" independent draws they are worth, and should be at least {limits.ess:.0f}."
    ) + hmc * (
        " A divergence is an HMC move that broke down; at most"
        f" {limits.divergent_share:.0%} of moves should."
    )


def render(title: str, result: Result, sections: Sequence[Section]) -> str:
    source = (
        resources.files("grenander.workflow").joinpath("report.html").read_text(encoding="utf-8")
    )
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    return template.render(title=title, result=result, sections=sections)
