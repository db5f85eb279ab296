"""Pictures of an atlas. Each takes and returns Matplotlib axes."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from grenander.models.errors import InputError
from grenander.workflow.atlas.result import Atlas
from grenander.workflow.drawing import LINES, or_new
from grenander.workflow.result import variable


def _flat_view(atlas: Atlas, images: np.ndarray) -> np.ndarray:
    """(row, column, [y,] x, channel) on a scale of 0 to 1: a volume by its middle slice."""
    grid = atlas.splines.grid_shape
    view = images.reshape(*images.shape[:2], *grid, -1)
    for side in grid[:-2]:
        view = view[:, :, side // 2]
    low, high = np.quantile(
        variable(atlas.tree, "observed_data/images").values.astype(float), [0, 1]
    )
    return (view - low) / (high - low)


def plot_grid(
    atlas: Atlas,
    axes: Axes,
    images: np.ndarray,
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
) -> Axes:
    """(row, column, *image shape) images side by side. Missing ones (NaN) stay blank."""
    view = _flat_view(atlas, images)
    count, across = view.shape[:2]
    if view.ndim == 4:
        along = np.linspace(0.05, 0.95, view.shape[2])
        for row, column in np.ndindex(count, across):
            axes.set_prop_cycle(color=LINES)
            axes.plot(column + along, row + 0.95 - 0.9 * view[row, column], linewidth=1)
        axes.set(xlim=(0, across), ylim=(count, 0))
    else:
        gap = max(1, max(view.shape[2:4]) // 12)
        tiles = np.pad(
            np.clip(view, 0, 1),
            [(0, 0), (0, 0), (gap, gap), (gap, gap), (0, 0)],
            constant_values=np.nan,
        )
        sheet = tiles.transpose(0, 2, 1, 3, 4).reshape(
            count * tiles.shape[2], across * tiles.shape[3], -1
        )
        shown = np.nan_to_num(sheet[..., :3], nan=1) if sheet.shape[-1] >= 3 else sheet[..., 0]
        aspect = tiles.shape[2] / tiles.shape[3]
        axes.imshow(
            shown,
            "gray",
            vmin=0,
            vmax=1,
            extent=(0, across, count, 0),
            aspect=aspect,
            interpolation="nearest",
        )
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows, parse_math=False)
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, parse_math=False)
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=9)
    axes.set_frame_on(False)
    return axes


def component_names(atlas: Atlas) -> list[str]:
    """The class, shortened, with the component's number where a class has several."""
    names = [
        text if len(text := str(label)) <= 16 else f"{text[:15]}…"
        for label in atlas.component_labels
    ]
    if len(names) == len(atlas.labels):
        return names
    return [f"{name} #{index}" for index, name in enumerate(names)]


def heaviest(atlas: Atlas) -> list[int]:
    """As many components as a picture has room for."""
    weights = variable(atlas.tree, "parameters/weight").values
    return sorted(np.argsort(-weights, kind="stable")[:20].tolist())


def plot_templates(atlas: Atlas, axes: Axes | None = None) -> Axes:
    """A column for each class, and a row for each of its components."""
    axes = or_new(axes, 9, 3.2)
    members = [atlas.templates[atlas.component_labels == label] for label in atlas.labels]
    images = np.full((max(map(len, members)), len(members), *atlas.image_shape), np.nan)
    for column, templates in enumerate(members):
        images[: len(templates), column] = templates
    names = [str(label)[:12] for label in atlas.labels]
    if len(members) == 1:
        return plot_grid(atlas, axes, images.swapaxes(0, 1))
    return plot_grid(atlas, axes, images, columns=names)


def plot_samples(
    atlas: Atlas, axes: Axes | None = None, components: Sequence[int] = (), each: int = 5
) -> Axes:
    """For each component: training images, the model's fits to them, and new draws."""
    axes = or_new(axes, 9, 3.2)
    components = components or heaviest(atlas)
    draws = atlas.tree["deformations"].to_dataset().isel(chain=0, draw=-1)
    observed = variable(atlas.tree, "observed_data/images").values.reshape(-1, *atlas.image_shape)
    images = np.full((len(components), 3, each + 1, *atlas.image_shape), np.nan)
    for row, component in zip(images, components, strict=True):
        members = np.flatnonzero(draws["component"].values == component)[:each]
        row[0, : len(members)] = observed[members]
        deformations = draws["deformation"].values[np.resize(members, each)]
        row[1, : len(members)] = atlas.render(component, deformations)[: len(members)]
        row[2, :each] = atlas.sample(each, component=component, seed=component)[0]
    columns = [
        title * (index == each // 2)
        for title in ("Training images", "Fitted", "New draws")
        for index in range(each + 1)
    ]
    rows = [component_names(atlas)[component] for component in components]
    return plot_grid(
        atlas, axes, images.reshape(len(rows), -1, *atlas.image_shape)[:, :-1], rows, columns[:-1]
    )


def plot_modes(atlas: Atlas, axes: Axes | None = None, components: Sequence[int] = ()) -> Axes:
    """Each component's template, pushed along its first modes by −2 to 2 standard deviations."""
    axes = or_new(axes, 9, 3.2)
    components = components or heaviest(atlas)
    count, steps = min(3, math.prod(atlas.splines.mode_shape)), np.arange(-2, 3)
    images = np.full((len(components), count, len(steps) + 1, *atlas.image_shape), np.nan)
    for row, component in zip(images, components, strict=True):
        for tiles, mode in zip(
            row, atlas.principal_modes(component, count)["deformation"].values, strict=True
        ):
            tiles[:-1] = atlas.render(component, np.outer(steps, mode))
    columns = [
        f"Mode {mode + 1}" * (index == 2)
        for mode in range(count)
        for index in range(len(steps) + 1)
    ]
    rows = [component_names(atlas)[component] for component in components]
    return plot_grid(
        atlas, axes, images.reshape(len(rows), -1, *atlas.image_shape)[:, :-1], rows, columns[:-1]
    )


def plot_bands(atlas: Atlas, axes: Axes | None = None, components: Sequence[int] = ()) -> Axes:
    """Pixelwise posterior quantiles of the templates of a fully Bayesian fit."""
    axes = or_new(axes, 9, 3.2)
    if "template" not in atlas.tree["posterior"].data_vars:
        raise InputError("Only a Bayesian fit has bands. Fit with bayesian=True.")
    components = components or heaviest(atlas)
    draws = variable(atlas.tree, "posterior/template").isel(component=list(components))
    bands = np.quantile(draws.values, [0.05, 0.5, 0.95], axis=(0, 1))
    names = [component_names(atlas)[component] for component in components]
    return plot_grid(atlas, axes, bands, ["5%", "median", "95%"], names)
