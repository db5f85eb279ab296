"""Cross-validation, for honest odds and for the number of components."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from jax import Array
from scipy import optimize, special

from grenander.inference import saem
from grenander.inference.template.evidence import match
from grenander.inference.template.population import Population, cooling_iterations
from grenander.inference.template.runs import Run, cluster, start_run
from grenander.models.template import AtlasParameters, Splines

FOLDS = 5
_COOL_ITERATIONS = 16  # of a fold's fit, once its noise has had time to fall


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


def _without(run: Run, fold: int) -> Population:
    """Image i is in fold i mod `FOLDS`. A class of one image is never emptied."""
    population = run.population
    is_kept = (np.arange(len(population.images)) % FOLDS != fold) | (run.size == 1)
    return replace(population, present=population.present * is_kept)


def held_out_log_likelihood(
    key: Array, run: Run, images: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Each image's log likelihood under a fit from scratch, which never saw the image's fold.

    Nothing of the run may be kept: its deformations have shaped the other images like the fold's.
    """
    weights, components = run.state.parameters
    iterations = cooling_iterations(float(components.noise_variance.min())) + _COOL_ITERATIONS
    schedule = saem.Schedule(iterations, iterations - _COOL_ITERATIONS // 2)
    result = np.empty(len(images))
    for fold in np.unique(folds).tolist():
        population = _without(run, fold)
        is_kept, labels = np.asarray(population.present) > 0, np.zeros(len(population.images), int)
        kept = np.asarray(population.images)[is_kept]
        labels[is_kept] = cluster(kept, min(len(weights), len(kept)), fold)
        fresh = start_run(population, len(weights), labels)
        fresh, _ = fresh.advance(jax.random.fold_in(key, fold), schedule)
        result[folds == fold] = _mixture_log_likelihood(
            population.splines, fresh.state.parameters, images[folds == fold]
        )
    return result


def fold_shortfalls(run: Run, images: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """What its own images' `held_out` log likelihoods lack, as the folds' fits saw fewer images.

    A fit to n images loses about c / n on a new image, and gains as much on one of its own.
    """
    seen = _mixture_log_likelihood(run.population.splines, run.state.parameters, images)
    return (seen - held_out) / (2 * FOLDS - 1)


def rough_held_out_log_likelihood(run: Run, images: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """At the cost of an M-step a fold, as the other images keep their deformations.

    It flatters the run, so it serves only to compare runs on the same images.
    """
    result = np.empty(len(images))
    for fold in np.unique(folds).tolist():
        refitted = saem.init(_without(run, fold), run.state.latent, run.state.parameters)
        result[folds == fold] = _mixture_log_likelihood(
            run.population.splines, refitted.parameters, images[folds == fold]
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
