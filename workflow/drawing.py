"""What all pictures share."""

from matplotlib.axes import Axes

from grenander.workflow.result import Result, variable

# Okabe and Ito's colours, which most colour-blind people can tell apart.
BLUE, RED, GREEN, ORANGE, PINK = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7"
LINES = (BLUE, RED, GREEN, ORANGE, PINK)


def or_new(axes: Axes | None, width: float = 6.0, height: float = 4.4) -> Axes:
    if axes is not None:
        return axes
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(width, height), layout="constrained")[1]


def plot_trace(result: Result, axes: Axes | None = None, name: str = "misfit") -> Axes:
    """A fitted template's `misfit` or `shape_spread` over the SAEM iterations, a line a class."""
    axes, trace = or_new(axes, 6, 3), variable(result.tree, f"saem/{name}")
    axes.plot(trace["iteration"], trace, color=BLUE, linewidth=0.9, alpha=0.8)
    axes.axvline(result.tree["saem"].attrs.get("burn_in", 0), color="grey", linestyle="--")
    axes.set(
        xlabel="SAEM iteration", ylabel=name.replace("_", " "), ylim=(0, 1.1 * trace.max().item())
    )
    return axes
