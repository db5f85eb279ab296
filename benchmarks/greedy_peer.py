"""Greedy (Yushkevich and others, 2016) on one thread, with stacks of arrays in and out."""

import numpy as np
import SimpleITK
from picsl_greedy import Greedy2D, Greedy3D
from scipy import ndimage

ROUNDS = 4


def _image(values: np.ndarray) -> SimpleITK.Image:
    return SimpleITK.GetImageFromArray(np.float32(values))


def _sources(template: np.ndarray, scan: np.ndarray, *, affine: bool) -> np.ndarray:
    """(axis, *grid): where each of the template's voxels lies in the scan."""
    greedy, axes = {2: Greedy2D, 3: Greedy3D}[scan.ndim](), scan.ndim
    shared = f"-threads 1 -V 0 -i fixed moving -m NCC {'x'.join('2' * axes)}"
    images = {"fixed": _image(template), "moving": _image(scan)}
    if affine:
        greedy.execute(f"{shared} -a -dof 12 -n 40x20x0 -o pose", pose=None, **images)
    greedy.execute(f"{shared} -n 40x20x10 {'-it pose' * affine} -o warp", warp=None, **images)
    moves = np.moveaxis(SimpleITK.GetArrayFromImage(greedy["warp"]), -1, 0)
    points = np.indices(template.shape)[::-1] + moves  # ITK's x is the last axis
    if affine:
        flip = np.diag([-1, -1, *[1] * (axes - 1)])  # its matrices are in RAS
        pose = flip @ greedy["pose"] @ flip
        points = np.tensordot(pose[:-1], np.concatenate([points, points[:1] * 0 + 1]), 1)
    return points[::-1]


def _read(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(values, points, np.float32, order=1, mode="nearest")


def build(scans: np.ndarray, *, affine: bool) -> np.ndarray:
    """In each round: register every scan, average, and take the mean displacement off."""
    template, still = scans.mean(axis=0), np.indices(scans.shape[1:])
    for _ in range(ROUNDS):
        total, moves = 0.0, 0.0
        for scan in scans:
            points = _sources(template, scan, affine=affine)
            total, moves = total + _read(scan, points), moves + points - still
        template = _read(total / len(scans), still - moves / len(scans))
    return template


def register(template: np.ndarray, scans: np.ndarray, *, affine: bool) -> list[np.ndarray]:
    return [_sources(template, scan, affine=affine) for scan in scans]
