"""Dice of unseen subjects' labels in the template's space, and the time to build the template.

Labels never enter a fit. `--ants` runs ANTsPy instead, and needs only `pip install antspyx`.
"""

import argparse
import contextlib
import io
import itertools
import time
from pathlib import Path

import numpy as np

TRAINING = {"corpus_callosum": 40, "hippocampus": 20}


def ours(train: np.ndarray, test: np.ndarray, labels: np.ndarray) -> tuple[float, list]:
    start = time.perf_counter()
    from grenander.workflow import fit_atlas, register_scans

    atlas = fit_atlas(train, seed=0)
    seconds = time.perf_counter() - start
    results = register_scans(atlas, test, carry=labels, seed=0)
    print(atlas, f"Least Jacobian {min(one.least_jacobian for one in results):.2f}", sep="\n")
    return seconds, [one["carried"].values for one in results]


def theirs(train: np.ndarray, test: np.ndarray, labels: np.ndarray) -> tuple[float, list]:
    start = time.perf_counter()
    import ants

    options = {"syn_metric": "CC", "syn_sampling": 2, "reg_iterations": (40, 20, 10)}
    images = [[ants.from_numpy(np.float32(one)) for one in each] for each in (train, test, labels)]
    with contextlib.redirect_stdout(io.StringIO()):
        template = ants.build_template(image_list=images[0], type_of_transform="SyN", **options)
    seconds, carried = time.perf_counter() - start, []
    for image, label in zip(*images[1:], strict=True):
        maps = ants.registration(template, image, "SyN", **options)["fwdtransforms"]
        carried.append(ants.apply_transforms(template, label, maps, "genericLabel").numpy())
    return seconds, carried


def mean_dice(maps: list[np.ndarray]) -> float:
    pairs = itertools.product(itertools.combinations(maps, 2), np.unique(maps)[1:])
    return float(
        np.mean([2 * np.sum((a == k) & (b == k)) / np.sum([a == k, b == k]) for (a, b), k in pairs])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=TRAINING)
    parser.add_argument("--ants", action="store_true")
    options = parser.parse_args()
    with np.load(options.data / f"{options.name}.npz") as data:
        images, labels, count = data["images"], data["labels"], TRAINING[options.name]
    start, method = time.perf_counter(), theirs if options.ants else ours
    seconds, carried = method(images[:count], images[count:], labels[count:])
    print(f"Dice {mean_dice(carried):.3f}, from {mean_dice(list(labels[count:])):.3f}")
    print(f"Built in {seconds:.0f} s; registered in {time.perf_counter() - start - seconds:.0f} s")


if __name__ == "__main__":
    main()
