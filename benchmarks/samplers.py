"""HMC against the hybrid Gibbs sampler, on twenty USPS twos and the same likelihood code.

python benchmarks/samplers.py DATA_FOLDER
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from grenander.inference import saem
from grenander.inference.diagnostics import rhat_and_ess
from grenander.inference.template.fit import Settings, fit_classes
from grenander.inference.template.runs import Run
from grenander.inference.template.transitions import TRANSITIONS
from grenander.models.template import default_prior, default_splines
from grenander.workflow import read_images, read_labels
from grenander.workflow.atlas.images import Intensity

SWEEPS = {"hmc": 2000, "gibbs": 10_000}  # Gibbs needs more before its ESS can be measured


def ess_a_second(run: Run, method: str) -> np.ndarray:
    """(image, coefficient), at the run's final parameters."""
    population = replace(run.population, transition=TRANSITIONS[method])
    latent, clock, draws = run.state.latent, saem.Clock(jnp.array(1), jnp.array(0.0)), []
    keys = list(jax.random.split(jax.random.key(1), SWEEPS[method]))
    jax.block_until_ready(saem.simulate(keys[0], population, latent, run.state.parameters, clock))
    started = time.perf_counter()
    for key in keys:
        latent, _ = saem.simulate(key, population, latent, run.state.parameters, clock)
        draws.append(np.array(latent.deformation))
    seconds = time.perf_counter() - started
    return rhat_and_ess(np.reshape(draws, (2, -1, *draws[0].shape)))[1] / seconds


def main(folder: Path) -> None:
    twos = read_images(folder / "train.npz")[read_labels(folder / "train_labels.txt") == 2][
        :20, ..., None
    ]
    images = Intensity.of(twos).remove(twos)
    splines = default_splines(images)
    settings = Settings(1, "hmc", 120, 1, 4, bayesian=False, raise_noise=True)
    fit = fit_classes(
        jax.random.key(0), splines, default_prior(splines, images), [images], settings
    )
    rates = {method: ess_a_second(fit.classes[0].run, method) for method in SWEEPS}
    for method, rate in rates.items():
        print(f"{method}: median {np.median(rate):.2f}, worst {np.median(rate.min(axis=1)):.2f}")
    print(f"ratio of medians: {np.median(rates['hmc']) / np.median(rates['gibbs']):.0f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
