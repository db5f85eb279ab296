"""The slides' 1-D experiment: under noise the mode approximation distorts the template.

python benchmarks/noisy_curves.py PICTURE.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from grenander.workflow import fit_atlas

X = np.arange(-20.0, 21.0)
CURVES, DRAWS = 400, 3


def prototype(x: np.ndarray) -> np.ndarray:
    return 2 * np.exp(-((x + 6) ** 2) / 18) + 1.2 * np.exp(-((x - 6) ** 2) / 18)


def simulate(noise: float, seed: int) -> np.ndarray:
    """The prototype under smooth random displacements with a standard deviation of 2."""
    rng = np.random.default_rng(seed)
    covariance = 4 * np.exp(-0.5 * (np.subtract.outer(X, X) / 20) ** 2)
    displacements = rng.multivariate_normal(np.zeros(len(X)), covariance, CURVES, method="eigh")
    return rng.normal(prototype(X - displacements), noise)


def main(picture: str) -> None:
    figure = Figure(figsize=(10, 3), layout="constrained")
    for axes, noise in zip(figure.subplots(1, 3, sharey=True), (0.1, 0.5, 1.0), strict=True):
        axes.plot(X, prototype(X), color="black", label="truth")
        for method, label, colour in (("hmc", "SAEM", "#0072b2"), ("mode", "mode", "#d55e00")):
            options = {
                "method": method,
                "components": 1,
                "plain": True,
                "iterations": 300,
                "draws": 4,
            }
            templates = np.array(
                [
                    fit_atlas(simulate(noise, seed), seed=seed, **options).templates[0]
                    for seed in range(DRAWS)
                ]
            )
            errors = np.sqrt(np.mean((templates - prototype(X)) ** 2, axis=1))
            print(
                f"σ = {noise}, {label}: error {errors.mean():.3f} ± {errors.std(ddof=1):.3f}",
                flush=True,
            )
            axes.plot(X, templates[0], "--", color=colour, label=label)
        axes.set(title=f"σ = {noise}", xlabel="x")
    axes.legend()
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main(sys.argv[1])
