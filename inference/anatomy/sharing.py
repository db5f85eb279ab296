"""Scans shared out among threads, devices and processes, so that only their sums travel."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from grenander.inference.parallel import WORKERS, iterate_in_threads


def own_scans(count: int) -> range:
    """Those that this process reads."""
    return range(jax.process_index(), count, jax.process_count())


def row_of(scan: int) -> int:
    """Among its process's own."""
    return scan // jax.process_count()


def most_workers() -> int:
    return max(WORKERS, jax.local_device_count())


@cache
def _all_reduce() -> tuple[NamedSharding, Callable[[Any], Any]]:
    firsts = {device.process_index: device for device in reversed(jax.devices())}
    mesh, each = Mesh(np.array([firsts[one] for one in sorted(firsts)]), "p"), PartitionSpec("p")
    summed = jax.shard_map(
        lambda sums: jax.lax.psum(sums, "p"), mesh=mesh, in_specs=each, out_specs=PartitionSpec()
    )
    return NamedSharding(mesh, each), jax.jit(summed)


def summed_over_processes(values: np.ndarray) -> np.ndarray:
    """Every process must call it, with a vector of the same length."""
    if jax.process_count() == 1:
        return values
    with jax.enable_x64(True):
        sharding, summed = _all_reduce()
        shards = jax.make_array_from_process_local_data(sharding, values[None].astype(float))
        return np.array(summed(shards).addressable_data(0)[0])


def by_scan(count: int, rows: np.ndarray) -> np.ndarray:
    """Every process's rows, in the order of the scans."""
    if jax.process_count() == 1:
        return rows
    whole = np.zeros((count, *rows.shape[1:]))
    whole[own_scans(count)] = rows
    return summed_over_processes(whole.ravel()).reshape(whole.shape).astype(rows.dtype)


def for_each_scan(function: Callable[[int], np.ndarray], count: int) -> np.ndarray:
    """Stacked. Each process takes its own scans, and must have one."""
    return by_scan(count, np.array(list(iterate_in_threads(function, own_scans(count)))))


def mean_over_scans[Tree](
    function: Callable[[int, Any], Tree],
    scans: Sequence[int],
    shared: Any,
    totals: Tree,
    workers: int,
) -> Tree:
    """Of `function(scan, shared)`, a tree of arrays that is added to the zeros of `totals`.

    Sums are in double precision, so that how the scans are shared out is lost in rounding.
    """
    devices = jax.local_devices() if jax.local_device_count() > 1 else [None]
    copies = [jax.device_put(shared, device) for device in devices]

    def visit(job: tuple[int, int]) -> Tree:
        return function(job[1], copies[job[0] % len(copies)])

    mine = [scan for scan in scans if scan % jax.process_count() == jax.process_index()]
    for found in iterate_in_threads(visit, enumerate(mine), workers, workers + 1):
        jax.tree.map(operator.iadd, totals, found)
    return jax.tree.map(
        lambda total: np.float32(summed_over_processes(total.ravel()) / len(scans)).reshape(
            total.shape
        ),
        totals,
    )
