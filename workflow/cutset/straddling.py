"""Where a tear runs within the cells whose readings straddle it.

The model knows a curve only by the edges that it cuts, and takes such a cell for a noisy one. But
its value is a mix of the two sides, and the mix tells how far into the cell the tear runs.
"""

from collections.abc import Sequence

import numpy as np
import shapely

from grenander.inference.cutset.surveyed import SurveyComponent
from grenander.models.curves import along, arc_lengths, as_xy
from grenander.workflow.cutset.sides import jumps_across

_NEAR = 1.0  # cells: a site that is further off has no cut edge
_WINDOW = 3.0  # cells along the arc, which is the length of one of its generators
_SPREAD = 1 / 12  # the variance of a place that is known only to a cell


def _leftwards(line: np.ndarray, distances: np.ndarray) -> np.ndarray:
    return 1j * np.exp(1j * np.angle(along(line, distances + 1) - along(line, distances - 1)))


def _mixes(
    line: np.ndarray,
    distances: np.ndarray,
    sites: tuple[np.ndarray, ...],
    curves: Sequence[np.ndarray],
    components: Sequence[SurveyComponent],
) -> tuple[np.ndarray, np.ndarray]:
    """How much more of each cell is on the line's left than the model has it; and the variance."""
    products, precisions = np.zeros(len(distances)), np.full(len(distances), 1e-12)
    for component in components:
        fitted, survey = component.law(component.mode).fitted, component.given_survey
        reach = max(1, 2.5 * component.parameters.values(component.mode)["blur"])
        jumps = jumps_across(fitted[None], line, distances, curves, reach)[0][0]
        variances = component.measurement.scale**2 + survey.variance
        if component.outliers:
            variances = variances + component.outliers.variance
        weights = (survey.steepness[sites] > 0) / variances[sites]
        products += weights * jumps * (component.field - fitted)[sites]
        precisions += weights * jumps**2
    return products / precisions, 1 / precisions


def centred(
    curves: Sequence[np.ndarray], components: Sequence[SurveyComponent]
) -> list[np.ndarray]:
    """Curves on the lattice, moved sideways. The `components` are cut by them."""
    rows, columns = np.nonzero(np.any([one.given_survey.steepness for one in components], axis=0))
    places, moved = shapely.points(columns, rows), []
    for curve in curves:
        line, shape = curve @ [1, 1j], shapely.LineString(curve)
        near = shapely.dwithin(shape, places, _NEAR)
        distances, vertices = shape.project(places[near]), arc_lengths(line)
        offsets = (columns + 1j * rows)[near] - along(line, distances)
        offsets = (offsets / _leftwards(line, distances)).real
        mixes, variances = _mixes(line, distances, (rows[near], columns[near]), curves, components)
        tears = offsets + 0.5 - ((offsets > 0) + mixes).clip(0, 1)
        window = (1 - np.abs(vertices[:, None] - distances) / _WINDOW).clip(0)
        weights = window * _SPREAD / (variances + _SPREAD)
        shifts = weights @ tears / (weights.sum(axis=1) + 1)
        moved.append(as_xy(line + shifts * _leftwards(line, vertices)))
    return moved
