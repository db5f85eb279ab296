"""Cross-validation at the cost of a few M-steps: the number of components, and honest odds.

A fold is left out by taking its images' statistics away and maximising again. The other images
keep their deformations, so no SAEM run is repeated.
"""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from scipy import optimize, special

from grenander.inference import saem
from grenander.inference.template.evidence import match
from grenander.inference.template.runs import Run
from grenander.models.template import AtlasParameters, Splines

FOLDS = 5


def _mixture_log_likelihood(
    splines: Splines, parameters: AtlasParameters, images: np.ndarray
) -> np.ndarray:
    weights, components = jax.device_get(parameters)
    terms = [
        np.log(weight)
        + match(splines, jax.tree.map(lambda leaf, k=k: leaf[k], components), images).log_likelihood
        for k, weight in enumerate(weights)
    ]
    return special.logsumexp(terms, axis=0)


def held_out_log_likelihood(run: Run, images: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each image's log likelihood under the run, refitted without the run's own images of its fold.

    The run's image i is in fold i mod `FOLDS`. A class of one image is never emptied.
    """
    population, state = run
    own_folds = np.arange(len(population.images)) % FOLDS
    result = np.empty(len(images))
    for fold in np.unique(folds):
        kept = population.present * ((own_folds != fold) | (run.size == 1))
        parameters = saem.init(
            replace(population, present=kept), state.latent, state.parameters
        ).parameters
        result[folds == fold] = _mixture_log_likelihood(
            population.splines, parameters, images[folds == fold]
        )
    return result


def held_out_sample(runs: Sequence[Run], most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Images to validate on, up to `most` a class, with their folds and classes."""
    parts = [run.images[:most] for run in runs]
    folds = np.concatenate([np.arange(len(part)) % FOLDS for part in parts])
    classes = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    return np.concatenate(parts), folds, classes


def clearly_better(log_likelihood: np.ndarray, than: np.ndarray) -> bool:
    """By two standard errors of the paired differences."""
    gains = log_likelihood - than
    return bool(gains.mean() > 2 * gains.std(ddof=1) / np.sqrt(len(gains)))


def fit_temperature(
    log_likelihoods: np.ndarray, log_priors: np.ndarray, classes: np.ndarray
) -> float:
    """The divisor of held-out (image, class) log odds that makes them honest.

    Real residuals are correlated, so the model counts the same evidence many times. One mistake
    is added, spread over the images: n right answers do not justify odds of far more than n to 1.
    """
    own = np.arange(log_likelihoods.shape[1]) == classes[:, None]
    rivals = np.where(own, -np.inf, log_likelihoods).argmax(axis=1)

    def log_loss(log_temperature: float) -> float:
        log_odds = (log_likelihoods + log_priors) / np.exp(log_temperature)
        log_probabilities = special.log_softmax(log_odds, axis=1)
        return -log_probabilities[own].sum() - log_probabilities[np.arange(len(own)), rivals].mean()

    return float(np.exp(optimize.minimize_scalar(log_loss, bounds=(0, 15), method="bounded").x))
