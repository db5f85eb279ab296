"""The posterior of one scan's deformation, under fitted parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grenander.inference.anatomy import moves
from grenander.inference.diagnostics import CHAINS
from grenander.models.anatomy import Flow

_WARMUP = 8


class Draws(NamedTuple):
    """Arrays of (chain, draw, …)."""

    deformation: np.ndarray
    lp: np.ndarray
    acceptance_rate: np.ndarray
    diverging: np.ndarray


def find_mode(flow: Flow, views: Sequence[moves.View], scan: np.ndarray) -> np.ndarray:
    """From no deformation, through `views` from coarse to fine."""
    deformation = np.zeros(flow.size, np.float32)
    for view in views:
        for _ in range(moves.PASSES_A_LEVEL):
            deformation = moves.unfolded(flow, view, moves.descend(flow, view, scan, deformation))
    return np.asarray(deformation)


def sample(
    seed: int, flow: Flow, view: moves.View, scan: np.ndarray, mode: np.ndarray, draws: int
) -> Draws:
    """Chains from scattered starts about the mode. Each hands its step size on to the next."""
    history, step_size = [], np.float32(moves.FIRST_STEP_SIZE)
    for chain in range(CHAINS):
        for step in range(_WARMUP + draws):
            key, other = moves.keys_for(np.uint32(seed), step, chain)
            if not step:
                deformation = moves.unfolded(flow, view, moves.scattered(other, view, mode))
            gain = np.float32((step < _WARMUP) / (1 + chain))
            deformation, step_size, info = moves.transition(
                key, flow, view, scan, deformation, step_size, gain
            )
            if step >= _WARMUP:
                history.append((deformation, info.lp, info.acceptance_rate, info.diverging))
    columns = map(np.array, zip(*history, strict=True))
    return Draws(*(one.reshape(CHAINS, draws, *one.shape[1:]) for one in columns))
