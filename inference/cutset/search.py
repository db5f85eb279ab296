"""Finding arcs from no initial guess: seeds from a matched filter, grown by exact likelihood."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal, spatial

from grenander.inference.cutset.gains import Gains
from grenander.models.curves import along, arc_lengths, as_xy, cut_numbers, edge_numbers, union
from grenander.models.cutset.arcs import MARGIN

_SEEDS, _GROWN = 24, 5
_SEED_LENGTHS = (3.0, 7.0, 14.0)
_DIRECTIONS = 12
_BROOD = 48
_PATIENCE = 6  # rounds without progress
_STEP = 3.0  # pixels between new vertices
_SMOOTH_TURN = 0.15  # radians
_AN_ARC = 8.0  # nats: a further arc costs at least this much in evidence


class Candidate(NamedTuple):
    """A polyline, as complex numbers x + i y."""

    points: np.ndarray
    score: float  # its gain, less a charge for its turns and its length


def _segment_scores(forcings: Sequence[np.ndarray], step: complex) -> np.ndarray:
    """How unlike its surroundings the slope of the forcing is, across a segment at each corner."""
    reach = int(abs(step) / 2) + 2
    offsets = np.add.outer(1j * np.arange(-reach, reach + 1), np.arange(-reach, reach + 1))
    turned = offsets * abs(step) / step
    kernel = np.exp(-2 * turned.imag**2) * (np.abs(turned.real) <= abs(step) / 2)
    total = 0.0
    for forcing in forcings:
        rows, columns = np.diff(forcing, axis=0), np.diff(forcing, axis=1)
        slope = step.real * (rows[:, 1:] + rows[:, :-1]) - step.imag * (columns[1:] + columns[:-1])
        sums = signal.fftconvolve(slope, kernel, "same")
        total = total + (sums / (np.quantile(np.abs(sums), 0.8) + 1e-300)) ** 2
    return np.asarray(total)


def _seeds(forcings: Sequence[np.ndarray]) -> list[np.ndarray]:
    turns = np.exp(1j * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS)
    best = np.zeros(np.subtract(forcings[0].shape, 1))
    steps = np.full(best.shape, 1 + 0j)
    for step in np.outer(_SEED_LENGTHS, turns).ravel():
        scores = _segment_scores(forcings, step)
        best, steps = np.maximum(best, scores), np.where(scores > best, step, steps)
    rows, columns = np.nonzero(best == ndimage.maximum_filter(best, 5))
    order = np.argsort(-best[rows, columns])[:_SEEDS]
    return [
        column + 0.5 + 1j * (row + 0.5) + steps[row, column] * np.array([-0.5, 0.5])
        for row, column in zip(rows[order], columns[order], strict=True)
    ]


def _charges(points: np.ndarray) -> np.ndarray:
    """For the turns and the length along the last axis: roughly what the prior asks."""
    steps = np.diff(points)
    turns = np.angle(steps[..., 1:] * steps[..., :-1].conj() + 1e-30)
    return np.log1p((turns / _SMOOTH_TURN) ** 2).sum(axis=-1) + np.abs(steps).sum(axis=-1) / 20


class _Search:
    def __init__(self, rng: np.random.Generator, gains: Gains, fixed: np.ndarray) -> None:
        self.rng, self.gains, self.fixed = rng, gains, fixed
        self.shape, self.base = gains.lattice.shape, gains([fixed])[0]

    def best(self, brood: Sequence[np.ndarray]) -> Candidate:
        (height, width), longest = self.shape, max(map(len, brood))
        padded = np.stack([one[np.minimum(np.arange(longest), len(one) - 1)] for one in brood])
        reach = MARGIN / 2
        xy = as_xy(padded).clip(-reach, [width - 1 + reach, height - 1 + reach])
        points = xy @ [1, 1j]
        steps, scores = np.diff(points), -_charges(points)
        walked = np.pad(np.abs(steps).cumsum(axis=1), ((0, 0), (1, 0)))
        # An arc that doubles back along a ragged jump would pass for a wider one.
        apart = np.abs(points[:, :, None] - points[:, None])
        simple = (apart >= np.minimum(0.5 * (walked[:, :, None] - walked[:, None]), 4)).all(
            axis=(1, 2)
        )
        simple |= not simple.any()
        cutsets = [union([self.fixed, one]) for one in edge_numbers(self.shape, xy[simple])]
        scores[simple] += self.gains(cutsets) - self.base
        scores[~simple] = -np.inf
        winner = int(scores.argmax())
        kept = points[winner][np.r_[True, steps[winner] != 0]]
        return Candidate(kept if len(kept) > 1 else brood[winner], scores[winner])

    def _size(self, least: float, most: float) -> float:
        return least * (most / least) ** self.rng.random()

    def regrown(self, points: np.ndarray) -> np.ndarray:
        """The last end, cut back and grown again along a random circle."""
        lengths = arc_lengths(points)
        stop = max(lengths[-1] - self._size(0.1, 12), 1.0)
        behind, tip = np.interp([stop - self._size(2, 10), stop], lengths, points)
        grown = self._size(0.5, 24)
        count = int(grown / _STEP) + 1
        kink, curvature = self.rng.standard_t(2, 2) * [0.2, 0.03]
        headings = np.angle(tip - behind) + kink + curvature * grown * np.arange(count) / count
        new = tip + (np.exp(1j * headings) * grown / count).cumsum()
        return np.concatenate([points[lengths < max(stop - 1, 1e-9)], [tip], new])

    def bumped(self, points: np.ndarray, centre: float) -> np.ndarray:
        """Pushed aside near `centre`, a distance along it."""
        lengths = arc_lengths(points)
        if self.rng.random() < 0.3:
            lengths = np.linspace(0, lengths[-1], int(lengths[-1] / _STEP) + 2)
            points = along(points, lengths)
        weights = np.exp(
            -0.5 * ((lengths - centre - self.rng.normal(0, 3)) / self._size(1.5, 10)) ** 2
        )
        return points + weights * self._size(0.1, 1.2) * (self.rng.normal(size=2) @ [1, 1j])

    def grow(self, start: Candidate, taken: Sequence[Candidate] = ()) -> Candidate:
        """Stops early on running into an arc that is `taken`."""
        best, idle, rounds = start, 0, 0
        # A long arc has more places to mend.
        while idle < _PATIENCE + arc_lengths(best.points)[-1] / 8:
            points, rounds = best.points[::-1], rounds + 1
            if rounds % 3:
                brood = [self.regrown(points) for _ in range(_BROOD)]
            else:
                centres = self.rng.uniform(0, arc_lengths(points)[-1], 4)
                brood = [self.bumped(points, centre) for centre in centres.repeat(_BROOD // 4)]
            found = self.best([points, *brood])
            idle = 0 if found.score > best.score + 0.5 else idle + 1
            best = found
            if not idle and any(overlaps(best.points, other.points, 1.5) for other in taken):
                break
        return best

    def joined(self, first: Candidate, second: Candidate) -> Candidate:
        """One arc through both, across the stretch where their jump may pass through zero."""
        pairs = [(first.points[::i], second.points[::j]) for i in (1, -1) for j in (1, -1)]
        head, tail = min(pairs, key=lambda pair: abs(pair[0][-1] - pair[1][0]))
        bridges = []
        for drop in range(min(len(head), len(tail), 4)):
            start, stop = head[-1 - drop], tail[drop]
            t = np.linspace(0, 1, int(abs(stop - start) / _STEP) + 3)[1:-1]
            for sag in np.linspace(-0.5, 0.5, 11):
                gap = start + (stop - start) * (t + 1j * sag * t * (1 - t))
                bridges.append(np.concatenate([head[: len(head) - drop], gap, tail[drop:]]))
        return self.best(bridges)


def overlaps(first: np.ndarray, second: np.ndarray, reach: float) -> bool:
    """Whether most of the first polyline runs along the second."""
    dense = [along(one, np.arange(0, arc_lengths(one)[-1] + 0.5, 0.5)) for one in (first, second)]
    return bool(np.median(spatial.KDTree(as_xy(dense[1])).query(as_xy(dense[0]))[0]) < reach)


def split_arc(gains: Gains, fixed: np.ndarray, whole: Candidate) -> tuple[Candidate, Candidate]:
    """Two arcs, without the stretch that may only bridge them. The second's score is the gain."""
    points, shape = whole.points, gains.lattice.shape
    stops = range(1, len(points) - 1, len(points) // 24 + 1)
    pairs = [(points[: first + 1], points[second:]) for first, second in combinations(stops, 2)]
    if not pairs:
        return whole, whole._replace(score=-np.inf)
    options = [(points,), *pairs]
    cutsets = [union([fixed, cut_numbers(shape, list(map(as_xy, one)))]) for one in options]
    scores = gains(cutsets) - [sum(map(_charges, one)) for one in options]
    head, tail = pairs[scores[1:].argmax()]
    return whole._replace(points=head), Candidate(tail, scores[1:].max() - scores[0])


def joined_arc(
    rng: np.random.Generator, gains: Gains, fixed: np.ndarray, first: Candidate, second: Candidate
) -> Candidate | None:
    """One arc that does nearly as well as both."""
    search, lines = _Search(rng, gains, fixed), [first.points, second.points]
    edges = union([fixed, cut_numbers(search.shape, list(map(as_xy, lines)))])
    apart = gains([edges])[0] - search.base - sum(map(_charges, lines))
    both = search.joined(first, second)
    if both.score > search.best([first.points]).score - 30:
        both = search.grow(both)
    return both if both.score > apart - _AN_ARC else None


def find_arcs(
    rng: np.random.Generator,
    gains: Gains,
    forcings: Sequence[np.ndarray],
    fixed: np.ndarray,
    known: Sequence[np.ndarray] = (),
) -> list[Candidate]:
    """Likely arcs to add to the `fixed` edges, the best first.

    `forcings` are the components' estimates of e, given those edges; without them there are no
    new seeds. `known` polylines grow on.
    """
    search = _Search(rng, gains, fixed)
    seeds = [
        search.best([seed, *(seed + rng.normal(0, 0.6, (15, 2, 2)) @ [1, 1j])])
        for seed in (_seeds(forcings) if forcings else ())
    ]
    seeds += [search.best([points]) for points in known]
    grown: list[Candidate] = []
    rest = []
    for seed in sorted(seeds, key=lambda one: -one.score):
        if any(overlaps(seed.points, other.points, 3.5) for other in grown):
            continue
        if len(grown) < (_GROWN if seed.score > 3 or not known else 1):
            grown.append(search.grow(seed, grown))
        else:
            rest.append(seed)
    best, *others = sorted(grown, key=lambda one: -one.score)
    for other in others:
        if other.score > 0 and not overlaps(other.points, best.points, 1.5):
            both = search.joined(best, other)
            # Worth mending if it keeps most of both; two arcs would cost more than a poor bridge.
            if both.score > best.score + other.score / 2 - 10:
                both = search.grow(both)
                best = both if both.score > best.score + max(other.score / 2 - 5, 0) else best
    return [best, *others, *rest]
