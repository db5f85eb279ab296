"""ArviZ's convergence diagnostics, and the limits that a verdict holds them to."""

from typing import NamedTuple

import numpy as np


class Limits(NamedTuple):
    rhat: float = 1.01
    ess: float = 400
    divergent_share: float = 0.01


class ChainDiagnostics(NamedTuple):
    """The worst values over a set of quantities."""

    rhat: float
    ess: float
    divergences: int
    transitions: int


CHAINS = 4
MAX_PARETO_K = 0.7


def rhat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each quantity in (chain, draw, …). A chain that never moves gets the worst of both."""
    from arviz_stats.base import array_stats

    flat = np.asarray(draws, float).reshape(*draws.shape[:2], -1)
    moves = (np.ptp(flat, axis=1) > 0).all(axis=0) & (flat.shape[1] >= 4)
    rhat, ess = np.full(len(moves), np.inf), np.zeros(len(moves))
    if moves.any():
        rhat[moves] = array_stats.rhat(flat[..., moves], chain_axis=0, draw_axis=1)
        ess[moves] = array_stats.ess(flat[..., moves], chain_axis=0, draw_axis=1)
    return rhat.reshape(draws.shape[2:]), ess.reshape(draws.shape[2:])


def nested_rhat_and_ess(draws: np.ndarray) -> tuple[float, float]:
    """The worst of (walker, draw, quantity). The walkers of each of `CHAINS` stand together.

    Nested R-hat (Margossian and others, 2024) suits many short runs, of which groups share a start.
    """
    from arviz_stats.base import array_stats

    chain_of = np.arange(CHAINS).repeat(len(draws) // CHAINS)
    moves = np.ptp(draws.reshape(CHAINS, -1, draws.shape[2]), axis=1) > 0
    draws = draws[..., moves.any(axis=0)]  # an end on the border has a fixed x or y
    if not moves.any(axis=1).all():
        return np.inf, 0.0
    rhat = array_stats.rhat_nested(draws, chain_of, chain_axis=0, draw_axis=1)
    return float(rhat.max()), float(array_stats.ess(draws, chain_axis=0, draw_axis=1).min())


def diagnose(draws: np.ndarray, diverging: np.ndarray) -> ChainDiagnostics:
    rhat, ess = rhat_and_ess(draws)
    return ChainDiagnostics(
        float(rhat.max()), float(ess.min()), int(diverging.sum()), int(diverging.size)
    )


def chains_agree(draws: np.ndarray, limits: Limits) -> bool:
    return not failures(diagnose(draws, np.zeros(1)), limits)


def failures(found: ChainDiagnostics, limits: Limits) -> list[str]:
    """A phrase for each limit that is broken."""
    checks = {
        f"R-hat is {found.rhat:.3f}, above {limits.rhat}": found.rhat <= limits.rhat,
        f"ESS is {found.ess:.0f}, below {limits.ess:.0f}": found.ess >= limits.ess,
        f"{found.divergences} of {found.transitions} transitions diverged": (
            found.divergences <= limits.divergent_share * found.transitions
        ),
    }
    return [phrase for phrase, holds in checks.items() if not holds]
