"""The most probable displacement across given edges, with its parameters and its evidence."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize

from grenander.inference.tear.laplace import Laplace, State
from grenander.inference.tear.pair import OUTSIDE, Latent, Pair
from grenander.models.curves import union
from grenander.models.robust import robust_sd
from grenander.models.tear import TearParameters
from grenander.models.tear.model import POSE_TERMS, SHADING_TERMS, plane_terms

_PROBES = 8
_FIRST_SIGMA, _SIGMAS = 0.02, (3e-4, 1.0)  # pixels
_LEAST_NOISE = 0.004  # of the image's standard deviation
_GAPS = (0.003, 0.9)  # the least and the greatest chance, within the template
_NEIGHBOURS = np.outer([1, 3, 4, 3, 1], [1, 3, 4, 3, 1]) * (np.arange(25) != 12).reshape(5, 5)
_SETTLED = 0.04  # nats of evidence in two steps, for each site along a side


class Registration(NamedTuple):
    state: State
    log_evidence: float  # at the best parameters
    settled: bool
    law: Laplace  # about the state before the last step


def start_from(pair: Pair, moves: np.ndarray) -> State:
    """A displacement found by other means, with cautious parameters and no cut."""
    shape, pose_sd = pair.lattice.shape, max(pair.lattice.shape) / 8
    terms = pose_sd * plane_terms(shape)
    pose = np.linalg.lstsq(terms.reshape(3, -1).T, moves.reshape(2, -1).T)[0].T
    latent = Latent(
        moves - np.tensordot(pose, terms, 1), pose.reshape(POSE_TERMS), np.zeros(SHADING_TERMS)
    )
    ones = np.ones(shape)
    parameters = TearParameters(
        np.full(moves.shape, _FIRST_SIGMA), 1 / ones.size, ones, 0.02 * ones, 1.5, pose_sd, 0.3
    )
    picture, slopes, _ = pair.linearised(parameters, latent)
    doubt = (slopes**2).sum(axis=0) / 4  # of half a pixel
    noise = np.sqrt(max(robust_sd(pair.image - picture), 0.05) ** 2 + doubt)
    return State(union([]), parameters._replace(noise=noise), latent, doubt)


def _sigma(law: Laplace, fields: np.ndarray, white: np.ndarray) -> np.ndarray:
    """MacKay's update, by axis. The border has its own, as a slope there takes forcing."""
    sigma = law.state.parameters.sigma
    found, expected = (
        law.forcing(law.moved().field) ** 2,
        ((white - law.forcing(fields)) ** 2).mean(0),
    )
    inner, scales = np.pad(np.ones(np.subtract(sigma.shape[1:], 2), bool), 1), []
    for part in (inner, ~inner):
        ratios = (found[:, part].sum(axis=1) + 0.1) / (expected[:, part].sum(axis=1) + 0.2)
        scales.append(sigma[:, part][:, :1, None] * ratios.clip(0.1, 5)[:, None, None] ** 0.7)
    return np.where(inner, scales[0], np.maximum(*scales)).clip(*_SIGMAS)


def _noise(law: Laplace, state: State, freedom: float) -> np.ndarray:
    """White noise, and more where the template has detail that interpolation cannot follow."""
    pair, old = law.pair, state.parameters.noise
    squares = (pair.image - pair.linearised(*state[1:3])[0]) ** 2 / max(
        1 - freedom / law.shown.sum(), 0.3
    )
    terms = np.stack(
        [np.ones(old.shape), pair.at_sources(pair.detail, state.displacement)], axis=-1
    )
    weights = np.sqrt(law.shown) / old**2
    squares = np.minimum(np.nan_to_num(squares), 16 * old**2)
    flat, sharp = optimize.nnls(
        (terms * weights[..., None]).reshape(-1, 2), (squares * weights).ravel()
    )[0]
    return np.sqrt(terms @ [flat + _LEAST_NOISE**2, sharp]).clip(0.5 * old)


def _gaps(law: Laplace, state: State) -> np.ndarray:
    """Gaps are patches, so a pixel's chance is its neighbours' share."""
    shown, seen = (ndimage.correlate(1.0 * one, _NEIGHBOURS) for one in (law.shown, law.seen))
    chances = np.where(law.seen & (seen > 0), 1 - shown / (seen + 1e-9), state.parameters.gaps)
    inside = law.pair.at_sources(law.pair.known, state.displacement) > 0.5
    return np.where(inside, chances.clip(*_GAPS), OUTSIDE)


def _stepped(law: Laplace) -> tuple[Latent, float]:
    """A shorter step where the whole one leads down; and the log joint density there."""
    edges, parameters, latent, _ = law.state
    before = law.pair.log_joint(edges, parameters, latent)
    for fraction in (1, 0.4):
        if (value := law.pair.log_joint(edges, parameters, law.moved(fraction))) > before:
            break
    return law.moved(fraction), value


def register(
    rng: np.random.Generator, pair: Pair, state: State, steps: int, blank: np.ndarray | None = None
) -> Registration:
    """Up to so many Gauss–Newton steps, each followed by an update of the parameters."""
    probe_seed = rng.integers(2**32)  # the same probes at each step, so that the parameters settle
    history: list[float] = []
    while True:
        law = Laplace(pair, state, blank)
        latent, value = _stepped(law) if blank is None else (law.moved(), np.nan)
        fields, terms, white = law.errors(np.random.default_rng(probe_seed), _PROBES)
        doubt = (law.in_image(fields, terms) ** 2).mean(axis=0)
        state = state._replace(latent=latent, doubt=doubt)
        history.append(value + law.log_volume())
        settled = len(history) > 2 and history[-1] - history[-3] < _SETTLED * np.sqrt(doubt.size)
        if settled or len(history) == steps:
            return Registration(state, history[-1], settled, law)
        parameters = state.parameters._replace(
            sigma=_sigma(law, fields, white),
            noise=_noise(law, state, np.sum(law.weights * doubt)),
            gaps=_gaps(law, state),
        )
        state = state._replace(parameters=parameters)
