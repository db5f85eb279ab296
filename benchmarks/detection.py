"""How often `fit_cutset` finds one arc in a 64×64 field from a cold start, and invents one."""

import argparse
import signal
import time

import numpy as np

from grenander.inference.cutset import outline
from grenander.models.curves import cut_numbers
from grenander.models.cutset import simulate
from grenander.models.cutset.arcs import BentArc
from grenander.workflow import fit_cutset

SHAPE, SHORTEST = (64, 64), 20
SECONDS = 90  # a slower fit counts as wrong


def give_up(*_: object) -> None:
    raise TimeoutError


def long_arc(rng: np.random.Generator) -> np.ndarray:
    """From the prior, given that enough of it lies on the lattice."""
    prior = BentArc(SHAPE)
    while True:
        points = prior.placed(prior.draw(rng, 1))[0]
        if outline.lengths(outline.within(SHAPE, points))[0] >= SHORTEST:
            return points[0]


def one_field(study: str, seed: int) -> tuple[int, float]:
    """The number of arcs reported, and the F1 score of their edges."""
    rng = np.random.default_rng(seed)
    curves = [] if study == "uncut" else [long_arc(rng)]
    noise = {"noiseless": 0.0, "noisy": 3.0, "uncut": (0.0, 1.0, 3.0)[seed % 3]}[study]
    field = simulate(SHAPE, curves, noise=noise, boundary=("zero", "free")[seed % 2], seed=seed)
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(SECONDS)
    try:
        fit = fit_cutset(field, draws=25, seed=seed)
    except TimeoutError:
        return -1, 0.0
    signal.alarm(0)
    true, found = cut_numbers(SHAPE, curves), cut_numbers(SHAPE, fit.curves)
    return len(fit.curves), 2 * len(np.intersect1d(true, found)) / max(len(true) + len(found), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["noiseless", "noisy", "uncut"])
    parser.add_argument("--fields", type=int, default=50)
    parser.add_argument("--first", type=int, default=2000, help="seed")
    options, results = parser.parse_args(), []
    for seed in range(options.first, options.first + options.fields):
        start = time.perf_counter()
        results.append(one_field(options.study, seed))
        print(seed, *np.round(results[-1], 2), f"{time.perf_counter() - start:.0f} s", flush=True)
    counts, scores = np.transpose(results)
    print(f"Fields with 0, 1, … arcs: {np.bincount(counts[counts >= 0].astype(int))}")
    print(f"Out of time: {(counts < 0).sum()}")
    print(f"F1 of 0.9 or more: {(scores >= 0.9).sum()}; of 0.8 or more: {(scores >= 0.8).sum()}")


if __name__ == "__main__":
    main()
