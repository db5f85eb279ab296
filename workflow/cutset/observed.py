"""A field as the model sees it: in cells that suit the instrument's resolution, under its priors.

A large, complete grid goes to the spectral solver at full resolution, if in cells it shows neither
uneven roughness nor outliers.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from grenander.inference.cutset import loo, outliers
from grenander.inference.cutset.complete import CompleteComponent
from grenander.inference.cutset.component import Component, fit_all, total_evidence
from grenander.inference.cutset.surveyed import SurveyComponent
from grenander.models.curves import cut_numbers, union
from grenander.models.cutset import Lattice, Measurement
from grenander.models.cutset.cuts import MAX_CUT_EDGES
from grenander.models.cutset.measured import FLAWS, default_priors, is_absent
from grenander.models.cutset.model import roughness
from grenander.models.cutset.resolution import filled_in, filling_errors, noise_correlation_length
from grenander.models.robust import robust_sd
from grenander.workflow.cutset.cells import gather, plane_terms, readings_on
from grenander.workflow.cutset.frame import Frame, cell_side, pixel_sides, working_frame
from grenander.workflow.cutset.options import Options
from grenander.workflow.io.fields import is_grid
from grenander.workflow.priors import encoded, priors_of

MAX_CELLS = 11_000  # to weigh curves: each fit of the parameters takes hundreds of factorisations
_CELLS_A_RESOLUTION = 1.25  # finer cells would only show the smear, and the noise's correlation
_LEAST_CELLS = 16  # a side
_MOST_PLACES = 2**20  # of the grid on which the noise of points is looked at
_EVEN = 0.15  # an unevenness that changes the roughness by about a tenth


class Resolution(NamedTuple):
    """The width over which the instrument smears a jump, and the readings' spacing, as lengths."""

    length: float
    spacing: float
    source: str
    filled: np.ndarray  # the readings that were not measured, but `filled_in`

    @classmethod
    def of(cls, measured: xr.DataArray, given: float | None) -> Resolution:
        frame = (
            Frame.of(measured) if is_grid(measured) else working_frame(measured, 1, _MOST_PLACES)
        )
        spacing = cell_side(measured, frame)
        fields = measured.values
        if not is_grid(measured):
            fields = np.full((len(measured), *frame.shape), np.nan)
            for field, readings in zip(fields, measured, strict=True):
                points, values, _ = readings_on(readings, frame)
                field[*points.round().astype(int).T[::-1]] = values
        if given is not None:
            length, source = given, "as given"
        elif (pixels := noise_correlation_length(fields)) > 1:
            length, source = pixels * spacing, "from the correlation of the noise"
        else:
            length, source = spacing, "the spacing of the data, as the noise shows no wider filter"
        filled = np.zeros(measured.shape[1:], bool)
        if is_grid(measured):
            filled = filled_in(fields, min(length / spacing, min(frame.shape) / _LEAST_CELLS))
        return cls(length, spacing, source, filled)


class Observed(NamedTuple):
    measured: xr.DataArray
    frame: Frame
    components: Sequence[Component]
    planes: np.ndarray  # (component, y, x), taken off the data
    resolution: Resolution

    def edges(self, curves: Sequence[np.ndarray]) -> np.ndarray:
        """Those that curves in the user's coordinates cut."""
        return cut_numbers(self.frame.shape, [self.frame.to_lattice(curve) for curve in curves])

    def under(self, curves: Sequence[np.ndarray]) -> Observed:
        """Fitted under these curves."""
        return self._replace(components=fit_all(self.components, self.edges(curves)))

    def length_prior(self, priors: Mapping[str, Any]) -> tuple[float, float] | None:
        """For an `ArcPrior`."""
        if "length" not in priors:
            return None
        median = np.exp(priors["length"].loc) / cell_side(self.measured, self.frame)
        return float(median), float(priors["length"].scale)

    def labelled(self, values: Sequence[np.ndarray] | np.ndarray) -> xr.DataArray:
        """(component, y, x) values on the lattice."""
        coords = {"component": self.measured["component"].values} | self.frame.coords(self.measured)
        return xr.DataArray(np.array(values), coords, ("component", "y", "x"))

    @property
    def _surveyed(self) -> list[SurveyComponent]:
        return [one for one in self.components if isinstance(one, SurveyComponent)]

    @property
    def _outliers(self) -> np.ndarray:
        flags = np.zeros(self.planes.shape, bool)
        for own, component in zip(flags, self._surveyed, strict=False):
            if component.outliers:
                own[:] = component.outliers.variance > 0
        return flags

    def groups(self) -> dict[str, xr.Dataset]:
        fields = [np.where(one.seen, one.field, np.nan) for one in self.components]
        cells = {
            "field": self.labelled(self.planes + fields).assign_attrs(self.measured.attrs),
            "plane": self.labelled(self.planes),
            "outlier": self.labelled(self._outliers),
            "scale": xr.DataArray(
                [one.measurement.scale for one in self.components], dims="component"
            ),
        }
        if self._surveyed:
            surveys = [component.given_survey for component in self._surveyed]
            for name in ("share", "variance", "steepness"):
                cells[name] = self.labelled([getattr(survey, name) for survey in surveys])
            cells["trend_sd"] = xr.DataArray(
                [one.trend[0, 0, 0] for one in surveys], dims="component"
            )
            laws = [component.law(component.mode) for component in self._surveyed]
            cells["roughness"] = self.labelled([law.sigma for law in laws])
            cells["trend"] = self.labelled([law.mean[1] for law in laws])
        return {
            "observed_data": xr.Dataset(cells),
            "measured": self.measured.to_dataset(name="field"),
        }

    def settings(self) -> dict[str, object]:
        measured, cell = self.measured, cell_side(self.measured, self.frame)
        pixels = self.frame.step / Frame.of(measured).step if is_grid(measured) else [1]
        length, source = self.resolution.length, self.resolution.source
        if cell > 1.01 * length:
            length, source = cell, "the side of the cells that were modelled"
        priors = [component.measurement.priors for component in self.components]
        return {
            "boundary": self.components[0].lattice.boundary,
            "block": round(min(pixels)),
            "smeared": bool(
                max(pixels) > 1.01
                or not _is_complete(measured, self.resolution)
                or self._outliers.any()
            ),
            "filled_in": int(self.resolution.filled.sum()),
            "resolution": length,
            "resolution_source": source,
            "priors": {
                str(name): {site: encoded(prior) for site, prior in own.items()}
                for name, own in zip(measured["component"].values, priors, strict=True)
            },
        }


def _is_complete(measured: xr.DataArray, resolution: Resolution) -> bool:
    """A grid of square pixels, without gaps, even filled ones, or errors of their own."""
    if not is_grid(measured) or "error" in measured.coords:
        return False
    if measured.isnull().any() or resolution.filled.any():
        return False
    return not np.ptp(pixel_sides(measured))


def _given(measured: xr.DataArray, options: Options) -> list[dict[str, Any]]:
    return [priors_of(options.priors, name) for name in measured["component"].values]


def _in_cells(
    measured: xr.DataArray,
    options: Options,
    resolution: Resolution,
    frame: Frame,
    boundary: str,
    curves: Sequence[np.ndarray],
) -> Observed:
    lattice, on_lattice = Lattice(frame.shape, boundary), list(map(frame.to_lattice, curves))
    components, planes = [], []
    weighed = measured
    if resolution.filled.any():
        errors = measured.copy(data=filling_errors(measured.values, resolution.filled))
        weighed = measured.assign_coords(
            error=np.hypot(errors, measured.coords.get("error", 0)).variable
        )
    for readings, given in zip(weighed, _given(measured, options), strict=True):
        field, plane, survey, scale = gather(readings, frame, boundary, on_lattice)
        priors = default_priors(scale, lattice.size, resolution.length / cell_side(measured, frame))
        if not survey.steepness.any():
            priors["smear"] = 0.0
        if not len(cut_numbers(frame.shape, on_lattice)):
            priors["leak"] = 0.0
        if not is_grid(measured) and resolution.length <= resolution.spacing:
            priors["blur"] = 0.0  # scattered points show none
        components.append(
            SurveyComponent(lattice, Measurement(field, priors | given, scale, survey))
        )
        planes.append(plane)
    return Observed(measured, frame, components, np.array(planes), resolution)


def _is_small_on_its_border(observed: Observed) -> bool:
    cells = observed.planes + [np.where(one.seen, one.field, np.nan) for one in observed.components]
    border = np.concatenate([cells[:, [0, -1]], cells.mT[:, [0, -1]]], axis=2)
    return 0 < robust_sd(border) < 0.8 * robust_sd(cells[:, 1:-1, 1:-1])


def observe(
    measured: xr.DataArray,
    options: Options,
    most: int = MAX_CELLS,
    curves: Sequence[np.ndarray] = (),
    finer: float = 1,
) -> Observed:
    """In at most `most` cells, unless the priors are those of the plain model and it can serve.

    Readings keep to their side of `curves`, which may leak. See `working_frame` for `finer`.
    """
    resolution, block = Resolution.of(measured, options.resolution), options.block
    if block is None:
        finest = working_frame(measured, 1, 2**62)
        wanted = round(resolution.length / resolution.spacing / _CELLS_A_RESOLUTION)
        block = max(min(wanted, min(finest.shape) // _LEAST_CELLS), 1)
    frame = working_frame(measured, block, most, finer)

    def with_boundary(boundary: str) -> Observed:
        return _in_cells(measured, options, resolution, frame, boundary, curves)

    observed = with_boundary("free" if options.boundary == "auto" else options.boundary)
    if options.boundary == "auto" and _is_small_on_its_border(observed):
        rivals = [observed, with_boundary("zero")]
        rivals = [one._replace(components=fit_all(one.components, union([]), 6)) for one in rivals]
        observed = max(rivals, key=lambda rival: total_evidence(rival.components))
    flawless = all(
        is_absent(given.get(name, 1.0))
        for given in _given(measured, options)
        for name in ("unevenness", "outlier_rate")
    )
    return (flawless and _plain(observed, options)) or observed


def _levelled(component: CompleteComponent) -> tuple[CompleteComponent, np.ndarray]:
    """Less the slopes that generalised least squares finds; and those, as a plane."""
    slopes, field = plane_terms(component.lattice.shape)[1:], component.measurement.field
    weighted = np.stack([component.weighted(component.mode, slope).ravel() for slope in slopes])
    sizes = np.linalg.solve(weighted @ slopes.reshape(2, -1).T, weighted @ field.ravel())
    plane = np.tensordot(sizes, slopes, 1)
    measurement = component.measurement._replace(field=field - plane)
    return CompleteComponent(component.lattice, measurement), plane


def _plain(observed: Observed, options: Options) -> Observed | None:
    """At full resolution, if the data and the priors allow the spectral solver."""
    measured, resolution = observed.measured, observed.resolution
    pixels = resolution.length / resolution.spacing
    flawed = any(
        not is_absent(given.get(name, 0.0)) for given in _given(measured, options) for name in FLAWS
    )
    if (
        flawed
        or options.block
        or round(pixels / _CELLS_A_RESOLUTION) > 1
        or not _is_complete(measured, resolution)
    ):
        return None
    lattice = Lattice(measured.shape[1:], observed.components[0].lattice.boundary)
    components, planes = [], []
    for field, given in zip(measured.values, _given(measured, options), strict=True):
        level, scale = field.mean() if lattice.boundary == "free" else 0.0, roughness(field)
        priors = default_priors(scale, lattice.size, pixels) | dict.fromkeys(FLAWS, 0.0) | given
        component = CompleteComponent(lattice, Measurement(field - level, priors, scale))
        plane = np.zeros(field.shape)
        if lattice.boundary == "free":
            component, plane = _levelled(component)
        components.append(component)
        planes.append(level + plane)
    return Observed(measured, Frame.of(measured), components, np.array(planes), resolution)


def at_full_resolution(fitted: Observed, options: Options) -> Observed | None:
    """The plain model of a grid that was too large for its cells, if their fit shows no flaw."""
    surveyed = [one for one in fitted.components if isinstance(one, SurveyComponent)]
    if not surveyed or fitted.frame.shape == fitted.measured.shape[1:]:
        return None
    if any(one.roughness and one.roughness.posterior.mean > _EVEN for one in surveyed):
        return None
    pixels_a_cell = max(fitted.measured.shape[1:]) / max(fitted.frame.shape)
    if pixels_a_cell * len(surveyed[0].edges) > MAX_CUT_EDGES:
        return None
    return _plain(fitted, options)


def shows_outliers(fitted: Observed) -> bool:
    """Which the plain model has no room for."""
    return any(
        outliers.unexplained(loo.standardised(component, component.mode, rough=True)).any()
        for component in fitted.components
    )
