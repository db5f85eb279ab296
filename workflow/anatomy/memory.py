"""How many scans can be worked on at once."""

import math
from collections.abc import Sequence

import psutil

from grenander.inference.anatomy import sharing
from grenander.models.anatomy.prior import node_counts
from grenander.models.errors import InputError
from grenander.workflow.anatomy.space import Space
from grenander.workflow.io.scan import Scan

# Bytes, estimated from the arrays that are held. The last three are for each voxel.
_LIBRARIES, _SHARED, _A_WORKER, _A_SCAN = 1.2e9, 120, 170, 20
_BOTH_MAPS = 50


def affordable_workers(
    space: Space, scans: Sequence[Scan], *, registering: bool = False
) -> tuple[int, float]:
    """As many as there are cores and memory for, and the bytes that they need."""
    channels = 1 if scans[0].form == "nifti" else len(scans[0].read())
    voxels = math.prod(space.shape) * channels
    largest = max(math.prod(scan.shape) for scan in scans) * channels
    terms = len(space.shape) * math.prod(node_counts(space.shape, space.voxel))
    shared = _LIBRARIES + _SHARED * voxels + (0 if registering else 12 * terms * len(scans))
    own = _A_WORKER * voxels + (_BOTH_MAPS if registering else _A_SCAN) * largest
    free = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    if shared + own > free:
        raise InputError(
            f"This needs about {(shared + own) / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are"
            " free. Fit the atlas at a coarser --resolution, or crop the scans."
        )
    workers = min(sharing.most_workers(), int((free - shared) // own))
    return workers, shared + workers * own
