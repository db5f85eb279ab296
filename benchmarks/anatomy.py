"""Dice of unseen subjects' labels in the template's space, and CPU seconds, beside Greedy's.

Labels never enter a fit. `--greedy` needs `pip install picsl-greedy`, which prints many lines of
its own: ours go to the standard error.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np

from grenander.models.grid import block_means
from grenander.workflow import fit_atlas, register_scans
from grenander.workflow.anatomy.labels import LabelInterpolator

TRAINING = {"corpus_callosum": 40, "hippocampus": 20, "mouse": 12, "mouse_full": 12}
MOUSE_VOXEL = 0.15  # mm


class Outcome(NamedTuple):
    template: np.ndarray
    labels: list[np.ndarray]  # of the unseen subjects, in the template's space
    building: float
    registering: float


def load(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Images and labels, the training subjects first."""
    if not name.startswith("mouse"):
        with np.load(data / f"{name}.npz") as arrays:
            return np.float32(arrays["images"]), arrays["labels"]
    files = sorted((data / "mouse/scans").iterdir())
    files, step = files[::2][:12] + files[1::2][:8], 1 if name == "mouse_full" else 2
    images = np.float32([nibabel.load(file).dataobj for file in files])
    labels = np.array([nibabel.load(data / "mouse/labels" / file.name).dataobj for file in files])
    return block_means(images, [step] * 3), labels[:, ::step, ::step, ::step]


def ours(train: np.ndarray, test: np.ndarray, labels: np.ndarray, **options: Any) -> Outcome:
    start = time.process_time()
    atlas = fit_atlas(train, seed=0)
    middle = time.process_time()
    found = register_scans(atlas, test, carry=labels, seed=0, **options)
    end = time.process_time()
    print(atlas, atlas.variation(seed=0).round(3), sep="\n", file=sys.stderr)
    for name in ("least_jacobian", "explained", "rhat"):
        values = [result.attrs[name] for result in found]
        print(f"{name}: {min(values):.2f} to {max(values):.2f}", file=sys.stderr)
    maps = [result["carried"].values for result in found]
    return Outcome(atlas.templates[0], maps, middle - start, end - middle)


def greedy(train: np.ndarray, test: np.ndarray, labels: np.ndarray, *, affine: bool) -> Outcome:
    import greedy_peer

    start = time.process_time()
    template = greedy_peer.build(train, affine=affine)
    middle = time.process_time()
    sources = greedy_peer.register(template, test, affine=affine)
    end = time.process_time()
    pairs = zip(labels, sources, strict=True)
    maps = [LabelInterpolator(own, extend=True)(points) for own, points in pairs]
    return Outcome(template, maps, middle - start, end - middle)


def mean_dice(maps: list[np.ndarray]) -> float:
    """Over labels, and pairs of subjects."""
    flat, scores = np.reshape(maps, (len(maps), -1)), []
    for label in np.unique(flat)[1:]:
        members = np.float32(flat == label)
        shared = members @ members.T
        sizes = np.add.outer(shared.diagonal(), shared.diagonal())
        scores.append(np.mean((2 * shared / sizes.clip(1))[np.triu_indices(len(maps), 1)]))
    return float(np.mean(scores))


def sharpness(image: np.ndarray) -> float:
    """The root mean square slope, over the standard deviation."""
    return np.sqrt(np.nanmean(np.square(np.gradient(image)))) / np.nanstd(image)


def show(name: str, outcome: Outcome, train: np.ndarray) -> None:
    ratio = sharpness(outcome.template) / np.mean(list(map(sharpness, train)))
    print(
        f"{name}: Dice {mean_dice(outcome.labels):.3f}, sharpness {ratio:.2f}, built in"
        f" {outcome.building:.1f} s, registered in {outcome.registering:.1f} s",
        file=sys.stderr,
    )


def show_volumes(outcome: Outcome, labels: np.ndarray, voxel: float) -> None:
    """Each large structure's mean volume in the template's space, over that in the scans."""
    own, there = (np.bincount(np.ravel(maps).astype(int)) for maps in (labels, outcome.labels))
    large = np.flatnonzero(own * voxel**3 / len(labels) > 10)[1:]
    ratios = there[large] / own[large]
    print(f"{len(large)} volumes: {ratios.min():.3f} to {ratios.max():.3f}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=TRAINING)
    parser.add_argument("--greedy", action="store_true")
    parser.add_argument("--once", action="store_true", help="leave out the warm run")
    options = parser.parse_args()
    (images, labels), count = load(options.data, options.name), TRAINING[options.name]
    arguments, is_mouse = (images[:count], images[count:], labels[count:]), "mouse" in options.name
    print(f"Unregistered: Dice {mean_dice(list(labels[count:])):.3f}", file=sys.stderr)
    show("Ours, first", ours(*arguments), images[:count])
    if not options.once:
        show("Ours, warm", ours(*arguments), images[:count])
    if options.name == "mouse":
        own = ours(images[:count], images[:count], labels[:count], draws=4)
        show_volumes(own, labels[:count], 2 * MOUSE_VOXEL)
    if options.greedy:
        show("Greedy", greedy(*arguments, affine=is_mouse), images[:count])


if __name__ == "__main__":
    main()
