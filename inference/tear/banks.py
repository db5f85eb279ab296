"""The pixels beside a tear, and what the evidence gains when they change banks.

On the other bank a pixel has another displacement. That is no small change, so the whole curve is
moved by a pixel at a time and refitted, and the gain is shared out along it.
"""

from functools import partial

import numpy as np
import shapely
from scipy import ndimage

from grenander.inference.parallel import map_in_threads
from grenander.inference.tear.laplace import Laplace
from grenander.inference.tear.pair import OUTSIDE
from grenander.models.curves import along, arc_lengths, as_xy, cut_numbers, edge_sites, union
from grenander.models.tear import TearParameters
from grenander.models.tear.model import pixel_log_densities

_DONOR = 0.01  # square pixels: the error of a displacement that is taken from a neighbour
_FELT = 10  # sites, over which a moved curve changes the field
_BEYOND = 1.0  # nats for each site by which a curve passes the last move that was tried
REACH = 6  # sites to either side
_PULL = 0.2  # nats for each site between a pixel in a gap and the tear that opened it
_WIDE = 0.4  # pixels of jump, beyond which a pixel on the wrong bank would mislead the fit


def as_line(points: np.ndarray) -> shapely.LineString:
    return shapely.LineString(as_xy(points))


def stations_of(shape: tuple[int, ...], points: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How far along the curve each edge lies."""
    middles = edge_sites(shape, edges).mean(axis=1)[:, ::-1]
    return shapely.line_locate_point(as_line(points), shapely.points(middles))


def _square(points: np.ndarray, stations: np.ndarray) -> np.ndarray:
    """There, the step along x or y that crosses the curve most squarely, to its left."""
    left = 1j * (along(points, stations + 3) - along(points, stations - 3))
    return np.where(
        np.abs(left.real) > np.abs(left.imag), np.sign(left.real), 1j * np.sign(left.imag)
    )


class Banks:
    """Walks away from a curve along those steps, as (right or left, edge, step) sites."""

    def __init__(self, shape: tuple[int, ...], points: np.ndarray, reach: int = REACH) -> None:
        edges = cut_numbers(shape, [as_xy(points)])
        left = _square(points, stations_of(shape, points, edges))
        squarely = (left.imag != 0) == edges % 2
        self.edges, left = edges[squarely], left[squarely]
        middles = edge_sites(shape, self.edges).mean(axis=1) @ [1j, 1]
        places = (
            middles[:, None] + left[:, None] * np.outer([-1, 1], np.arange(reach) + 0.5)[:, None]
        )
        rows, columns = (one.round().astype(int) for one in (places.imag, places.real))
        self.sites = np.ravel_multi_index((rows, columns), shape, mode="clip")
        self.inside = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])
        # The edge that is cut instead, once the curve has passed each site but the last.
        self.passed = (
            2 * np.minimum(self.sites[..., 1:], self.sites[..., :-1]) + self.edges[:, None] % 2
        )


def doubtful(moves: np.ndarray, points: np.ndarray, reach: int) -> np.ndarray:
    """The pixels near a wide jump, which may belong to either bank."""
    banks, blank = Banks(moves.shape[1:], points, reach), np.zeros(moves.shape[1:], bool)
    outer = moves.reshape(2, -1).take(banks.sites[..., -1], axis=1)
    right, left = outer.swapaxes(0, 1)
    wide = np.hypot(*(left - right)) > _WIDE
    blank.flat[banks.sites[:, wide]] = True
    return blank


def crossing_variance(moves: np.ndarray, points: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """What a pixel's chance of lying on the other bank adds, given each edge's of being cut."""
    banks, added = Banks(moves.shape[1:], points), np.zeros((2, moves[0].size))
    cut = chances.take(banks.passed, mode="clip") * banks.inside[..., 1:]
    crossed = np.flip(np.flip(cut, -1).cumsum(axis=-1), -1)
    beside = moves.reshape(2, -1).take(banks.sites[..., :1], axis=1)
    added[:, banks.sites[..., :-1]] = crossed.clip(0, 1) * np.diff(beside, axis=1) ** 2
    return added.reshape(moves.shape)


def _hopeful(parameters: TearParameters) -> TearParameters:
    """A patch on the wrong bank has passed for a gap, and must get its chance."""
    return parameters._replace(
        gaps=np.where(parameters.gaps < OUTSIDE, parameters.gaps.clip(0, 0.2), parameters.gaps)
    )


def _shares(law: Laplace) -> np.ndarray:
    """Each site's part of the log joint density, after the step."""
    parameters, latent = _hopeful(law.state.parameters), law.moved()
    picture, image = law.pair.linearised(parameters, latent)[0], np.nan_to_num(law.pair.image)
    pixels = np.logaddexp(*pixel_log_densities(parameters, picture, image)) * law.seen
    return pixels - (law.forcing(latent.field) ** 2).sum(axis=0) / 2


def _moved_aside(
    law: Laplace, points: np.ndarray, others: np.ndarray, banks: Banks, count: int, side: int
) -> list[Laplace]:
    stations = np.union1d(np.arange(0, arc_lengths(points)[-1], 0.5), arc_lengths(points))
    line, step, laws = along(points, stations), (2 * side - 1) * _square(points, stations), [law]
    walk = np.c_[banks.sites[1 - side, :, 0], banks.sites[side]]
    for moves in range(1, count + 1):
        latent, doubt = laws[-1].moved(), law.state.doubt.copy()
        field = latent.field.reshape(2, -1)
        field[:, walk[:, moves]] = field[:, walk[:, moves - 1]]
        doubt.flat[walk[:, moves]] = (laws[-1].slopes ** 2).sum(axis=0).mean() * _DONOR
        edges = cut_numbers(law.pair.lattice.shape, [as_xy(line + moves * step)])
        state = law.state._replace(
            edges=union([others, edges]),
            latent=latent._replace(field=field.reshape(latent.field.shape)),
            doubt=doubt,
            parameters=_hopeful(law.state.parameters),
        )
        laws.append(Laplace(law.pair, state).without_factor())
    return laws[1:]


def sideways(
    law: Laplace, points: np.ndarray, others: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Edges beside the curve, and the gain of cutting each instead, from `count` refits."""
    shape = law.pair.lattice.shape
    if not len((banks := Banks(shape, points)).edges):
        return banks.edges, np.zeros(0)
    owners = np.full(shape, -1)
    owners.reshape(-1)[banks.sites[..., 0]] = np.arange(len(banks.edges))
    distances, nearest = ndimage.distance_transform_edt(owners < 0, return_indices=True)
    owners = owners[*nearest]
    owners.reshape(-1)[banks.sites[..., :count]] = np.arange(len(banks.edges))[:, None]
    felt, own = distances < _FELT, _shares(law)
    scores = np.zeros(banks.passed.shape)
    chains = map_in_threads(partial(_moved_aside, law, points, others, banks, count), (0, 1))
    for side, chain in zip(scores, chains, strict=True):
        for index, one in enumerate(chain):
            gains = np.bincount(owners[felt], (_shares(one) - own)[felt], len(banks.edges))
            side[:, index:] = gains[:, None] - _BEYOND * np.arange(REACH - 1 - index)

    shown = np.max([one.shown for one in (law, *chains[0], *chains[1])], axis=0)
    unexplained = (law.seen - shown) * (law.state.parameters.gaps < OUTSIDE)
    gaps = unexplained.take(banks.sites) * banks.inside
    sites, passed = np.outer([-1, 1], np.arange(REACH) + 0.5), np.outer([-1, 1], range(1, REACH))
    further = np.abs(np.subtract.outer(sites, passed)) - np.abs(sites)[..., None, None]
    scores -= _PULL * np.einsum("sek,sktj->tej", gaps, further)
    return banks.passed[banks.inside[..., 1:]], scores[banks.inside[..., 1:]]
