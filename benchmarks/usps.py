"""The slides' USPS experiments: test error by training size, components, noise and estimator.

python benchmarks/usps.py DATA_FOLDER [--only default noisy table]
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from grenander.workflow import fit_atlas, read_images, read_labels

NOISE = 0.5  # variance 1 on the slides' grey levels of 0 to 2
UNSEEN, LEVELS = 2000, (0.01, 0.05, 0.1, 0.5)
EXPERIMENTS: dict[str, list[dict[str, Any]]] = {
    "default": [{"per_class": count, "draws": 3} for count in (20, 100)],
    "noisy": [
        {"per_class": 20, "draws": 3, "noise": NOISE, "method": name} for name in ("hmc", "mode")
    ],
    "table": [
        {"per_class": count, "draws": 1, "components": components}
        for count in (20, 100)
        for components in (1, 2, 3, 5, 10)
    ],
    "plain": [{"per_class": 20, "draws": 1, "plain": True}],
}


def one_draw(folder: Path, seed: int, noise: float = 0.0, **options: Any) -> list[float]:
    rng = np.random.default_rng(seed)
    train, test = (
        rng.normal(read_images(folder / f"{part}.npz"), noise) for part in ("train", "test")
    )
    started = time.perf_counter()
    # The chains that follow a fit do not enter classification, so they are kept short.
    atlas = fit_atlas(train, folder / "train_labels.txt", draws=4, seed=seed, **options)
    print(*atlas.cautions, sep="\n", end="", file=sys.stderr)
    table = atlas.classify(test)
    error = np.mean(table["label"] != read_labels(folder / "test_labels.txt"))
    foreseen = 1 - table.iloc[:, 1:].max(axis=1).mean()
    return [100 * error, 100 * foreseen, len(atlas.templates), time.perf_counter() - started]


def calibration(folder: Path, seed: int) -> list[float]:
    """On images of the training split that the fit did not see, so that they are like its own."""
    images, labels = read_images(folder / "train.npz"), read_labels(folder / "train_labels.txt")
    atlas = fit_atlas(images[:-UNSEEN], labels[:-UNSEEN], per_class=20, draws=4, seed=seed)
    table, scores = atlas.classify(images[-UNSEEN:]), atlas.outlier_scores(images[-UNSEEN:])
    errors = [np.mean(table["label"] != labels[-UNSEEN:]), 1 - table.iloc[:, 1:].max(axis=1).mean()]
    return [*errors, atlas.validation_error, *(np.mean(scores["p_value"] <= p) for p in LEVELS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with train.npz, test.npz and *_labels.txt")
    names = [*EXPERIMENTS, "calibration"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    if "calibration" in arguments.only:
        found = 100 * np.mean([calibration(arguments.folder, seed) for seed in range(3)], axis=0)
        print(f"Error found, foreseen and cross-validated: {found[:3].round(1)}%")
        print(f"p-values of at most {LEVELS}: {found[3:].round(1)}%", flush=True)
    for name in arguments.only:
        for cell in EXPERIMENTS.get(name, []):
            options = {key: value for key, value in cell.items() if key != "draws"}
            runs = np.array(
                [one_draw(arguments.folder, seed, **options) for seed in range(cell["draws"])]
            )
            error, foreseen, templates, seconds = runs.mean(axis=0)
            spread = f" ± {runs[:, 0].std(ddof=1):.2f}" if len(runs) > 1 else ""
            print(
                f"{options}: error {error:.2f}{spread}%, foreseen {foreseen:.2f}%,"
                f" {templates:.0f} templates, {seconds:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
