"""A field as the model sees it, by the simplest observation model that the data allow.

A complete grid of square pixels goes to the spectral solver, at full resolution. Gaps, scattered
points, outliers and ragged jumps go to the banded one, in cells that suit the jump.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy import ndimage

from grenander.inference.cutset import loo, outliers, selection, starts
from grenander.inference.cutset.complete import CompleteComponent
from grenander.inference.cutset.component import Component
from grenander.inference.cutset.jumps import jump_width
from grenander.inference.cutset.surveyed import SurveyComponent
from grenander.inference.parallel import map_in_threads
from grenander.models.curves import as_xy, cut_numbers, edge_sites, union
from grenander.models.cutset.cuts import MAX_CUT_EDGES
from grenander.models.robust import robust_sd
from grenander.workflow.cutset.cells import gathered
from grenander.workflow.cutset.field import is_grid
from grenander.workflow.cutset.frame import Frame, pixel_sides, working_frame

MAX_CELLS = 11_000  # to weigh curves: the search holds covariances between all of them
_CELLS_A_RAMP = 1.5  # finer cells would only show the ramp, and the correlation of the noise
_SHARP = 1.8  # pixels


class Observed(NamedTuple):
    measured: xr.DataArray
    frame: Frame
    components: Sequence[Component]
    planes: np.ndarray  # (component, y, x), taken off the data
    parameters: Sequence[np.ndarray] = ()  # each component's mode, under the curves it was given

    @property
    def surveyed(self) -> bool:
        return isinstance(self.components[0], SurveyComponent)

    def edges(self, curves: Sequence[np.ndarray]) -> np.ndarray:
        """Those that curves in the user's coordinates cut."""
        return cut_numbers(self.frame.shape, [self.frame.to_lattice(one) for one in curves])

    def labelled(self, values: Sequence[np.ndarray] | np.ndarray) -> xr.DataArray:
        """(component, y, x) values on the lattice."""
        coords = {"component": self.measured["component"].values} | self.frame.coords(self.measured)
        return xr.DataArray(np.array(values), coords, ("component", "y", "x"))

    def groups(self) -> dict[str, xr.Dataset]:
        fields = self.planes + [np.where(one.seen, one.field, np.nan) for one in self.components]
        cells = {
            "field": self.labelled(fields).assign_attrs(self.measured.attrs),
            "plane": self.labelled(self.planes),
            "outlier": self.labelled([one.wild != 0 for one in self.components]),
        }
        if steepness := [
            one.plan.steepness for one in self.components if isinstance(one, SurveyComponent)
        ]:
            cells["steepness"] = self.labelled(steepness)
        return {
            "observed_data": xr.Dataset(cells),
            "measured": self.measured.to_dataset(name="field"),
        }

    def settings(self) -> dict[str, object]:
        pixels = self.frame.step / Frame.of(self.measured).step if is_grid(self.measured) else [1]
        return {
            "boundary": self.components[0].lattice.boundary,
            "block": round(min(pixels)),
            "smeared": self.surveyed,
        }

    def relabelled(self, edges: np.ndarray, near: Sequence[np.ndarray] = ()) -> Self:
        jobs = zip(
            self.components, near or [one.starts()[0] for one in self.components], strict=True
        )
        found = map_in_threads(lambda job: outliers.relabelled(job[0], edges, job[1]), jobs)  # type: ignore[arg-type]
        components, parameters = zip(*found, strict=True)
        return self._replace(components=components, parameters=parameters)


def _either_boundary(build: Callable[[str], Observed], boundary: str) -> Observed:
    """The paper's zero boundary only for a field that is small on its border and fits it better."""
    first = build("free" if boundary == "auto" else boundary)
    cells = first.groups()["observed_data"]["field"].values
    inner, border = (
        cells[:, 1:-1, 1:-1],
        np.concatenate([cells[:, [0, -1]], cells.mT[:, [0, -1]]], 2),
    )
    if boundary != "auto" or not 0 < robust_sd(border) < 0.8 * robust_sd(inner):
        return first

    def fit(observed: Observed) -> float:
        found = starts.no_arcs(observed.components).parameters
        return sum(
            one.log_joint(each) for one, each in zip(observed.components, found, strict=True)
        )

    second = build("zero")
    return second if fit(second) > fit(first) else first


def _levelled(field: np.ndarray, boundary: str) -> tuple[CompleteComponent, np.ndarray]:
    """Less its mean; and less its slopes, where generalised least squares finds any."""
    plane = np.full(field.shape, field.mean() * (boundary == "free"))
    slopes = np.indices(field.shape) - (np.reshape(field.shape, (2, 1, 1)) - 1) / 2
    component = CompleteComponent(field - plane, boundary)
    for turn in range(2 * (boundary == "free")):
        position = max(component.starts(), key=component.log_joint)
        weighted = np.stack([component.weighted(position, one).ravel() for one in slopes])
        pull = weighted @ (field - plane).ravel()
        sizes = np.linalg.solve(weighted @ slopes.reshape(2, -1).T, pull)
        if not turn and sizes @ pull < 40:
            break
        plane = plane + np.tensordot(sizes, slopes, 1)
        component = CompleteComponent(field - plane, boundary)
    return component, plane


def _complete(measured: xr.DataArray, boundary: str, block: int | None) -> Observed | None:
    if (
        block is not None
        or not is_grid(measured)
        or measured.isnull().any()
        or np.ptp(pixel_sides(measured))
    ):
        return None
    if "error" in measured.coords:
        return None

    def build(chosen: str) -> Observed:
        components, planes = zip(*(_levelled(one, chosen) for one in measured.values), strict=True)
        return Observed(measured, Frame.of(measured), components, np.array(planes))

    return _either_boundary(build, boundary)


def surveyed(
    measured: xr.DataArray,
    boundary: str,
    block: int | None,
    most: int = MAX_CELLS,
    curves: Sequence[np.ndarray] = (),
    finer: float = 1,
) -> Observed:
    """With the outliers that a median filter finds. Readings keep to their side of `curves`."""
    if block is None and is_grid(measured):
        width = max(map(jump_width, measured.values))
        block = int(np.clip(round(width / _CELLS_A_RAMP), 1, max(min(measured.shape[1:]) // 16, 1)))
    frame = working_frame(measured, block or 1, most, finer)
    on_lattice = [frame.to_lattice(one) for one in curves]

    def build(chosen: str) -> Observed:
        components, planes = zip(
            *(gathered(one, frame, chosen, on_lattice) for one in measured), strict=True
        )
        return Observed(measured, frame, components, np.array(planes))

    return _either_boundary(build, boundary)


def _residuals(
    observed: Observed, edges: np.ndarray, parameters: Sequence[np.ndarray]
) -> list[np.ndarray]:
    return [
        loo.standardised(one.cut_by(edges), position, rough=True)
        for one, position in zip(observed.components, parameters, strict=True)
    ]


def complete_under(
    measured: xr.DataArray, boundary: str, block: int | None, rivals: Sequence[Sequence[np.ndarray]]
) -> Observed | None:
    """The complete grid, if the most promising of these sets of curves leaves no outlier in it."""
    if (observed := _complete(measured, boundary, block)) is None:
        return None
    cutsets = [observed.edges(curves) for curves in rivals]
    if max(map(len, cutsets)) > MAX_CUT_EDGES:
        return None
    parameters, best = [], cutsets[0]
    if len(cutsets) > 1:
        parameters = starts.no_arcs(observed.components).parameters
        best = cutsets[starts.gains_at(observed.components, parameters).direct(cutsets).argmax()]
    parameters = starts.best_parameters(observed.components, best)
    if any(outliers.unexplained(one).any() for one in _residuals(observed, best, parameters)):
        return None
    return observed._replace(parameters=parameters)


def _long_arcs(components: Sequence[Component], found: Sequence[starts.Sketch]) -> np.ndarray:
    """The edges of the decisive arcs that are too wide to be blobs."""
    decisive = [one for one in found if selection.is_decisive(components, one)]
    arcs = [rivals[0].points for last in decisive[-1:] for rivals in last.arcs]
    wide = [as_xy(one) for one in arcs if selection.is_wide(one)]
    return cut_numbers(components[0].lattice.shape, wide)


def _heavy_tailed(residuals: np.ndarray) -> bool:
    """Over so much of a large field that no curve can be the cause. The Gaussian ratio is 2.44."""
    low, high = np.quantile(np.abs(residuals), [0.4, 0.8])
    return residuals.size > 64**2 and high > 2.75 * low


def searched(
    rng: np.random.Generator, measured: xr.DataArray, boundary: str, block: int | None
) -> tuple[Observed, list[starts.Sketch]]:
    """The observations for unknown curves, and the search's sketches on them."""
    if (observed := _complete(measured, boundary, block)) is not None:
        shape, found = observed.frame.shape, [starts.no_arcs(observed.components)]
        if not any(map(_heavy_tailed, _residuals(observed, union([]), found[0].parameters))):
            found = selection.sketches(rng, observed.components, found)
            edges, excused = _long_arcs(observed.components, found[1:]), np.zeros(shape, bool)
            # A sketch may miss a site or two of a sharp jump, which the walkers will mend.
            excused[*edge_sites(shape, edges).reshape(-1, 2).T] = (
                max(map(jump_width, measured.values)) < _SHARP
            )
            excused = ndimage.binary_dilation(excused, iterations=3)
            residuals = _residuals(observed, edges, found[-1].parameters)
            if not any((outliers.unexplained(one) & ~excused).any() for one in residuals):
                return observed, found
    observed = surveyed(measured, boundary, block)
    uncut = starts.no_arcs(observed.components)
    first = starts.one_more_arc(rng, observed.components, uncut)
    edges = _long_arcs(observed.components, [first])
    observed = observed.relabelled(edges, (first if len(edges) else uncut).parameters)
    found = [starts.no_arcs(observed.components, uncut.parameters)]
    if len(edges):
        found.append(first._replace(parameters=list(observed.parameters)))
    return observed, selection.sketches(rng, observed.components, found)
