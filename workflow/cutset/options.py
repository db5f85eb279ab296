"""What every job on a field is told, once it has been checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Options(NamedTuple):
    """See `compare_cutsets`."""

    boundary: str
    block: int | None
    resolution: float | None
    priors: Mapping[str, Any]
    draws: int
    seed: int
    progress: bool
