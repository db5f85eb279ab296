"""Registered scans as a folder of files, with a summary and a report."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from grenander.inference.convergence import is_unexplained
from grenander.workflow import report
from grenander.workflow.anatomy.labels import Votes
from grenander.workflow.anatomy.maps import Registrar
from grenander.workflow.anatomy.plots import show_slice
from grenander.workflow.anatomy.result import LIMITS
from grenander.workflow.io.output import (
    REPORT,
    SUMMARY,
    append_to_stack,
    earlier_files,
    interrupts_deferred,
    written_together,
)
from grenander.workflow.io.paths import distinct_stems
from grenander.workflow.io.scan import Scan
from grenander.workflow.io.scans import write_scan
from grenander.workflow.result import Verdict

_MAPS = ("displacement", "inverse", "jacobian")
_LABEL_SUFFIXES = {"nifti": ".nii.gz", "png": ".png", "tiff": ".tif", "array": ".npy"}
_PICTURED = 4


def _file_names(job: Registrar) -> dict[str, list[str]]:
    """For each field, a file a scan; or for stacks, one file for all."""
    stems = distinct_stems([scan.name for scan in job.scans])
    own = job.scans[0].form
    forms = dict.fromkeys(
        [*_MAPS, *(f"{name}_sd" for name in _MAPS), "shape_jacobian", "warped"],
        "nifti" if own == "nifti" else "array",
    )
    forms |= {name: maps[0].form for name, maps in job.labels.items()}
    return {
        name: [f"{name}.npy"]
        if form == own == "array"
        else [f"{stem}_{name}{_LABEL_SUFFIXES[form]}" for stem in stems]
        for name, form in forms.items()
    }


def _fused_names(job: Registrar) -> list[str]:
    """One, if several scans carry labels."""
    if len(maps := job.labels.get("carried", [])) < 2:
        return []
    return [f"fused{_LABEL_SUFFIXES[maps[0].form]}"]


class _Registrations(Verdict):
    def __init__(self, job: Registrar) -> None:
        self.job, self.rows, self.pictures = job, list[dict[str, Any]](), list[xr.Dataset]()

    @cached_property
    def settings(self) -> dict[str, Any]:
        return {"draws": self.job.draws, "seed": self.job.seed}

    @property
    def headline(self) -> str:
        return f"{len(self.rows)} scan{'s' * (len(self.rows) > 1)} registered to the atlas."

    @property
    def problems(self) -> list[str]:
        problems = [
            f"The map of {one['name']} folds. Fit the atlas with --model flow."
            for one in self.rows
            if one["least_jacobian"] <= 0
        ]
        usual = self.job.aligner.usual_explained
        problems += [
            f"{row['name']} does not fit: the template explains {max(row['explained'], 0):.0%}"
            f" of its detail, where {usual:.0%} is usual. Check that it belongs."
            for row in self.rows
            if is_unexplained(row["explained"], usual)
        ]
        problems += [
            f"The sampler hardly moved on {one['name']}, so its spreads are wrong. Check that it"
            " belongs."
            for one in self.rows
            if one.get("acceptance_rate", 1) < 0.2
        ]
        return problems

    @property
    def cautions(self) -> list[str]:
        rhats = (one.get("rhat", 1) for one in self.rows)  # None if a chain never moved
        if not (slow := sum(one is None or one > LIMITS.rhat for one in rhats)):
            return []
        return [
            f"On {slow} of the scans the chains mix slowly, so the spreads are rough; the maps do"
            " not depend on them. Register with more --draws."
        ]

    def details(self) -> dict[str, Any]:
        return {
            "affine": self.job.grid.affine.tolist(),
            "scans": self.rows,
            "pairs": self.job.pairs(),
            "seed": self.job.seed,
        }

    @cached_property
    def files(self) -> list[str]:
        own = chain.from_iterable(_file_names(self.job).values())
        return [*own, *_fused_names(self.job), REPORT, SUMMARY]

    def report(self) -> str:
        def draw(figure: Figure) -> None:
            rows = figure.subplots(len(self.pictures), 3, squeeze=False)
            for (left, middle, right), found in zip(rows, self.pictures, strict=True):
                show_slice(self.job.grid, left, found["warped"].values, cmap="gray")
                left.set_title(Path(found.attrs["name"]).name, parse_math=False, fontsize=9)
                ratios = np.log2(found["jacobian"].values.clip(0.01))
                show_slice(
                    self.job.grid, middle, ratios, "log₂ Jacobian", cmap="RdBu_r", vmin=-2, vmax=2
                )
                spread = np.linalg.norm(found["displacement_sd"], axis=0)
                show_slice(self.job.grid, right, spread, "sd of the displacement", cmap="magma")

        table = pd.DataFrame(self.rows).map(
            lambda one: f"{one:.3g}" if isinstance(one, float) else one
        )
        sections = [
            report.Section(
                "The first scans in the template's space",
                "Left: the warped scan, which should look like the template. Middle: its local"
                " volume over the template's. Right: how sure the map is.",
                picture=report.picture(draw, 10, 2.4 * len(self.pictures)),
            ),
            report.Section(
                "Did the sampling work?",
                "A least Jacobian above zero means that the map does not fold. R-hat, where"
                " present, is the median over the coarse terms; above 1.5 the spreads are rough,"
                " and more --draws mend that.",
                table.rename(
                    columns=lambda name: (
                        name.replace("_", " ").replace("rhat", "R-hat").capitalize()
                    )
                ),
            ),
        ]
        return report.render("Registration", self, sections)


def _write_map(path: Path, name: str, values: xr.DataArray, scan: Scan, template: Scan) -> None:
    grid, other = (scan, template) if "scan_axis0" in values.dims else (template, scan)
    target = other if "component" in values.dims else None
    write_scan(path, values.values, grid, target, signed=not name.endswith("_sd"))


def write_maps(
    out: Path, job: Registrar, *, overwrite: bool, inputs: Sequence[Path]
) -> dict[str, Any]:
    names, verdict = _file_names(job), _Registrations(job)
    paths, stale = [out / name for name in verdict.files], earlier_files(out)
    with written_together(paths, overwrite=overwrite, inputs=inputs, stale=stale) as files:
        scratch = dict(zip(verdict.files, files, strict=True))
        votes = Votes()
        for number, found in enumerate(job):
            if _fused_names(job):
                votes.add(found["carried"].values)
            if number < _PICTURED:
                verdict.pictures.append(found[["warped", "jacobian", "displacement_sd"]])
            verdict.rows.append(
                {key: value if value != np.inf else None for key, value in found.attrs.items()}
            )
            for name, own_files in names.items():
                if own_files == [f"{name}.npy"]:
                    append_to_stack(scratch[own_files[0]], found[name].values, len(job.scans))
                else:
                    path, scan = scratch[own_files[number]], job.scans[number]
                    _write_map(path, name, found[name], scan, job.grid)
        for name in _fused_names(job):
            write_scan(scratch[name], votes.winners(), job.grid)
        with interrupts_deferred():
            verdict.write_pages(scratch[REPORT], scratch[SUMMARY])
    return verdict.summary()
