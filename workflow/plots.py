"""Every picture of a result. Each takes Matplotlib axes, or makes them, and returns them."""

from grenander.workflow.anatomy.plots import plot_anatomy
from grenander.workflow.atlas.plots import plot_bands, plot_modes, plot_samples, plot_templates
from grenander.workflow.cutset.plots import (
    plot_arcs,
    plot_cut_segments,
    plot_edge_probabilities,
    plot_field,
    plot_jump,
    plot_residuals,
    plot_smoothed,
)
from grenander.workflow.drawing import plot_trace
from grenander.workflow.tear.plots import plot_displacement, plot_gaps, plot_torn_template

__all__ = [
    "plot_anatomy",
    "plot_arcs",
    "plot_bands",
    "plot_cut_segments",
    "plot_displacement",
    "plot_edge_probabilities",
    "plot_field",
    "plot_gaps",
    "plot_jump",
    "plot_modes",
    "plot_residuals",
    "plot_samples",
    "plot_smoothed",
    "plot_templates",
    "plot_torn_template",
    "plot_trace",
]
