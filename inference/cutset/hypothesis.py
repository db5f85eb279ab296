"""Given curves: their evidence, and the posterior of the field's parameters under them."""

from typing import NamedTuple

import jax
import numpy as np
from numpyro.distributions import Distribution

from grenander.inference.evidence import Sample, sample_with_evidence
from grenander.inference.modes import Posterior
from grenander.models.cutset import Cutset, FieldParameters, FieldPriors, cutset_model
from grenander.models.cutset.model import roughness


class Hypothesis(NamedTuple):
    """A field, the curves that are said to cut it, and priors on positive parameters."""

    cutset: Cutset
    priors: FieldPriors
    field: np.ndarray

    @property
    def names(self) -> tuple[str, ...]:
        priors = self.priors._asdict()
        return tuple(name for name, prior in priors.items() if isinstance(prior, Distribution))

    def posterior(self) -> Posterior:
        return Posterior(cutset_model, self.names, jax.device_put(tuple(self)))

    def parameters(self, position: np.ndarray) -> FieldParameters:
        """From unconstrained positions, with the sites along the last axis."""
        sampled = dict(zip(self.names, np.moveaxis(np.exp(position), -1, 0), strict=True))
        return FieldParameters(**self.priors._asdict() | sampled)

    def starts(self) -> list[np.ndarray]:
        """The field's roughness put down to the forcing, or to the noise."""
        scale = roughness(self.field)
        shared = {"a": 4 / self.field.size, "smear": 5 * scale}
        guesses = [
            shared | {"sigma": scale, "noise": scale / 5, "blur": 0.4},
            shared | {"sigma": scale / 5, "noise": scale / 1.5, "blur": 1.0},
        ]
        return [np.log([guess[name] for name in self.names]) for guess in guesses]


def sample_hypothesis(rng: np.random.Generator, hypothesis: Hypothesis, draws: int) -> Sample:
    return sample_with_evidence(rng, hypothesis.posterior(), hypothesis.starts(), draws)
