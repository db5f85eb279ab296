"""Independent jobs on all cores. Compiled JAX code releases the GIL, so threads are enough."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

import jax
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

WORKERS = min(os.process_cpu_count() or 1, 8)  # each holds a job in memory


def announcer(progress: bool) -> Callable[[str], None]:
    """For stages that have no count to show a bar of."""
    return lambda stage: tqdm.write(f"{stage}…", sys.stderr) if progress else None


def iterate_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int = WORKERS,
    ahead: int | None = None,
) -> Iterator[Result]:
    """`function` of each item, in order, under the caller's JAX precision.

    At most `ahead` jobs run or wait to be collected: by default, twice the workers.
    """
    double = jax.numpy.zeros(()).dtype.itemsize == 8  # the setting is local to a thread

    def run(item: Item) -> Result:
        with jax.enable_x64(double):
            return function(item)

    pool, pending = ThreadPoolExecutor(workers), deque[Future[Result]]()
    try:
        for item in items:
            if len(pending) >= (ahead or 2 * workers):
                yield pending.popleft().result()
            pending.append(pool.submit(run, item))
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@cache
def _libraries() -> ThreadpoolController:
    """Finding them takes milliseconds, which is longer than many a job."""
    import scipy.linalg  # noqa: F401  (it loads a BLAS of its own)

    return ThreadpoolController()


def map_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    label: str = "",
    *,
    progress: bool = False,
) -> list[Result]:
    queue = list(items)
    # Our matrices are small: BLAS threads would only spin.
    with _libraries().limit(limits=1, user_api="blas"):
        results = iterate_in_threads(function, queue, ahead=len(queue))
        return list(tqdm(results, label, len(queue), disable=not progress))
