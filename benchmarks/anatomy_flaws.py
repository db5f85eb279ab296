"""What poses, fields of view, shading and skulls cost in Dice, on the mouse brains at 0.3 mm."""

import argparse
from pathlib import Path

import numpy as np
from anatomy import TRAINING, load, mean_dice, ours
from scipy import ndimage
from scipy.spatial.transform import Rotation

from grenander.workflow.anatomy.labels import LabelInterpolator

SIDE = 64  # of a cube with room for any turn


def turned(image: np.ndarray, labels: np.ndarray, turn: np.ndarray, shift: np.ndarray) -> tuple:
    offsets = np.indices((SIDE,) * 3) - (SIDE - 1) / 2
    points = (np.tensordot(turn, offsets, 1).T + np.array(image.shape) / 2 + shift).T
    labels_at = LabelInterpolator(labels, extend=False)
    return ndimage.map_coordinates(image, points, order=1), labels_at(points)


def flawed(
    rng: np.random.Generator, flaw: str, number: int, image: np.ndarray, labels: np.ndarray
) -> tuple:
    """Every scan is resampled once, so that only the flaw differs."""
    axis, shift = Rotation.random(rng=rng).apply([1, 0, 0]), rng.random(3)
    angle = np.radians(45 if flaw == "turns" else 5)
    image, labels = turned(image, labels, Rotation.from_rotvec(angle * axis).as_matrix(), shift)
    places = np.indices(image.shape) / SIDE - 0.5
    if flaw == "bias":  # by about a factor of two across the brain
        image = image * np.exp(np.tensordot(axis, places, 1) + 0.2 * np.cos(9 * places[number % 3]))
    if flaw == "skull" and number % 2:
        distances = ndimage.distance_transform_edt(image < 0.1 * image.max())
        texture = ndimage.gaussian_filter(rng.normal(size=image.shape), 1.5)
        shell = (distances > 1.5) & (distances < 5)
        image = image + shell * np.quantile(image, 0.97) * (1 + 0.3 * texture / texture.std())
    if flaw == "views":  # the field of view ends at the brain, or a sixth of the way into it
        box, side = list(ndimage.find_objects(1 * (labels > 0))[0]), number % 3
        cut = (box[side].stop - box[side].start) // 6 * (number % 2)
        box[side] = slice(box[side].start + cut, box[side].stop)
        whole, image = image, np.full_like(image, np.nan)
        image[*box] = whole[*box]
        shifts = [2 - part.start for part in box]
        image, labels = (np.roll(values, shifts, (0, 1, 2)) for values in (image, labels))
    return np.float32(image), labels


def main() -> None:
    flaws = ["none", "turns", "views", "bias", "skull"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--flaws", nargs="+", choices=flaws, default=flaws)
    options = parser.parse_args()
    scans, count = list(zip(*load(options.data, "mouse"), strict=True)), TRAINING["mouse"]
    for flaw in options.flaws:
        rng = np.random.default_rng(0)
        pairs = [flawed(rng, flaw, number, *scan) for number, scan in enumerate(scans)]
        images, labels = map(np.array, zip(*pairs, strict=True))
        outcome = ours(images[:count], images[count:], labels[count:], draws=4)
        print(f"{flaw}: Dice {mean_dice(outcome.labels):.3f}", flush=True)


if __name__ == "__main__":
    main()
