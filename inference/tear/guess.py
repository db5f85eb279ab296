"""A first displacement that may jump anywhere, and the line along which it jumps most."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import ndimage, signal

from grenander.inference.tear.pair import Pair, filled
from grenander.models.curves import along, arc_lengths

_WINDOW, _PATCH, _RIM = 5, 15, 4  # pixels
_LEAST_JUMP = 0.12  # pixels
_TURNS = np.array([6, 1.5, 0, 1.5, 6], np.float32)  # charges, in pixels of a faint jump
_STEPS = np.array(
    sorted(
        (x + 1j * y for x, y in product(range(-3, 4), repeat=2) if 3 in (abs(x), abs(y))),
        key=np.angle,
    )
)


def _read(values: np.ndarray, moves: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(
        values, np.indices(values.shape) - moves, order=1, mode="nearest"
    )


def _contrast(values: np.ndarray) -> np.ndarray:
    """So that faint texture counts as much as strong."""
    detail = ndimage.gaussian_filter(values, 0.7) - ndimage.gaussian_filter(values, 3)
    return (detail / np.sqrt(ndimage.gaussian_filter(detail**2, 2) + 0.02**2)).astype(np.float32)


def _best_shift(template: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Up to a third of a side."""
    scores, reach = (
        signal.correlate(_contrast(image), _contrast(template)),
        np.array(image.shape) // 3,
    )
    rows, columns = (
        slice(side - 1 - one, side + one) for side, one in zip(image.shape, reach, strict=True)
    )
    allowed = scores[rows, columns]
    return np.unravel_index(allowed.argmax(), allowed.shape) - reach


def _far_matches(template: np.ndarray, image: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """A patch takes any whole displacement near the usual one that correlates clearly better."""
    (height, width), reach = image.shape, min(image.shape) // 3
    usual = np.median(moves, axis=(1, 2)).round().astype(int)
    margin, contrast, moves = reach + np.abs(usual).max(), _contrast(image), moves.copy()
    wide = np.pad(_contrast(template), margin)
    best = ndimage.uniform_filter(contrast * _contrast(_read(template, moves)), _PATCH) + 0.15
    for shift in usual + np.array(list(product(range(-reach, reach + 1), repeat=2))):
        top, left = margin - shift
        scores = ndimage.uniform_filter(
            contrast * wide[top : top + height, left : left + width], _PATCH
        )
        if (better := scores > best).any():
            best[better], moves[:, better] = scores[better], shift[:, None]
    return ndimage.median_filter(moves, (1, 9, 9))


def _sharpened(template: np.ndarray, image: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Each pixel takes a neighbour's displacement, where that fits clearly better."""

    def misfit(field: np.ndarray) -> np.ndarray:
        costs = ndimage.uniform_filter(np.abs(image - _read(template, field)).clip(0, 1), _WINDOW)
        return (costs + ndimage.minimum_filter(costs, 3)) / 2  # a window may keep to one side

    for reach in (8, 4, 2):
        own, start = misfit(moves), moves
        best = 0.8 * own - 0.5 * np.quantile(own, 0.2)
        for step in filter(any, product((-reach, 0, reach), repeat=2)):
            costs = misfit(offer := ndimage.shift(start, (0, *step), order=0, mode="nearest"))
            moves, best = np.where(costs < best, offer, moves), np.minimum(costs, best)
        moves = ndimage.median_filter(moves, (1, 5, 5))
    return moves


def first_displacement(pair: Pair) -> np.ndarray:
    """By TV-L1 optical flow from the best shift, with wide jumps found and blurred ones mended."""
    from skimage.registration import optical_flow_tvl1

    image, stride = filled(pair.image), round(pair.zoom)
    places = stride * np.indices(image.shape)
    template = ndimage.map_coordinates(np.asarray(pair.template), places, order=0, mode="nearest")
    moves = _best_shift(template, image)[:, None, None] + np.zeros((2, *image.shape))
    for first in (True, False):
        warped = _read(template, moves)
        levelled = image - ndimage.gaussian_filter((image - warped).clip(-0.5, 0.5), 12)
        flow = optical_flow_tvl1(levelled, warped, attachment=4, num_warp=6)
        moves = np.stack([_read(one, -flow) for one in moves]) - flow
        moves = _sharpened(
            template, levelled, _far_matches(template, levelled, moves) if first else moves
        )
    return moves


def _shifted(values: np.ndarray, lag: complex) -> np.ndarray:
    return ndimage.shift(values, (lag.imag, lag.real), order=1, mode="nearest")


def _jump_scores(moves: np.ndarray, sigma: float) -> np.ndarray:
    """(direction, y, x): how plainly the displacement jumps across a line through each site."""
    jumps = []
    for step in _STEPS[: len(_STEPS) // 2]:
        lags = 1j * step / abs(step) * np.array([1.5, -1.5, 4.5, -4.5])
        left, right, far_left, far_right = np.array(
            [[_shifted(one, lag) for one in moves] for lag in lags]
        )
        # A slope cancels, and only the middle of a step counts.
        near, beside = np.linalg.norm(left - right, axis=0), [far_left - left, right - far_right]
        jumps.append(near - np.linalg.norm(beside, axis=1).mean(axis=0))
    usual = max(3 * np.median(np.abs(jumps)), 4 * sigma, _LEAST_JUMP)
    return np.log(np.clip(jumps, 0, None) / usual * 0.75 + 0.25).clip(None, 3)


class Ridges:
    """Paths that gather most jump for their turns, by dynamic programming."""

    def __init__(
        self, guesses: Sequence[np.ndarray], gaps: np.ndarray, covered: np.ndarray, sigma: float
    ) -> None:
        """From several displacements, and from the pixels that a smooth one cannot explain."""
        sites = np.max([_jump_scores(one, sigma) for one in guesses], axis=0)
        sites = sites + 2.5 * ndimage.gaussian_filter(gaps, 1)
        # Near the template's border, what it lacks finds false matches. Ends grow there later.
        rim = ~ndimage.binary_erosion(covered, iterations=_RIM)
        sites = np.where(rim, sites.clip(None, -0.3), sites)
        self.scores = np.empty((len(_STEPS), *gaps.shape), np.float32)
        for scores, step, one in zip(self.scores, _STEPS, [*sites, *sites], strict=True):
            behind = [_shifted(one, lag) for lag in step * np.array([1, 3, 5]) / 6]
            scores[:] = abs(step) * np.mean(behind, axis=0)

    def forget(self, points: np.ndarray) -> None:
        on = along(points, np.arange(0, arc_lengths(points)[-1] + 0.5, 0.5))
        far, shape = np.ones(self.scores.shape[1:], bool), self.scores.shape[1:]
        rows, columns = (one.round().astype(int) for one in (on.imag, on.real))
        far[rows.clip(0, shape[0] - 1), columns.clip(0, shape[1] - 1)] = False
        self.scores[:, ndimage.distance_transform_edt(far) <= 5] = -6

    def _best_among(self, directions: np.ndarray) -> tuple[np.ndarray, float]:
        """They span less than half a turn, so no path can gather the same jump twice."""
        scores, steps = self.scores[directions], _STEPS[directions]
        (count, height, width), best, history = scores.shape, (-np.inf, 0), [0 * scores]
        before = np.full((count + 4, height + 6, width + 6), -np.inf, np.float32)
        while len(history) < min((height + width) // 3, best[1] + 9):
            before[2:-2, 3:-3, 3:-3], totals = history[-1], scores.copy()
            for index, step in enumerate(steps):
                top, left = 3 - int(step.imag), 3 - int(step.real)
                options = before[index : index + 5, top : top + height, left : left + width]
                totals[index] += (options - _TURNS[:, None, None]).max(axis=0)
            best = max(best, (totals.max() - 1e-3 * len(history), len(history)))
            history.append(totals)
        index, row, column = np.unravel_index(history[best[1]].argmax(), scores.shape)
        points = [complex(column, row)]
        for totals in history[best[1] - 1 :: -1]:
            points.append(point := points[-1] - steps[index])
            options = np.pad(
                totals[:, int(point.imag), int(point.real)], 2, constant_values=-np.inf
            )
            index += (options[index : index + 5] - _TURNS).argmax() - 2
        line = np.array(points)
        line[1:-1] = (line[:-2] + 2 * line[1:-1] + line[2:]) / 4
        return line, float(best[0])

    def best(self) -> tuple[np.ndarray, float]:
        """A polyline of x + i y, and its score."""
        fans = [(np.arange(11) + first) % len(_STEPS) for first in (0, 3, 6, 9)]
        return max(map(self._best_among, fans), key=lambda found: found[1])
