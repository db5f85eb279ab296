"""From a template and an image to the groups of a `TearFit`."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from grenander.inference.cutset import outline
from grenander.inference.parallel import announcer
from grenander.inference.tear import search
from grenander.inference.tear.banks import crossing_variance
from grenander.inference.tear.pair import Pair, filled
from grenander.inference.tear.registration import Registration
from grenander.models.curves import arc_lengths, as_xy, padded, union, without_repeats
from grenander.models.robust import level_of
from grenander.models.tear.model import displacement
from grenander.workflow.anatomy.result import AnatomicalAtlas
from grenander.workflow.atlas.result import Atlas
from grenander.workflow.cutset.curves import curves_group
from grenander.workflow.cutset.frame import Frame
from grenander.workflow.cutset.hypotheses import NO_CUT
from grenander.workflow.cutset.sides import interpolated, jumps_across
from grenander.workflow.cutset.tree import arc_groups
from grenander.workflow.result import variable
from grenander.workflow.tear.result import TearFit

_FIELD_DRAWS, _STATIONS = 160, 41
_PIXELS = {"units": "pixels"}


def atlas_template(tree: xr.DataTree, image: np.ndarray) -> np.ndarray:
    """Of several templates, the one under which the image is most probable."""
    if tree.attrs["kind"] == AnatomicalAtlas.kind:
        return AnatomicalAtlas(tree).templates[0]
    if tree.attrs["kind"] != Atlas.kind:
        return variable(tree, "parameters/template").values
    if len((atlas := Atlas(tree)).templates) == 1:
        return atlas.templates[0]
    alike = (
        filled(image)[..., None].repeat(atlas.image_shape[-1], -1)
        if len(atlas.image_shape) > 2
        else filled(image)
    )
    return atlas.templates[atlas.register(alike)["log_likelihood"].values.argmax()]


def _draws(rng: np.random.Generator, found: Registration) -> np.ndarray:
    """Of the displacement about its mode, given the tears: (draw, axis, y, x)."""
    parts = [found.law.errors(rng, _FIELD_DRAWS // 4)[:2] for _ in range(4)]
    fields, terms = map(np.concatenate, zip(*parts, strict=True))
    poses = terms[:, : found.state.latent.pose.size].reshape(len(terms), 2, -1)
    return np.array(
        [displacement(found.state.parameters, *one) for one in zip(fields, poses, strict=True)]
    )


def _jumps(draws: np.ndarray, curves: Sequence[np.ndarray]) -> xr.Dataset:
    stations, jumps = np.linspace(0, 1, _STATIONS), []
    for curve in curves:
        points, fields = curve @ [1, 1j], draws.reshape(-1, *draws.shape[2:])
        steps, ahead = jumps_across(fields, points, stations * arc_lengths(points)[-1], curves, 1)
        turned = (steps[1::2] + 1j * steps[::2]) / ahead
        jumps.append(np.stack([turned.imag, turned.real], axis=1))
    jump = ("sample", "arc", "component", "along"), np.stack(jumps, axis=1), _PIXELS
    return xr.Dataset({"jump": jump}, {"component": ["opening", "slip"], "along": stations})


def _groups(
    rng: np.random.Generator,
    pair: Pair,
    found: search.Found,
    measured: xr.DataArray,
    level: np.ndarray,
) -> dict[str, xr.Dataset]:
    block, shape, state = pair.block, pair.lattice.shape, found.registration.state
    frame = Frame(np.full(2, (block - 1) / 2), np.full(2, 1.0 * block), shape)
    whole = [as_xy(one) for one in found.lines]
    curves = [without_repeats(outline.within(shape, one)) for one in whole]
    moves, errors = block * state.displacement, block * _draws(rng, found.registration)
    variance = np.mean(errors**2, axis=0)
    groups = {"curves": curves_group([frame.from_lattice(one) for one in curves])}
    if found.tears:
        cutsets = list(map(union, zip(*(one.cutsets for one in found.tears), strict=True)))
        points = np.moveaxis(padded([one.draws for one in found.tears]), 0, 2)
        groups |= arc_groups(frame, measured, points, cutsets)
        chances = outline.edge_probabilities(shape, cutsets)
        variance += sum(crossing_variance(moves, one, chances) for one in found.lines)
    if curves:
        groups["jumps"] = _jumps(moves + errors, curves)

    fields = np.concatenate([moves, np.sqrt(variance)])
    if block > 1:
        pixels = frame.to_lattice(np.indices(measured.shape[1:])[::-1].reshape(2, -1).T)
        fields = interpolated(fields, pixels, whole).reshape(-1, *measured.shape[1:])
    law, dims = found.registration.law, ("direction", "y", "x")
    groups["registration"] = xr.Dataset(
        {
            "displacement": (dims, fields[:2], _PIXELS),
            "sd": (dims, fields[2:], _PIXELS),
            "sigma": ("direction", block * np.median(state.parameters.sigma, axis=(1, 2))),
            "relative_noise": np.median(state.parameters.noise),
            "settled": int(found.registration.settled),
        },
        {"direction": ["rows", "columns"], "y": measured["y"], "x": measured["x"]},
    )

    def on_lattice(**values: np.ndarray) -> xr.Dataset:
        arrays = {name: (measured.dims, one[None], measured.attrs) for name, one in values.items()}
        return xr.Dataset(arrays, {"component": ["image"]} | frame.coords(measured))

    return groups | {
        "observed_data": on_lattice(
            field=pair.image * level[1] + level[0],
            fitted=law.picture * level[1] + level[0],
            gap=np.where(law.seen, 1 - law.shown, np.nan),
        ),
        "residuals": on_lattice(field=law.standardised()),
    }


def fitted(
    template: np.ndarray,
    measured: xr.DataArray,
    given: dict[str, list[np.ndarray]],
    settings: dict[str, Any],
    *,
    progress: bool,
) -> TearFit:
    """See `fit_tear`. `given` are the hypotheses, no cut first; without any, tears are sought."""
    rng, block = np.random.default_rng(settings["seed"]), settings["block"]
    image, announce = measured.values[0], announcer(progress)
    own, level = level_of(template), level_of(image)
    with jax.enable_x64(True), threadpool_limits(1, user_api="blas"):
        pair = Pair((template - own[0]) / own[1], (image - level[0]) / level[1], block)
        if given:
            announce("Weighing the curves")
            rivals = [
                [(one - (block - 1) / 2) / block @ [1, 1j] for one in each]
                for each in given.values()
            ]
            found, names = (
                search.weigh_tears(rng, pair, rivals, known=settings["arcs"] == "known"),
                list(given),
            )
        else:
            count = None if settings["arcs"] == "auto" else settings["arcs"]
            found = search.find_tears(rng, pair, count, settings["draws"], announce)
            names = [
                NO_CUT,
                *(f"{one} tear{'s' * (one > 1)}" for one in range(1, len(found.evidence))),
            ]
        groups = _groups(rng, pair, found, measured, level)
    values, errors = np.transpose(found.evidence)
    values -= np.isfinite(pair.image).sum() * np.log(level[1])
    groups["evidence"] = xr.Dataset(
        {
            "log_evidence": ("name", values),
            "standard_error": ("name", errors),
            "used": ("name", np.arange(len(names)) == found.chosen),
        },
        {"name": names},
    )
    groups["measured"] = xr.Dataset(
        {"field": measured, "template": (("template_y", "template_x"), template)}
    )
    return TearFit.from_groups(groups, settings)
