"""Initial curves from no guess: paths along which the forcing looks like a layer of dipoles.

They are found by dynamic programming between the corners of the cells. The scores only steer the
search: every curve is then weighed by the model.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from grenander.models.curves import along, arc_lengths, cut_edges
from grenander.models.robust import robust_sd

# Each goes forward, as x + i y, so a path cannot gather a jump twice. They span 143°.
_STEPS = np.array([1 - 3j, 2 - 3j, *(3 + 1j * np.arange(-3, 4)), 2 + 3j, 1 + 3j])
_TURN_COSTS = 1.5 * np.log1p((np.angle(_STEPS[:, None] / _STEPS) / 0.4) ** 2)
# What a step costs each path in turn. The first is more than the best of `_STEPS` scores by chance;
# the last lets a faint ridge show, though it then runs on beyond its ends.
_STEP_COSTS = (1.3, 1.3, 0.9)
_STRONG = 0.4  # of the best score: the cost that leaves only the strongest stretch
_BORDER = 3  # sites, within which a slope at a free border shows as forcing
_JITTER = 0.3  # of each score, which sets independent searches apart
_REACH = 3  # sites


def _dipole_kernel(step: complex) -> np.ndarray:
    """Sums the differences over the edges that a step cuts, at the corner where it ends."""
    side = 2 * _REACH + 2
    end = (side - 1) / 2 * (1 + 1j)
    kernel = np.zeros((side, side))
    for first, second in cut_edges(kernel.shape, [[(z.real, z.imag) for z in (end - step, end)]]):
        sign = 1 if second[0] > first[0] else -np.sign(step.imag)
        kernel[*first] -= sign
        kernel[*second] += sign
    return kernel


_KERNELS = [_dipole_kernel(step) for step in _STEPS]


def _relative(forcing: np.ndarray) -> np.ndarray:
    """To the usual size nearby, where that is more than the field's."""
    usual = ndimage.median_filter(np.abs(forcing)[::2, ::2], 7)
    usual = ndimage.uniform_filter(
        usual.repeat(2, 0).repeat(2, 1)[: len(forcing), : forcing.shape[1]], 5
    )
    for sizes, lines in ((usual, forcing), (usual.T, forcing.T)):
        for rim in (np.s_[:_BORDER], np.s_[-_BORDER:]):
            sizes[rim] = np.maximum(sizes[rim], ndimage.median_filter(np.abs(lines[rim]), (1, 9)))
    return forcing / usual.clip(np.median(usual) / 3 + 1e-300)


def _step_scores(forcings: Sequence[np.ndarray]) -> np.ndarray:
    """(step, row, column) of the corner where it ends: corner 0 lies before site 0."""
    squares = np.zeros((len(_STEPS), *np.add(forcings[0].shape, 1)))
    for forcing in forcings:
        wide = np.pad(forcing, ((0, 1), (0, 1)), "edge")
        sums = [ndimage.correlate(wide, kernel, mode="nearest") for kernel in _KERNELS]
        squares += np.array([(one / (robust_sd(one) or 1)) ** 2 for one in sums])
    # Beside a strong ridge run weaker ones, and any step across it gathers a part of it.
    strongest = ndimage.maximum_filter(np.max(squares, axis=0), 3) + 1e-300
    return 2 * np.log1p(squares / (3 + len(forcings))) * np.sqrt(squares / strongest)


def _best_path(scores: np.ndarray) -> tuple[float, np.ndarray]:
    """The best stretch of steps, from any corner to any other."""
    count, height, width = scores.shape
    totals = np.full(scores.shape, -np.inf)
    # What a path brings to a corner for each step that it may take next, or nothing if it starts.
    brought = np.full((count, height + 2 * _REACH, width + _REACH), -np.inf)
    steps = np.arange(count)[:, None]
    rows = np.arange(height) + _REACH - _STEPS.imag.astype(int)[:, None]
    columns = _REACH - _STEPS.real.astype(int)[:, None]
    for column in range(width):
        totals[..., column] = scores[..., column] + brought[steps, rows, columns + column]
        options = totals[None, ..., column] - _TURN_COSTS[..., None]
        brought[:, _REACH:-_REACH, _REACH + column] = options.max(axis=1).clip(0)
    step, row, column = map(int, np.unravel_index(totals.argmax(), totals.shape))
    corners = [complex(column, row)]
    while True:
        corners.append(corner := corners[-1] - _STEPS[step])
        options = totals[:, int(corner.imag), int(corner.real)] - _TURN_COSTS[step]
        if options.max() <= 0:
            return float(totals.max()), np.array(corners) - (0.5 + 0.5j)
        step = int(options.argmax())


def _best_line(along_x: np.ndarray, along_y: np.ndarray) -> np.ndarray:
    (score, line), (turned_score, turned) = _best_path(along_x), _best_path(along_y)
    if turned_score > score:
        line = 1j * turned.conj()
    line[1:-1] = (line[:-2] + 4 * line[1:-1] + line[2:]) / 6
    return line


class Ridges:
    """Of the components' mean forcing, given the curves that are known so far."""

    def __init__(self, forcings: Sequence[np.ndarray]) -> None:
        relative = [_relative(forcing) for forcing in forcings]
        self._along_x = _step_scores(relative)
        self._along_y = _step_scores([forcing.T for forcing in relative])

    def search(self, rng: np.random.Generator, *, further: bool = True) -> list[np.ndarray]:
        """Polylines of x + i y: the strongest stretch, the best ridge, and `further` ones apart."""
        along_x, along_y = (
            scores + _JITTER * rng.normal(size=scores.shape)
            for scores in (self._along_x, self._along_y)
        )
        strong = max(_STRONG * max(along_x.max(), along_y.max()), 1.5 * _STEP_COSTS[0])
        lines = [_best_line(along_x - strong, along_y - strong)]
        for cost in _STEP_COSTS if further else _STEP_COSTS[:1]:
            lines.append(line := _best_line(along_x - cost, along_y - cost))
            corners = along(line, np.arange(0, arc_lengths(line)[-1] + 0.5, 0.5)) + (0.5 + 0.5j)
            near = np.zeros(along_x.shape[1:], bool)
            near[corners.imag.round().astype(int), corners.real.round().astype(int)] = True
            near = ndimage.binary_dilation(near, iterations=2)
            along_x[:, near] = along_y[:, near.T] = -cost
        return lines
