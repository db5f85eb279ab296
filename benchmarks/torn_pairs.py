"""Templates, torn images of them, and the true displacement and tear."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage import color, data

from grenander.models.cutset import simulate

NOISE = 0.01


class Case(NamedTuple):
    template: np.ndarray
    image: np.ndarray
    displacement: np.ndarray  # NaN where the image shows nothing of the template
    tear: np.ndarray | None  # x, y


def picture(name: str, rng: np.random.Generator, side: int) -> np.ndarray:
    if name == "speckle":
        return 0.5 + 0.4 * np.tanh(5 * ndimage.gaussian_filter(rng.normal(size=(side, side)), 1.3))
    whole = getattr(data, name)() / 255
    whole = ndimage.zoom(ndimage.gaussian_filter(whole, 0.6), 0.5, order=1)
    top, left = (
        rng.integers(0, max(min(whole.shape) - side, 0) + 1, 2) if name != "camera" else (20, 60)
    )
    return whole[top : top + side, left : left + side]


def _case(rng: np.random.Generator, name: str, moves: np.ndarray, tear: np.ndarray | None) -> Case:
    template = picture(name, rng, moves.shape[1])
    sources = np.indices(template.shape) - np.nan_to_num(moves)
    image = ndimage.map_coordinates(template, sources, order=3, mode="reflect")
    return Case(template, rng.normal(np.where(np.isnan(moves[0]), 0.05, image), NOISE), moves, tear)


def cutset_draw(name: str, seed: int, side: int = 128, *, torn: bool = True) -> Case:
    """Two cutset fields with a standard deviation of 1.5 pixels, cut by a circular arc."""
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 2 * np.pi) + np.linspace(-0.6, 0.6, 25)
    arc = 0.55 * (np.exp(1j * angles) - np.exp(1j * angles).mean()) + 0.5 + 0.5j
    tear = side * np.c_[arc.real, arc.imag]
    fields = [
        simulate((side, side), [tear] * torn, boundary="free", seed=2 * seed + axis)
        for axis in (0, 1)
    ]
    moves = np.array([1.5 * (one - one.mean()) / one.std() for one in fields])
    return _case(rng, name, moves, tear if torn else None)


def _axes(rng: np.random.Generator, side: int) -> tuple[np.ndarray, complex, complex]:
    """Each pixel as a complex number in a random frame; that frame's origin and direction."""
    rows, columns = np.indices((side, side))
    origin, turn = side * rng.uniform(0.45, 0.55, 2) @ [1, 1j], np.exp(2j * np.pi * rng.random())
    return (columns + 1j * rows - origin) / turn, origin, turn


def _from_frame(moves: np.ndarray, tear: np.ndarray, origin: complex, turn: complex) -> tuple:
    moves, tear = moves * turn, origin + turn * tear
    return np.array([moves.imag, moves.real]), np.c_[tear.real, tear.imag]


def sliding(name: str, seed: int, side: int = 128) -> Case:
    """One half-plane slides 4 pixels along the other."""
    z, *frame = _axes(rng := np.random.default_rng(seed), side)
    return _case(rng, name, *_from_frame(4.0 * (z.imag > 0) - 1, np.array([-side, side]), *frame))


def opening(name: str, seed: int, side: int = 128) -> Case:
    """Williams's field of an edge crack in tension. Its gap, up to 5 pixels wide, is dark."""
    z, *frame = _axes(rng := np.random.default_rng(seed), side)

    def elastic(radius: np.ndarray, angle: np.ndarray) -> np.ndarray:
        return 0.8 * np.sqrt(2 * radius / side) * np.exp(0.5j * angle) * (2.08 - np.cos(angle))

    source = z
    for _ in range(40):  # each pixel's place in the template, on its own side
        source = z - elastic(np.abs(source), np.abs(np.angle(source)) * np.sign(z.imag))
    gap = (source.imag * z.imag < 0) & (z.real < 0)
    moves = np.where(gap, np.nan * (1 + 1j), z - source)
    return _case(rng, name, *_from_frame(moves, np.array([-side, 0]), *frame))


def smooth(name: str, seed: int, side: int = 128) -> Case:
    """No tear: in turn a cutset draw, a smooth random field, a turn and stretch, and a swirl."""
    if seed % 4 == 0:
        return cutset_draw(name, seed, side, torn=False)
    z, *_ = _axes(rng := np.random.default_rng(seed), side)
    waves = ndimage.gaussian_filter(rng.normal(size=(2, side, side)), (0, side / 10, side / 10))
    moves = [
        1.5 * (waves[0] + 1j * waves[1]) / waves.std(),
        (0.03 + 0.05j) * z + 0.02 * z.conj() + 2,
        0.25j * z * np.exp(-0.5 * np.abs(6 * z / side) ** 2),
    ][seed % 4 - 1]
    return _case(rng, name, np.array([moves.imag, moves.real]), None)


def stereo(top: int, left: int, side: int = 128) -> Case:
    """A crop of Middlebury's motorcycle. The template's window is moved by the median disparity."""
    first, second, disparity = data.stereo_motorcycle()
    rows, columns = slice(top, top + side), slice(left, left + side)
    moves = np.where(np.isfinite(disparity), disparity, np.nan)[rows, columns]
    shift = round(np.nanmedian(moves))
    template = color.rgb2gray(second)[rows, left - shift : left - shift + side]
    return Case(
        template, color.rgb2gray(first)[rows, columns], np.array([0 * moves, moves - shift]), None
    )
