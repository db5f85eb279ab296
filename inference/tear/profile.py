"""The likelihood of curves near a registered one: a sum over edges, and a term for each end.

Made longer or shorter, a tear changes the prior of a field whose data stay much as they are, which
Laplace's Gaussian can answer. For a move to one side, see `banks`.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
import shapely

from grenander.inference.cutset.outline import within
from grenander.inference.cutset.ratios import LikelihoodRatios
from grenander.inference.tear.banks import REACH, as_line, sideways, stations_of
from grenander.inference.tear.laplace import Laplace
from grenander.models.curves import (
    along,
    arc_lengths,
    as_xy,
    cut_numbers,
    edge_sites,
    union,
    without_repeats,
)

_ASTRAY = -30.0  # nats for each edge that is too far from the curve to have been weighed
_NO_CUT = -100.0  # an arc that cuts nothing is the smooth model, which is weighed on its own


def _stretch(points: np.ndarray, start: float, stop: float) -> np.ndarray:
    lengths = arc_lengths(points)
    inner = lengths[(lengths > start) & (lengths < stop)]
    return along(points, np.concatenate([[start], inner, [stop]]))


def _gains(ratios: LikelihoodRatios, lines: Sequence[np.ndarray], others: np.ndarray) -> np.ndarray:
    cutsets = [union([others, cut_numbers(ratios.lattice.shape, [as_xy(one)])]) for one in lines]
    return np.nan_to_num(ratios(cutsets), neginf=_NO_CUT)


def _extended(
    ratios: LikelihoodRatios, points: np.ndarray, others: np.ndarray, growth: float
) -> np.ndarray:
    """The curve with its last end carried on in the best direction; if none pays, straight on."""
    length, rays, ends, charges = arc_lengths(points)[-1], [], [], []
    for back, turn in product((0, min(4, length / 3)), np.linspace(-0.6, 0.6, 7)):
        stem = _stretch(points, 0, length - back)
        ahead = np.exp(1j * (np.angle(stem[-1] - along(points, length - back - 8)) + turn))
        for grown in growth * np.array([0.3, 0.6, 1]):
            rays.append(np.append(stem, stem[-1] + (back + grown) * ahead))
            ends.append(stem[-1] + (back + growth) * ahead)
            charges.append(12 * turn**2 + back / 5)
    best = np.argmax(np.maximum(_gains(ratios, rays, others), 0) - charges)
    return np.append(rays[best][:-1], ends[best])


class Profile:
    """A `CurveLikelihood` for one arc, over the `law`'s own cut. The `others` edges stay cut."""

    def __init__(
        self, law: Laplace, points: np.ndarray, others: np.ndarray, moves: int, growth: float
    ) -> None:
        self.lattice, ratios, half = (
            law.pair.lattice,
            law.likelihood_ratios(),
            arc_lengths(points)[-1] / 2,
        )
        shape, both = self.lattice.shape, (points[::-1], points)
        grown = [_extended(ratios, one, others, growth) for one in both]
        head, tail = (_stretch(one, half, arc_lengths(one)[-1]) for one in grown)
        line, middle = np.concatenate([head[::-1], tail[1:]]), arc_lengths(head)[-1]

        sites = edge_sites(shape, np.arange(2 * self.lattice.size))
        middles = shapely.points(sites.mean(axis=1)[:, ::-1])
        (near,) = shapely.dwithin(as_line(line), middles, 0.7 * REACH).nonzero()
        self.scores, self.stations = np.full(len(sites), _ASTRAY), np.zeros(len(sites))
        self.scores[near], self.stations[near] = 0, stations_of(shape, line, near) - middle
        # A curve that leaves the lattice has gone all the way, wherever it does so.
        leaves = (sites == 0).all(axis=1) | (sites == np.subtract(shape, 1)).all(axis=1)
        self.stations *= np.where(leaves.any(axis=1), 1e3, 1)
        edges, scores = sideways(law, points, others, moves)
        self.scores[edges] += scores

        self.ends, reaches = [], []  # for each: how far out the cut goes, and the gain
        for sign, one in zip((-1, 1), grown, strict=True):
            lengths = half + np.arange(max(half - growth, 0.5), half + growth, 1.0)
            trials = [_stretch(one, 0, length) for length in lengths]
            cutsets = [cut_numbers(shape, [as_xy(trial)]) for trial in trials]
            farthest = [(sign * self.stations[edges]).max(initial=-half) for edges in cutsets]
            places, firsts = np.unique(np.minimum(farthest, half + growth), return_index=True)
            gains = _gains(ratios, [trials[first] for first in firsts], others)
            self.ends.append((places, gains))
            reaches.append(lengths[firsts][(gains - firsts / 20).argmax()] - half + 0.5)
        best = as_xy(_stretch(line, middle - reaches[0], middle + reaches[1]))
        # The prior lets an arc overhang only a little.
        self.best = without_repeats(within((shape[0] + 2, shape[1] + 2), best + 1) - 1) @ [1, 1j]

    def __call__(self, cutsets: Sequence[np.ndarray]) -> np.ndarray:
        sizes, values = np.array(list(map(len, cutsets))), np.full(len(cutsets), _NO_CUT)
        if sizes.any():
            edges, starts = np.concatenate(cutsets), (sizes.cumsum() - sizes)[sizes > 0]
            stations, totals = self.stations[edges], np.add.reduceat(self.scores[edges], starts)
            for sign, (places, gains) in zip((-1, 1), self.ends, strict=True):
                farthest = np.maximum.reduceat(sign * stations, starts)
                totals += np.interp(farthest, places, gains) - 5 * (places[0] - farthest).clip(0)
            values[sizes > 0] = totals
        return values
