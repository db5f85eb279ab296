"""A template mixture for each class of images, from the first guess to posterior draws."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from grenander.inference import convergence, saem
from grenander.inference.convergence import Watched
from grenander.inference.parallel import map_in_threads
from grenander.inference.template import chains, validation
from grenander.inference.template.population import Population
from grenander.inference.template.runs import Run, cluster, start_run
from grenander.inference.template.transitions import TRANSITIONS
from grenander.models.padding import padded_count
from grenander.models.scales import ScalePrior
from grenander.models.template import AtlasPrior, Splines
from grenander.models.template.classes import best_scales, scaled
from grenander.models.template.defaults import noise_floor

COMPONENT_LADDER = (2, 3, 4, 6, 8, 10)
IMAGES_A_COMPONENT = 12  # the fewest, on average, for which `auto` tries another component
_SEARCH_IMAGES = 240
_SEARCH_ITERATIONS = 24
_PILOT_ITERATIONS = 12
_MAX_PILOTS = 12
_VALIDATION_IMAGES = 400
_STORED_COEFFICIENTS = 2_000_000
_FIXED_SCALES = ScalePrior.of(1.0)


class Settings(NamedTuple):
    components: int | None  # None chooses by cross-validation
    method: str
    iterations: int
    attempts: int  # runs of that length, each from the last one's end, until one settles
    draws: int
    bayesian: bool
    raise_noise: bool  # to `noise_floor`
    scale_law: ScalePrior = _FIXED_SCALES  # see `best_scales`


class ClassFit(NamedTuple):
    run: Run
    trace: Watched
    draws: chains.Draws


class Fit(NamedTuple):
    classes: list[ClassFit]
    scales: np.ndarray
    burn_in: int
    temperature: float
    held_out: np.ndarray  # (image, class) log likelihoods
    held_out_classes: np.ndarray
    shortfalls: np.ndarray  # of each image under its own class: see `fold_shortfalls`


def _population(
    splines: Splines, prior: AtlasPrior, images: np.ndarray, capacity: int, method: str
) -> Population:
    padded = np.resize(images, (capacity, *images.shape[1:]))
    present = 1.0 * (np.arange(capacity) < len(images))
    return Population(
        splines, prior, jnp.asarray(padded), jnp.asarray(present), TRANSITIONS[method]
    )


def _capacities(counts: Sequence[int]) -> list[int]:
    """Classes of about one size are padded to the largest of them."""
    return [
        max(other for other in counts if padded_count(other, 8) == padded_count(count, 8))
        for count in counts
    ]


def _seed(key: Array) -> int:
    return int(jax.random.randint(key, (), 0, 2**31 - 1))


def choose_components(key: Array, single: Run) -> int:
    """Add components while they clearly raise the held-out likelihood."""
    ladder = [count for count in COMPONENT_LADDER if count * IMAGES_A_COMPONENT <= single.size]
    if not ladder:
        return 1
    population = single.population
    population = replace(
        population,
        images=population.images[:_SEARCH_IMAGES],
        present=population.present[:_SEARCH_IMAGES],
    )
    images, folds, _ = validation.held_out_sample([single], _SEARCH_IMAGES)

    def held_out(components: int) -> np.ndarray:
        run = start_run(population, components, cluster(images, components, _seed(key)))
        run = run.burn_in(jax.random.fold_in(key, components), _SEARCH_ITERATIONS)
        return validation.rough_held_out_log_likelihood(run, images, folds)

    chosen, best = 1, held_out(1)
    for components in ladder:
        score = held_out(components)
        if not validation.clearly_better(score, best):
            break
        chosen, best = components, score
    return chosen


class _Classes:
    """Runs one stage for every class, each with a fresh key."""

    def __init__(self, key: Array, *, progress: bool) -> None:
        self.key, self.progress = key, progress

    def __call__[Item, Result](
        self, label: str, stage: Callable[[Array, Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        self.key, *keys = jax.random.split(self.key, len(items) + 1)
        jobs = zip(keys, items, strict=True)
        return map_in_threads(lambda job: stage(*job), jobs, label, progress=self.progress)


def _scales(runs: Sequence[Run], prior: AtlasPrior, settings: Settings) -> np.ndarray:
    """Modes would make them too small, so they are learned from draws alone."""
    centred = np.concatenate([np.asarray(run.state.latent.deformation)[: run.size] for run in runs])
    labels = [np.asarray(run.state.latent.label)[: run.size] for run in runs]
    freedom = len(centred) - sum(len(np.unique(own)) for own in labels)
    if settings.method == "mode":
        centred, freedom = centred[:0], 0
    return best_scales(runs[0].population.splines, prior, settings.scale_law, centred, freedom)


def _cool(
    each: _Classes, runs: list[Run], prior: AtlasPrior, settings: Settings
) -> tuple[list[Run], np.ndarray]:
    """Short runs until the noise level stops falling; and the scales of the deformations.

    All classes share those scales, and one floor under the noise.
    """

    def pilot(key: Array, run: Run) -> tuple[Run, np.ndarray]:
        run = run.burn_in(key, _PILOT_ITERATIONS)
        return run, run.residuals() if settings.raise_noise else np.zeros(1)

    level, splines = np.inf, runs[0].population.splines
    for number in range(1, _MAX_PILOTS + 1):
        runs, residuals = map(
            list, zip(*each(f"Cooling, round {number}", pilot, runs), strict=True)
        )
        floor, scales = noise_floor(np.concatenate(residuals)), _scales(runs, prior, settings)
        learned = scaled(splines, prior, scales)._replace(noise_floor=floor)
        runs = [run.with_prior(learned) for run in runs]
        variances = [
            run.state.parameters.weights @ run.state.parameters.components.noise_variance
            for run in runs
        ]
        previous, level = level, floor or float(np.mean(variances))
        if level > 0.85 * previous and level > 0.7 * np.mean(variances):
            break
    return runs, scales


def fit_classes(
    key: Array,
    splines: Splines,
    prior: AtlasPrior,
    classes: Sequence[np.ndarray],
    settings: Settings,
    *,
    first_labels: Sequence[np.ndarray] | None = None,
    progress: bool = False,
) -> Fit:
    """Fit standardised images, (image, *grid, channel) for each class, in random order."""
    each, counts = _Classes(key, progress=progress), [len(images) for images in classes]
    populations = [
        _population(splines, prior, images, capacity, settings.method)
        for images, capacity in zip(classes, _capacities(counts), strict=True)
    ]

    def begin(components: Sequence[int]) -> tuple[list[Run], np.ndarray]:
        runs = []
        for index, count in enumerate(components):
            labels = (
                first_labels[index] if first_labels else cluster(classes[index], count, _seed(key))
            )
            runs.append(start_run(populations[index], count, labels))
        return _cool(each, runs, prior, settings)

    runs, scales = begin([settings.components or 1] * len(classes))
    if settings.components is None and max(counts) >= 2 * IMAGES_A_COMPONENT:
        chosen = each("Choosing components", choose_components, runs)
        if max(chosen) > 1:
            runs, scales = begin(chosen)

    # The mode approximation draws nothing, so it has nothing to average.
    burn_in = settings.iterations if settings.method == "mode" else 2 * settings.iterations // 3
    schedule = saem.Schedule(settings.iterations, burn_in)

    def settle(key: Array, run: Run) -> tuple[Run, Watched]:
        for attempt in range(settings.attempts):
            run, trace = run.advance(jax.random.fold_in(key, attempt), schedule)
            if not convergence.faults(trace._asdict()):
                break
        return run, trace

    finished = each("Fitting", settle, runs)
    runs = [run for run, _ in finished]

    room = _STORED_COEFFICIENTS // (chains.CHAINS * sum(counts) * splines.deformation_size)
    kept = int(np.clip(room, 4, min(settings.draws, 25)))
    draws = each(
        "Sampling",
        lambda key, run: chains.sample(key, run, settings.draws, kept, bayesian=settings.bayesian),
        runs,
    )

    images, folds, truth = validation.held_out_sample(runs, max(_VALIDATION_IMAGES // len(runs), 5))
    scores = each(
        "Validating",
        lambda key, run: validation.held_out_log_likelihood(key, run, images, folds),
        runs,
    )
    held_out = np.stack(scores, axis=1)
    temperature = (
        validation.fit_temperature(held_out, np.log(counts), truth) if len(runs) > 1 else 1.0
    )
    fits = [
        ClassFit(run, trace, drawn) for (run, trace), drawn in zip(finished, draws, strict=True)
    ]
    shortfalls = [
        validation.fold_shortfalls(run, images[truth == number], held_out[truth == number, number])
        for number, run in enumerate(runs)
    ]
    return Fit(fits, scales, burn_in, temperature, held_out, truth, np.concatenate(shortfalls))
