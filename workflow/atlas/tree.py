"""A fit as the labelled groups of a DataTree, and the model back out of them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr

from grenander.inference.template.fit import Fit
from grenander.models.template import Component, Splines
from grenander.models.template.classes import BANDS
from grenander.workflow.atlas.images import Intensity, axis_names
from grenander.workflow.atlas.training import Training
from grenander.workflow.result import variable

_SAMPLE_DIMS = ("chain", "draw")
_render = jax.jit(Splines.render)


def _coefficient_names(splines: Splines) -> list[str]:
    axes = axis_names(len(splines.pixels))
    names = [
        f"d{axes[axis]}_{'_'.join(map(str, mode))}"
        for axis, *mode in np.ndindex(splines.mode_shape)
    ]
    return names + ["gain", "offset"] * splines.photometry


def _undeformed(splines: Splines, coefficients: np.ndarray) -> np.ndarray:
    """(…, *control grid, channel) coefficients as (…, *grid, channel) images."""
    sets, still = (
        coefficients.shape[: -len(splines.pixels) - 1],
        np.zeros(splines.deformation_size, "f"),
    )
    images = [_render(splines, coefficients[index], still) for index in np.ndindex(sets)]
    return np.reshape(jax.device_get(images), sets + images[0].shape)


def _joined[Tree](parts: Sequence[Tree], axis: int = 0) -> Tree:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=axis), *parts)


def _by_class(parts: Sequence[NamedTuple], *dims: str) -> dict[str, tuple]:
    stacked = jax.tree.map(lambda *arrays: np.stack(arrays, axis=-1), *parts)
    return {name: ((*dims, "class_name"), values) for name, values in stacked._asdict().items()}


def _spline_group(splines: Splines, coefficients: np.ndarray, intensity: Intensity) -> xr.Dataset:
    axes = axis_names(len(splines.pixels))
    variables: dict[str, tuple] = {
        "coefficients": (
            ("component", *(f"knot_{axis}" for axis in axes), "channel"),
            coefficients,
        ),
        "width": ("axis", np.array(splines.widths)),
        "background": ("channel", intensity.background),
        "scale": ((), intensity.scale),
    }
    coords: dict[str, object] = {"axis": axes}
    for axis, pixels, knots, modes in zip(
        axes, splines.pixels, splines.control_points, splines.modes, strict=True
    ):
        variables[f"modes_{axis}"] = (axis, f"mode_{axis}"), np.asarray(modes)
        coords |= {axis: np.asarray(pixels), f"knot_{axis}": np.asarray(knots)}
    return xr.Dataset(variables, coords, {"photometry": int(splines.photometry)})


def atlas_groups(training: Training, splines: Splines, fit: Fit) -> dict[str, xr.Dataset]:
    intensity, runs = training.intensity, [one.run for one in fit.classes]
    picture = (*axis_names(len(splines.pixels)), "channel")
    weights, components = _joined([run.state.parameters for run in runs])
    counts = [len(run.state.parameters.weights) for run in runs]
    firsts, sizes = np.cumsum(counts) - counts, [run.size for run in runs]
    draws = [one.draws for one in fit.classes]
    chains, length = draws[0].weights.shape[:2]

    by_class = {"class_name": training.names}
    by_component = {
        "component": np.arange(sum(counts)),
        "component_class": ("component", np.repeat(training.names, counts)),
    }
    by_image = {
        "image": np.concatenate(training.members),
        "image_class": ("image", np.repeat(training.names, sizes)),
    }
    by_draw = {"chain": np.arange(chains), "draw": np.arange(length)}
    coefficients = {"coefficient": _coefficient_names(splines)}

    parameters = xr.Dataset(
        {
            "template": (
                ("component", *picture),
                intensity.restore(_undeformed(splines, components.template)),
            ),
            "deformation_covariance": (
                ("component", "coefficient", "other_coefficient"),
                components.deformation_covariance,
            ),
            "noise_sd": (
                "component",
                np.sqrt(components.noise_variance.astype(float)) * intensity.scale,
            ),
            "weight": ("component", weights),
            "images": ("class_name", sizes),
            "deformation_scale": ("band", fit.scales),
            "temperature": fit.temperature,
            "noise_floor_sd": np.sqrt(runs[0].population.prior.noise_floor) * intensity.scale,
        },
        by_class
        | by_component
        | coefficients
        | {"other_coefficient": coefficients["coefficient"], "band": list(BANDS)},
        {"image_shape": training.image_shape},
    )

    watched = xr.Dataset(
        _by_class([one.watched for one in draws], *_SAMPLE_DIMS), by_draw | by_class
    )
    trace = xr.Dataset(
        _by_class([one.trace for one in fit.classes], "iteration"),
        by_class,
        {"burn_in": fit.burn_in},
    )
    trace["truncations"] = "class_name", [int(run.state.truncations) for run in runs]
    for group in (watched, trace):
        group["misfit"] = group["misfit"] * intensity.scale
    posterior = watched[["misfit", "shape_spread"]]
    if draws[0].templates.size:
        templates, variances, shares = _joined(
            [(one.templates, one.noise_variances, one.weights) for one in draws], 2
        )
        dims = (*_SAMPLE_DIMS, "component")
        posterior = posterior.assign_coords(by_component).assign(
            template=(
                (*dims, *picture),
                intensity.restore(_undeformed(splines, templates)).astype(np.float32),
            )
        )
        # ArviZ has nothing to say of a constant, so these stand here only if they vary.
        for name, values in (
            ("noise_sd", np.sqrt(variances) * intensity.scale),
            ("weight", shares),
        ):
            if np.ptp(values, axis=(0, 1)).any():
                posterior[name] = dims, values

    deformations, labels = _joined(
        [(one.deformations, one.labels + first) for one, first in zip(draws, firsts, strict=True)],
        2,
    )
    explained = np.concatenate([run.explained() for run in runs])
    held_out = {
        "log_likelihood": (
            ("image", "class_name"),
            fit.held_out - training.images[0].size * np.log(intensity.scale),
        ),
        "shortfall": ("image", fit.shortfalls),
        "true_class": ("image", training.names[fit.held_out_classes]),
    }
    return {
        "parameters": parameters,
        "splines": _spline_group(splines, components.template, intensity),
        "posterior": posterior,
        "sample_stats": watched[["acceptance_rate", "divergences"]].assign(
            diverging=watched["divergences"].any("class_name")
        ),
        "deformations": xr.Dataset(
            {
                "deformation": ((*_SAMPLE_DIMS, "image", "coefficient"), deformations),
                "component": ((*_SAMPLE_DIMS, "image"), labels),
            },
            by_draw | {"draw": np.arange(labels.shape[1])} | by_image | coefficients,
        ),
        "saem": trace,
        "validation": xr.Dataset(held_out, by_class),
        "images": xr.Dataset({"explained": ("image", explained)}, by_image),
        "observed_data": xr.Dataset({"images": (("image", *picture), training.images)}, by_image),
    }


def stored_splines(tree: xr.DataTree) -> Splines:
    group = tree["splines"].to_dataset()
    axes = group["axis"].values.tolist()

    def each(prefix: str) -> tuple:
        return tuple(group[prefix + axis].values.astype(np.float32) for axis in axes)

    widths = tuple(group["width"].values.astype(np.float32))
    return Splines(each(""), each("knot_"), widths, each("modes_"), bool(group.attrs["photometry"]))


def stored_intensity(tree: xr.DataTree) -> Intensity:
    return Intensity(
        variable(tree, "splines/background").values, variable(tree, "splines/scale").item()
    )


def stored_components(tree: xr.DataTree) -> list[Component]:
    arrays = (
        variable(tree, "splines/coefficients").values,
        variable(tree, "parameters/deformation_covariance").values,
        (variable(tree, "parameters/noise_sd").values / stored_intensity(tree).scale) ** 2,
    )
    return [
        Component(*one) for one in zip(*(array.astype(np.float32) for array in arrays), strict=True)
    ]
