"""Stochastic approximation EM, for any model with sufficient statistics and an M-step.

Each iteration simulates the hidden variables, moves the statistics a step towards theirs, and
maximises. Truncation on growing compact sets keeps the statistics bounded: a step that leaves the
current set, or is too long, sends the run back to its start with a set twice as large.

A model that is a JAX pytree is compiled whole. Any other object is called as it is, so it can
stream its data from disk, and share them out among threads and processes.
"""

import operator
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, NamedTuple, Protocol, cast

import jax
import numpy as np
from jax import Array

from grenander.models.errors import InputError, require_count, require_positive


class Clock(NamedTuple):
    """Where the run stands. A sampler may tune itself with a gain of `step_size`."""

    iteration: Any
    step_size: Any


class Estimator(Protocol):
    """What `init` and `update` need of a model."""

    def statistics(self, latent: Any) -> Any:
        """The complete data's sufficient statistics."""

    def maximize(self, statistics: Any, parameters: Any) -> Any:
        """The best parameters for these statistics. `parameters` are the current ones."""


class Model(Estimator, Protocol):
    """What the whole loop needs of a model, which also holds its data."""

    def simulate(self, key: Array, latent: Any, parameters: Any, clock: Clock) -> tuple[Any, Any]:
        """A Markov transition for the hidden variables, and its diagnostics."""


class Schedule(NamedTuple):
    """Steps Δ of 1 for `burn_in` iterations, then Δₖ = k^−decay.

    A step may move the statistics by εₖ = radius × k^−e, with 1 − decay < e < decay. So ΣΔ = ∞,
    ε → 0, and Σ(Δ² + Δ εᵃ + (Δ/ε)ᵖ) < ∞ for some a < 1 and p ≥ 2, as the theory asks.
    """

    iterations: int
    burn_in: int
    decay: float = 0.6
    radius: float = 1000.0  # of the first compact set, relative to the starting statistics

    def step_size(self, index: Any) -> Any:
        since = index - self.burn_in
        return (1.0 + since * (since > 0)) ** -self.decay

    def move_limit(self, index: Any) -> Any:
        return self.step_size(index) ** (0.5 / self.decay)

    def check(self) -> None:
        require_count("iterations", self.iterations)
        require_count("burn_in", self.burn_in, 0)
        require_positive("radius", self.radius)
        if not 0.5 < self.decay <= 1:
            raise InputError(f"decay must be above 0.5 and at most 1, not {self.decay}.")


class State(NamedTuple):
    latent: Any
    statistics: Any
    parameters: Any
    iteration: int  # of the schedule; a truncation sets it back
    truncations: int


def _norm(tree: Any) -> Any:
    return sum((leaf**2).sum() for leaf in jax.tree.leaves(tree)) ** 0.5


def _compiled_for_pytrees[Function: Callable](function: Function) -> Function:
    """Whose first argument is the model."""
    compiled = jax.jit(function)

    @wraps(function)
    def call(model: Any, *arguments: Any) -> Any:
        is_opaque = jax.tree_util.all_leaves([model])
        return (function if is_opaque else compiled)(model, *arguments)

    return cast(Function, call)


@_compiled_for_pytrees
def _first_estimate(model: Estimator, latent: Any, parameters: Any) -> tuple[Any, Any]:
    statistics = model.statistics(latent)
    return statistics, model.maximize(statistics, parameters)


def init(model: Estimator, latent: Any, parameters: Any) -> State:
    """Start from these hidden variables. `parameters` only seed the first M-step."""
    return State(latent, *_first_estimate(model, latent, parameters), 0, 0)


@_compiled_for_pytrees
def _simulate(model: Model, key: Array, latent: Any, parameters: Any, clock: Clock) -> tuple:
    return model.simulate(key, latent, parameters, clock)


def simulate(
    key: Array, model: Model, latent: Any, parameters: Any, clock: Clock
) -> tuple[Any, Any]:
    """`Model.simulate`, compiled once for the loop and for sampling after it."""
    clock = Clock(np.int32(clock.iteration), np.float32(clock.step_size))
    return _simulate(model, key, latent, parameters, clock)


@_compiled_for_pytrees
def _approximate(
    model: Estimator, schedule: Schedule, start: State, state: State, latent: Any
) -> tuple[Any, Any, Array]:
    step_size = schedule.step_size(state.iteration)
    move = jax.tree.map(
        lambda drawn, held: step_size * (drawn - held), model.statistics(latent), state.statistics
    )
    statistics = jax.tree.map(operator.add, state.statistics, move)
    radius = schedule.radius * 2.0**state.truncations * (1 + _norm(start.statistics))
    inside = (_norm(statistics) <= radius) & (
        _norm(move) <= radius * schedule.move_limit(state.iteration)
    )
    return statistics, model.maximize(statistics, state.parameters), inside


def update(model: Estimator, schedule: Schedule, start: State, state: State, latent: Any) -> State:
    """An iteration after its simulation step. A truncation returns to `start`."""
    statistics, parameters, inside = _approximate(model, schedule, start, state, latent)
    if inside:
        return State(latent, statistics, parameters, state.iteration + 1, state.truncations)
    return start._replace(iteration=state.truncations + 1, truncations=state.truncations + 1)


def step(
    key: Array, model: Model, schedule: Schedule, start: State, state: State
) -> tuple[State, Any]:
    """One iteration, and the simulation's diagnostics."""
    clock = Clock(state.iteration, schedule.step_size(state.iteration))
    latent, info = simulate(key, model, state.latent, state.parameters, clock)
    return update(model, schedule, start, state, latent), info


def iterate(
    key: Array, model: Model, schedule: Schedule, start: State, state: State, done: int = 0
) -> Iterator[tuple[State, Any]]:
    """Each `step` of the schedule that is not yet `done`, from the `state` that those left."""
    schedule.check()
    for iteration in range(done, schedule.iterations):
        state, info = step(jax.random.fold_in(key, iteration), model, schedule, start, state)
        yield state, info


def run(
    key: Array,
    model: Model,
    schedule: Schedule,
    start: State,
    record: Callable[[State, Any], Any] = lambda state, info: state.parameters,
) -> tuple[State, Any]:
    """The final state, and what `record` made of each iteration, stacked."""
    history = []
    for state, info in iterate(key, model, schedule, start, start):
        history.append(record(state, info))
    return state, jax.tree.map(lambda *values: np.stack(values), *history)
