"""Pictures on an anatomical atlas's grid."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from grenander.workflow.anatomy.result import AnatomicalAtlas
from grenander.workflow.drawing import BLUE, or_new
from grenander.workflow.io.scan import Scan


def show_slice(
    grid: Scan,
    axes: Axes,
    image: np.ndarray,
    name: str = "",
    across: int | None = None,
    **style: Any,
) -> Axes:
    """A volume is shown by its middle slice `across` an axis. With a `name` it has a colour bar."""
    image, spans = image.reshape(*grid.shape, -1).mean(axis=-1), list(grid.bounds().T)
    upright = grid.form == "nifti"  # whose first axis runs along the page, and second up it
    labels = [f"{one} (mm)" for one in "xyz"] if upright else list("zyx"[-image.ndim :])
    if image.ndim == 1:
        axes.plot(np.linspace(spans[0][0], spans[0][1], len(image)), image, color=BLUE)
        axes.set(xlabel="place", ylabel=name or "value")
        return axes
    if image.ndim == 3:
        across = int(np.argmin(grid.shape)) if across is None else across
        image = image.take(grid.shape[across] // 2, across)
        del spans[across], labels[across]
    extent = (*spans[0], *spans[1]) if upright else (*spans[1], *spans[0][::-1])
    shown = axes.imshow(np.rot90(image) if upright else image, extent=extent, **style)
    axes.set(xlabel=labels[not upright], ylabel=labels[upright])
    if name:
        axes.figure.colorbar(shown, ax=axes, shrink=0.8, label=name)
    return axes


def plot_anatomy(
    atlas: AnatomicalAtlas,
    axes: Axes | None = None,
    image: np.ndarray | None = None,
    across: int | None = None,
) -> Axes:
    """The template, or another `image` on its grid. A volume's middle slice `across` an axis."""
    low, high = np.nanquantile(atlas.templates, [0.002, 0.998])
    shown = atlas.templates[0] if image is None else image
    return show_slice(
        atlas.space.as_scan(), or_new(axes), shown, "", across, cmap="gray", vmin=low, vmax=high
    )
