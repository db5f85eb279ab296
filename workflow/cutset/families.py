"""Hypotheses whose curves are not fully known."""

from dataclasses import dataclass
from pathlib import Path

from numpy.typing import ArrayLike

from grenander.inference.cutset.selection import MAX_ARCS, bent_prior
from grenander.inference.cutset.starts import Sketch
from grenander.models.cutset.arcs import ArcPrior, RigidArc
from grenander.models.errors import InputError, require_count, require_positive
from grenander.workflow.cutset.curves import as_curves
from grenander.workflow.cutset.observed import Observed
from grenander.workflow.files import PathLike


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
        if not self._is_named and len(curves := as_curves(self.shape)) != 1:
            raise InputError(f"A family's shape is one curve, not {len(curves)}.")

    @classmethod
    def parse(cls, text: str) -> "Family":
        """From the command line: `bent`, `straight` or a file, and `:N` for several."""
        shape, _, count = text.rpartition(":")
        return cls(shape, int(count)) if shape and count.isdecimal() else cls(text)

    @property
    def _is_named(self) -> bool:
        return isinstance(self.shape, str) and self.shape in ("bent", "straight")

    @property
    def name(self) -> str:
        if self._is_named:
            return f"{self.count} {self.shape!s} arc{'s' * (self.count > 1)}"
        stem = Path(self.shape).stem if isinstance(self.shape, PathLike) else "shape"
        return f"{f'{self.count} of ' * (self.count > 1)}{stem} in any pose"

    def prior(self, observed: Observed, sketch: Sketch) -> ArcPrior:
        frame = observed.frame
        if not self._is_named:
            return RigidArc(frame.shape, as_curves(self.shape)[0] / frame.step, self.scale_sd)
        return (
            bent_prior(observed.components, sketch)
            if self.shape == "bent"
            else RigidArc(frame.shape)
        )
