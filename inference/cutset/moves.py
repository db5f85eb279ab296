"""Reversible moves of arcs that keep them in the narrow trench of their likelihood.

A move takes positions and a signed size in pixels for each. It returns new positions, and the log
of the ratio of the backward to the forward proposal density.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import fft

from grenander.models.cutset.arcs import COUNT, GENERATOR, ArcPrior, BentArc

Proposed = tuple[np.ndarray, np.ndarray | float]


class Move(NamedTuple):
    propose: Callable[[np.random.Generator, np.ndarray, np.ndarray], Proposed]
    share: float
    size: float | None = None  # fixed for leaps between modes, which are rarely taken


def _shifted(positions: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    positions[:, 0] += shifts.real
    positions[:, 1] += shifts.imag
    return positions


def _vertices(prior: ArcPrior, positions: np.ndarray) -> np.ndarray:
    return prior.offsets(positions) @ [1, 1j]


def _translate(
    prior: ArcPrior, turn: complex, _: np.random.Generator, positions: np.ndarray, sizes: np.ndarray
) -> Proposed:
    """Along the chord, or across it."""
    vertices = _vertices(prior, positions)
    chords = vertices[:, -1] - vertices[:, 0]
    heading = np.exp(1j * np.angle(chords))
    return _shifted(positions.copy(), sizes * turn * heading), 0.0


def _about_vertex(
    prior: ArcPrior, column: int, rng: np.random.Generator, positions: np.ndarray, sizes: np.ndarray
) -> Proposed:
    """A rigid arc scaled, or turned, about one of its vertices."""
    moved = positions.copy()
    moved[:, column] += sizes / prior.median_length
    slips = _vertices(prior, positions) - _vertices(prior, moved)
    return _shifted(moved, slips[:, rng.integers(slips.shape[1])]), 0.0


def _regrow(
    prior: BentArc, rng: np.random.Generator, positions: np.ndarray, sizes: np.ndarray
) -> Proposed:
    """The last end at another length, with its last few generators drawn from the prior."""
    moved = prior.with_lengths(positions, prior.lengths(positions) + sizes)
    shared = np.minimum(positions[:, COUNT], moved[:, COUNT])
    kept = np.maximum(shared + 1 - rng.geometric(0.55, len(positions)), 1)
    moved[:, 5:] = prior.redrawn(rng, positions[:, 5:], kept)
    moved = _shifted(moved, prior.carrier(positions)[:, 0] - prior.carrier(moved)[:, 0])
    return moved, prior.log_turns(positions) - prior.log_turns(moved)


def _bump(
    prior: BentArc,
    width: float,
    at_end: bool,
    rng: np.random.Generator,
    positions: np.ndarray,
    sizes: np.ndarray,
) -> Proposed:
    """A stretch of about `width` generators pushed aside, while the rest stays."""
    counts, vertices = positions[:, COUNT, None], np.arange(prior.capacity + 1)
    place = rng.random((len(positions), 1))
    centres = counts + width * place if at_end else counts * place
    bump = np.exp(-0.5 * ((vertices - centres) / width) ** 2)
    moved = positions.copy()
    moved[:, 5:] += sizes[:, None] * (bump[:, 1:] - bump[:, :-1]) / GENERATOR
    anchor = np.square(np.square(1.001 - bump)) * (vertices <= counts)
    slips = prior.carrier(positions) - prior.carrier(moved)
    return _shifted(moved, (anchor * slips).sum(axis=1) / anchor.sum(axis=1)), 0.0


def _slide(
    prior: BentArc, _: np.random.Generator, positions: np.ndarray, sizes: np.ndarray
) -> Proposed:
    """The generators moved along the arc. Odd and even take turns, which preserves volume."""
    moved, counts = positions.copy(), positions[:, COUNT, None]
    headings, inner = moved[:, 5:], prior.index[1:-1]
    for parity, share in ((0, 0.5), (1, 1), (0, 0.5)):
        rate = (
            sizes[:, None] * share / (2 * GENERATOR) * (inner % 2 == parity) * (inner < counts - 1)
        )
        headings[:, 1:-1] += rate * (headings[:, 2:] - headings[:, :-2])
    tangents = np.exp(0.5j * (headings + positions[:, 5:])) * (prior.index < counts) / counts
    return _shifted(moved, sizes * tangents.sum(axis=1)), 0.0


def _scale_wiggles(
    prior: BentArc, width: float, _: np.random.Generator, positions: np.ndarray, sizes: np.ndarray
) -> Proposed:
    """All bends of less than `width` generators made larger or smaller together.

    They share one unknown scale, which moves of one bend at a time would hardly change.
    """
    moved, counts = positions.copy(), positions[:, COUNT].astype(int)
    for count in np.unique(counts).tolist():
        rows, columns = counts == count, slice(5, 5 + count)
        spectra = fft.dct(positions[rows, columns], norm="ortho")
        spectra[:, math.ceil(count / width) :] *= np.exp(sizes[rows, None])
        moved[rows, columns] = fft.idct(spectra, norm="ortho")
    return moved, sizes * (counts - np.ceil(counts / width))


def moves_for(prior: ArcPrior, generators: float) -> list[Move]:
    """For arcs of about this many generators. Callers turn arcs round, so that both ends move."""
    moves = [Move(partial(_translate, prior, turn), 1) for turn in (1, 1j)]
    if not isinstance(prior, BentArc):
        moves += [Move(partial(_about_vertex, prior, column), 2) for column in (3, 4)]
        return [*moves, Move(partial(_about_vertex, prior, 3), 1, 4.0)]
    moves.append(Move(partial(_slide, prior), 3))
    moves += [Move(partial(_scale_wiggles, prior, width), 1 + generators / 8) for width in (2, 4)]
    moves += [Move(partial(_regrow, prior), 4 + generators / 4, size) for size in (1.0, 3.0, 6.0)]
    for width in 0.7 * 2 ** np.arange(max(np.log2(generators / 1.4), 1)):
        moves.append(Move(partial(_bump, prior, width, False), 0.5 * generators / width))
        moves.append(Move(partial(_bump, prior, width, True), 2))
    return moves
