"""Scans shared out among threads, devices and processes, so that only their sums travel."""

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


def workers() -> int:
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


def mean_over_scans[Tree](
    function: Callable[[int, Any], Tree], scans: Sequence[int], shared: Any, like: Tree
) -> Tree:
    """Of `function(scan, shared)`, which returns a tree `like` this one.

    Sums are in double precision, so that how the scans are shared out is lost in rounding.
    """
    leaves, structure = jax.tree.flatten(like)
    stops = np.cumsum([leaf.size for leaf in leaves])
    total, devices = np.zeros(stops[-1]), jax.local_devices()
    copies = [jax.device_put(shared, device) for device in devices] if devices[1:] else [shared]

    def visit(job: tuple[int, int]) -> list[np.ndarray]:
        return jax.device_get(jax.tree.leaves(function(job[1], copies[job[0] % len(copies)])))

    mine = [scan for scan in scans if scan % jax.process_count() == jax.process_index()]
    for found in iterate_in_threads(visit, enumerate(mine), workers()):
        for part, leaf in zip(np.split(total, stops[:-1]), found, strict=True):
            part += leaf.ravel()
    means = np.split((summed_over_processes(total) / len(scans)).astype(np.float32), stops[:-1])
    return jax.tree.unflatten(
        structure, [one.reshape(leaf.shape) for one, leaf in zip(means, leaves, strict=True)]
    )
