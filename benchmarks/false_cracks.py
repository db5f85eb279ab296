"""How often `fit_cutset` reports an arc in an uncracked field that its prior did not generate."""

import argparse
import time
from collections import Counter

import numpy as np
from scipy import ndimage

from grenander.workflow import fit_cutset


def place(rng: np.random.Generator, z: np.ndarray) -> np.ndarray:
    """Coordinates about a random point, in a random direction."""
    centre = z[-1, -1].real * rng.uniform(0.25, 0.75) + 1j * z[-1, -1].imag * rng.uniform(
        0.25, 0.75
    )
    return (z - centre) * np.exp(2j * np.pi * rng.random())


def point_source(rng: np.random.Generator, z: np.ndarray) -> np.ndarray:
    """Mogi's uplift or horizontal displacement, above a source some pixels deep."""
    z, depth = place(rng, z), rng.uniform(2.5, 8)
    return (depth if rng.random() < 0.5 else z.real) / (np.abs(z) ** 2 + depth**2) ** 1.5


def kirsch(z: np.ndarray, radius: float, component: int) -> np.ndarray:
    """A displacement about a round hole in a plate under tension; NaN within it."""
    ratio, kappa = radius / z, 2.0
    phi, slope = z / 4 + radius * ratio / 2, 1 / 4 - ratio**2 / 2
    psi = -z / 2 - radius * (ratio - ratio**3) / 2
    moved = kappa * phi - z * slope.conj() - psi.conj()
    return np.where(np.abs(z) > radius, (moved.real, moved.imag)[component], np.nan)


def hole(rng: np.random.Generator, z: np.ndarray) -> np.ndarray:
    return kirsch(place(rng, z), rng.uniform(3, 7), rng.integers(2))


def notch(rng: np.random.Generator, z: np.ndarray) -> np.ndarray:
    """Half a hole, in the border."""
    centre = 1j * z[-1, -1].imag * rng.uniform(0.3, 0.7)
    return kirsch((z - centre) * 1j, rng.uniform(3, 8), rng.integers(2))


def waves(rng: np.random.Generator, z: np.ndarray) -> np.ndarray:
    count = rng.integers(1, 4)
    return sum(np.sin(2 * np.pi * place(rng, z).real / rng.uniform(8, 30)) for _ in range(count))


def strain_band(rng: np.random.Generator, z: np.ndarray) -> np.ndarray:
    """A step over six pixels or more, which may fade along its length."""
    z = place(rng, z)
    fading = 1 + rng.integers(2) * np.tanh(z.real / 10)
    return fading * np.tanh(z.imag / rng.uniform(2.5, 6))


def correlated_noise(rng: np.random.Generator, z: np.ndarray) -> np.ndarray:
    """On a gentle bend."""
    noise = ndimage.gaussian_filter(rng.normal(size=z.shape), rng.uniform(0.7, 3))
    return noise / noise.std() + rng.uniform(0, 20) * (place(rng, z).real / len(z)) ** 2


KINDS = [point_source, hole, notch, waves, strain_band, correlated_noise]


def uncracked_field(seed: int) -> tuple[str, np.ndarray]:
    """The noise is 0.1 to 5% of the field; one time in three, both are averaged over 3×3 pixels."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    y, x = np.indices(rng.integers(32, 57, 2))
    field = kind(rng, x + 1j * y + 1e-6)
    field = field / np.nanstd(field) + rng.normal(0, 10 ** rng.uniform(-3, -1.3), field.shape)
    if rng.random() < 1 / 3:
        field = ndimage.convolve(field, np.ones((3, 3)) / 9)[1:-1, 1:-1]
    return kind.__name__, field


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fields", type=int, default=100)
    parser.add_argument("--first", type=int, default=2000, help="the seed of the first field")
    options = parser.parse_args()
    false, times = Counter[str](), []
    for seed in range(options.first, options.first + options.fields):
        (kind, field), start = uncracked_field(seed), time.perf_counter()
        fit = fit_cutset(field, seed=seed)
        times.append(time.perf_counter() - start)
        false[kind] += bool(fit.curves)
        print(
            seed,
            kind,
            f"{times[-1]:.0f} s,",
            f"converged: {fit.converged}.",
            fit.headline,
            flush=True,
        )
    print(f"{false.total()} of {options.fields} report an arc: {dict(false)}")
    print(f"Seconds: median {np.median(times):.1f}, most {max(times):.0f}")


if __name__ == "__main__":
    main()
