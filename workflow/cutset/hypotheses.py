"""Hypotheses: given curves, and families whose curves are not fully known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grenander.models.curves import MAX_ARCS
from grenander.models.errors import InputError, require_count, require_positive
from grenander.workflow.cutset.curves import curves_on
from grenander.workflow.io.paths import PathLike
from grenander.workflow.io.polylines import CurvesLike, as_curves

_MOST_VERTICES = 1000  # of a shape, which every step of every walker places anew


@dataclass(frozen=True)
class Family:
    """`count` arcs, anywhere and in any pose.

    `shape` is "bent" or "straight", of any length; or one curve, as an array or a file, whose size
    is known to within the fraction `scale_sd`.
    """

    shape: PathLike | ArrayLike = "bent"
    count: int = 1
    scale_sd: float = 0.01

    def __post_init__(self) -> None:
        require_count("A family's count", self.count, 1, MAX_ARCS)
        require_positive("scale_sd", self.scale_sd)
        if self.is_named:
            return
        if len(curves := as_curves(self.shape)) != 1:
            raise InputError(f"A family's shape is one curve, not {len(curves)}.")
        require_count("A family's shape's number of vertices", len(curves[0]), 2, _MOST_VERTICES)

    @classmethod
    def parse(cls, text: str) -> Family:
        """From the command line: `bent`, `straight` or a file, and `:N` for several."""
        shape, _, count = text.rpartition(":")
        return cls(shape, int(count)) if shape and count.isdecimal() else cls(text)

    def on(self, field: xr.DataArray) -> Family:
        """With its shape in the field's reference system."""
        return self if self.is_named else replace(self, shape=as_curves(self.shape, field)[0])

    @property
    def is_named(self) -> bool:
        return isinstance(self.shape, str) and self.shape in ("bent", "straight")

    @property
    def name(self) -> str:
        if self.is_named:
            return f"{self.count} {self.shape!s} arc{'s' * (self.count > 1)}"
        stem = Path(self.shape).stem if isinstance(self.shape, PathLike) else "shape"
        return f"{f'{self.count} of ' * (self.count > 1)}{stem} in any pose"


NO_CUT = "no cut"
Hypotheses = Mapping[str, CurvesLike | Family] | Sequence[PathLike | Family] | PathLike | Family


def named_hypotheses(
    hypotheses: Hypotheses, field: xr.DataArray
) -> dict[str, list[np.ndarray] | Family]:
    if isinstance(hypotheses, Mapping):
        pairs = [(str(name), source) for name, source in hypotheses.items()]
    else:
        listed = [hypotheses] if isinstance(hypotheses, PathLike | Family) else hypotheses
        if not all(isinstance(one, PathLike | Family) for one in listed):
            raise InputError("Give hypotheses as files, or as a mapping from names to curves.")
        pairs = [(one.name if isinstance(one, Family) else Path(one).stem, one) for one in listed]
    if not pairs:
        raise InputError("Give at least one hypothesis or family to set against no cut.")
    named: dict[str, list[np.ndarray] | Family] = {NO_CUT: []}
    for name, source in pairs:
        if name in named:
            raise InputError(f"Two hypotheses are called {name!r}. Rename one.")
        if isinstance(source, Family):
            named[name] = source.on(field)
        else:
            named[name] = curves_on(field, source, f"The curve {name!r}")
    return named
