"""A fitted anatomical atlas."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from grenander.inference import convergence
from grenander.inference.diagnostics import ChainDiagnostics, Limits, diagnose, failures
from grenander.models.robust import robust_sd
from grenander.workflow.anatomy.variation import AnatomyVariation
from grenander.workflow.io.output import append_to_stack
from grenander.workflow.io.paths import distinct_stems
from grenander.workflow.io.scans import write_scan
from grenander.workflow.result import variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# The chains are short: they show whether the sampler works, not a posterior's tails.
# Beyond this R-hat, each sees under half of the variance.
LIMITS = Limits(rhat=1.5, ess=8, divergent_share=0.05)
_ODD = 5.0  # robust standard deviations of the misfits


class AnatomicalAtlas(AnatomyVariation):
    """One template, and the law of the invertible deformations that turn it into scans."""

    kind = "anatomical atlas"
    format_version = 2

    @cached_property
    def diagnostics(self) -> ChainDiagnostics:
        draws = self.tree["posterior"].to_dataset().to_dataarray().transpose("chain", "draw", ...)
        return diagnose(draws.values, variable(self.tree, "sample_stats/diverging").values)

    @property
    def headline(self) -> str:
        return (
            f"A template of {'×'.join(map(str, self.space.shape))} voxels fitted to"
            f" {len(self.misfits)} scans, by invertible deformations of {self.flow.size:,} terms."
        )

    @property
    def problems(self) -> list[str]:
        trace = (
            self.tree["saem"].to_dataset().sel(iteration=slice(0, self.settings["iterations"] - 1))
        )
        faults = convergence.faults({str(name): trace[name].values for name in trace})
        found = [f"In SAEM, {fault}. Run again with more --iterations." for fault in faults]
        if trace["truncations"]:
            found.append("SAEM restarted from a numerical failure. Check the scans that fit worst.")
        return found

    @property
    def cautions(self) -> list[str]:
        found, misfits = [], self.misfits
        if self._has_maps:
            is_odd = convergence.are_strangers(self._of_scans("explained"))
        else:
            sd = max(robust_sd(misfits.to_numpy() - misfits.median()), 0.05 * misfits.median())
            is_odd = misfits > misfits.median() + _ODD * sd
        if len(odd := misfits[is_odd]):
            names = ", ".join(odd.sort_values(ascending=False).index[:10])
            found.append(f"These fit far worse than the rest, and may not belong: {names}.")
        if others := self.tree["scans"].attrs["left_out"].splitlines():
            found.append(f"These files are no scans, and were left out: {', '.join(others[:10])}.")
        if faults := failures(self.diagnostics, LIMITS):
            found.append(
                f"On the first scan the chains mix slowly ({'; '.join(faults)}), so posterior"
                " spreads are rough. Register with more --draws."
            )
        return found

    def details(self) -> dict[str, Any]:
        return {
            "shape": self.space.shape,
            "affine": self.space.affine.tolist(),
            "unit": "mm" if self.space.form == "nifti" else self.space.unit or None,
            "misfits": self.misfits.to_dict(),
        }

    @property
    def extra_files(self) -> tuple[str, ...]:
        suffix = ".nii.gz" if self.space.form == "nifti" else ".npy"
        if not self._has_maps:
            return (f"template{suffix}",)
        if self.space.form == "array":
            return "template.npy", "displacement.npy"
        stems = distinct_stems(self.misfits.index)
        return f"template{suffix}", *(f"{stem}_displacement{suffix}" for stem in stems)

    def write_extras(self, paths: list[Path]) -> None:
        grid, count = self.space.as_scan(), len(self.misfits)
        write_scan(paths[0], self.templates[0].astype(np.float32), grid)
        for number in range(count if self._has_maps else 0):
            if self.space.form == "array":
                append_to_stack(paths[1], self._displacement(number), count)
            else:
                plane = None if grid.plane is None else self._of_scans("plane")[number]
                write_scan(
                    paths[1 + number], self._displacement(number), grid, grid._replace(plane=plane)
                )

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        from grenander.workflow.anatomy.plots import plot_anatomy

        return plot_anatomy(self, axes)

    def report(self) -> str:
        from grenander.workflow.anatomy.report import render_anatomy

        return render_anatomy(self)
