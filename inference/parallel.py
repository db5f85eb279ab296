"""Independent fits on all cores. Compiled JAX code releases the GIL, so threads are enough."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import jax
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

_MAX_WORKERS = 8  # each holds a fit in memory


def map_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    label: str = "",
    *,
    progress: bool = False,
) -> list[Result]:
    """`function` of each item, in order, under the caller's JAX precision."""
    double = jax.numpy.zeros(()).dtype.itemsize == 8  # the setting is local to a thread

    def run(item: Item) -> Result:
        with jax.enable_x64(double):
            return function(item)

    queue = list(items)
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_WORKERS))
    try:
        # Our matrices are small: BLAS threads would only spin.
        with threadpool_limits(1, user_api="blas"):
            return list(tqdm(pool.map(run, queue), label, len(queue), disable=not progress))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
