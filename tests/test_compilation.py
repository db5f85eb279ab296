"""New data of the same shape, another class and a moved curve reuse compiled code."""

from contextlib import contextmanager

import jax
import numpy as np
import pytest
from simulated_images import draw_shapes
from simulated_tears import TEAR, parted, texture

from grenander.models.cutset import log_likelihood, simulate
from grenander.workflow import compare_cutsets, fit_atlas, fit_tear, smooth_field

pytestmark = pytest.mark.slow
_events = []
jax.monitoring.register_event_duration_secs_listener(
    lambda name, _, **more: _events.append((name, more))
)


@contextmanager
def compilations():
    """Of a lowered program, whether the persistent cache then has it or not."""
    _events.clear()
    yield (found := [])
    found += [more for name, more in _events if name.endswith("jaxpr_to_mlir_module_duration")]


def test_the_count_sees_a_compilation():
    with compilations() as found:
        jax.jit(lambda value: value + 1)(np.zeros(3))
    assert len(found) == 1


def twice(job):
    job(0)
    with compilations() as found:
        job(1)
    return found


def test_other_images_and_classes():
    def job(seed):
        kinds = np.repeat(range(2 + seed), 6)
        atlas = fit_atlas(
            draw_shapes(seed, kinds), kinds, spacing=1.5, iterations=4, draws=4, seed=seed
        )
        atlas.classify(draw_shapes(5, [0] * (3 + seed)))

    assert twice(job) == []


def test_another_field_and_a_moved_curve():
    def job(seed):
        curve = np.array([(-1, 7.3), (11.6, 9.4)]) + seed * np.array([1.2, 2.1])
        field = simulate((18, 20), [curve], noise=0.5, boundary="free", seed=seed)
        log_likelihood(field, [curve], noise=0.5)
        compare_cutsets(field, {"crack": curve}, draws=25, seed=seed)
        smooth_field(field, curve, draws=10, seed=seed)

    assert twice(job) == []


def test_another_torn_image():
    def job(seed):
        image = parted(texture(seed), 2.0, seed=seed)[0]
        fit_tear(texture(seed), image, curve=np.add(TEAR, (0, seed)), seed=seed)

    assert twice(job) == []
