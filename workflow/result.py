"""What every result shares: a DataTree that holds all of it, a verdict, and three files."""

import html
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import wraps
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, cast

import pandas as pd
import xarray as xr

from grenander.models.errors import InputError
from grenander.workflow.io.netcdf import write_netcdf
from grenander.workflow.io.output import (
    earlier_files,
    interrupts_deferred,
    result_files,
    written_together,
)
from grenander.workflow.io.paths import PathLike, existing_file, files_named

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMAT_VERSION = 2  # the newest that can be read


class Kind(NamedTuple):
    groups: str  # that its tree must have
    extra_files: tuple[str, ...] = ()  # what `save` writes beside the usual three


_FIELD, _ARCS = "measured observed_data residuals curves", ("arcs.csv", "arcs.geojson")
KINDS = {
    "atlas": Kind(
        "parameters splines posterior sample_stats deformations saem validation observed_data"
    ),
    "anatomical atlas": Kind("parameters posterior sample_stats saem scans"),
    "cutset comparison": Kind("observed_data comparison hypotheses posterior"),
    "cutset fit": Kind(f"{_FIELD} posterior sample_stats evidence", _ARCS),
    "cutset smoothing": Kind(f"{_FIELD} field parameters", ("field.nc", "mean.tif", "sd.tif")),
    "tear fit": Kind(
        f"{_FIELD} registration evidence", (*_ARCS, "displacement.npy", "displacement_sd.npy")
    ),
    "torn template": Kind("parameters curves saem residuals observed_data", ("template.npy",)),
}


def variable(tree: xr.DataTree, path: str) -> xr.DataArray:
    """`tree[path]`, which to a type checker might also be a group."""
    return cast(xr.DataArray, tree[path])


def library_versions() -> dict[str, str]:
    return {
        name: metadata.version(name) for name in ("grenander", "jax", "numpyro", "arviz", "numpy")
    }


def load_tree(path: PathLike, *kinds: str) -> xr.DataTree:
    file = existing_file(result_files(path)[0] if Path(path).is_dir() else path)
    try:
        tree = xr.load_datatree(file, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError, AttributeError, TypeError) as error:
        raise InputError(f"{file} is damaged, or is not a result.") from error
    if tree.attrs.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{file} was written by a newer Grenander. Upgrade to open it.")
    if (kind := tree.attrs.get("kind")) not in kinds:
        raise InputError(f"{file} holds no {kinds[0]}{f'; its kind is {kind}' * bool(kind)}.")
    wanted = {"format_version", "settings", "versions", *KINDS[kind].groups.split()}
    if missing := wanted - {*tree.attrs, *tree.children}:
        raise InputError(f"{file} is damaged: it lacks {', '.join(sorted(missing))}.")
    return tree


class Verdict(ABC):
    """What a job tells a person."""

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The arguments of the job, its seed among them."""

    @property
    def versions(self) -> dict[str, str]:
        """Of the libraries that did the job."""
        return library_versions()

    @property
    @abstractmethod
    def headline(self) -> str:
        """What was found, in a sentence or two."""

    @property
    @abstractmethod
    def problems(self) -> list[str]:
        """Why the computation cannot be trusted, and what to do."""

    @property
    def cautions(self) -> list[str]:
        """Where the data depart from the model, and what follows."""
        return []

    @abstractmethod
    def details(self) -> dict[str, Any]:
        """This kind's own entries in the summary."""

    @property
    @abstractmethod
    def files(self) -> list[str]:
        """The names of those that it writes."""

    @abstractmethod
    def report(self) -> str:
        """A self-contained HTML page."""

    @property
    def converged(self) -> bool:
        """Whether there are no `problems`."""
        return not self.problems

    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        verdict = {
            "converged": self.converged,
            "problems": self.problems,
            "cautions": self.cautions,
        }
        return verdict | self.details() | {"settings": self.settings, "files": self.files}

    def write_pages(self, page: Path, summary: Path) -> None:
        page.write_text(self.report(), encoding="utf-8")
        summary.write_text(
            json.dumps(self.summary(), indent=2, allow_nan=False) + "\n", encoding="utf-8"
        )


class Result(Verdict):
    """What every fit returns. `tree` is all of it, in the form that ArviZ's functions take."""

    kind: ClassVar[str]
    format_version: ClassVar[int] = 1  # that this kind is written in

    def __init__(self, tree: xr.DataTree) -> None:
        self.tree = tree
        self.inputs: Sequence[Path] = ()  # the files that its job read, which `save` spares

    @classmethod
    def from_groups(cls, groups: dict[str, xr.Dataset], settings: dict[str, Any]) -> Self:
        tree = xr.DataTree.from_dict(groups)
        tree.attrs = {
            "kind": cls.kind,
            "format_version": cls.format_version,
            # netCDF attributes cannot be None, booleans or mappings.
            "settings": json.dumps(settings, default=lambda value: value.item()),
            "versions": json.dumps(library_versions()),
        }
        return cls(tree)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """From the folder that `save` wrote, or its `result.nc`."""
        return cls(load_tree(path, cls.kind))

    @property
    def settings(self) -> dict[str, Any]:
        return json.loads(self.tree.attrs["settings"])

    @property
    def versions(self) -> dict[str, str]:
        return json.loads(self.tree.attrs["versions"])

    @abstractmethod
    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """The main picture. `grenander.workflow.plots` has the others."""

    def overview(self) -> pd.DataFrame | None:
        """A short table for a notebook's display."""
        return None

    @property
    def extra_files(self) -> tuple[str, ...]:
        return KINDS[self.kind].extra_files

    @property
    def files(self) -> list[str]:
        return [path.name for path in result_files("", self.extra_files)]

    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        if "pairs" not in self.tree.children:
            return super().summary()
        pairs = self.tree["pairs"].to_dataset().to_dataframe().reset_index()
        return super().summary() | {"pairs": pairs.to_dict("records")}

    def write_extras(self, paths: list[Path]) -> None:
        """A path for each of `extra_files`."""

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write `result.nc`, `report.html` and `summary.json`, and this kind's further files.

        `overwrite` also removes the other files of an earlier result, but never an input.
        """
        checksums = {  # so that damage is noticed
            group.path: {
                name: {"fletcher32": True}
                for name, one in group.data_vars.items()
                if one.dtype.kind == "f" and one.size > 100
            }
            for group in self.tree.subtree
        }
        paths = result_files(folder, self.extra_files)
        with (
            written_together(
                paths, overwrite=overwrite, inputs=self.inputs, stale=earlier_files(folder)
            ) as (data, page, summary, *extras),
            interrupts_deferred(),
        ):
            self.write_extras(extras)
            write_netcdf(data, self.tree, encoding=checksums)
            self.write_pages(page, summary)

    def _verdict(self) -> str:
        return (
            "The computation converged." if self.converged else "The computation did NOT converge."
        )

    def __repr__(self) -> str:
        notes = (f"- {note}" for note in self.problems + self.cautions)
        return "\n".join([self.headline, self._verdict(), *notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{html.escape(one)}</li>" for one in self.problems + self.cautions)
        table = self.overview()
        rows = "" if table is None else table.to_html(float_format="{:.5g}".format, max_rows=12)
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{html.escape(self.headline)}</strong> {self._verdict()}</p>"
            f"<ul>{notes}</ul>{rows}</div>"
        )


def remembering_inputs[**Arguments, Fit: Result](
    job: Callable[Arguments, Fit],
) -> Callable[Arguments, Fit]:
    """So that the job's result is never saved over a file that it was given."""

    @wraps(job)
    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> Fit:
        result = job(*arguments, **options)
        result.inputs = list(files_named([arguments, options | {"checkpoint": None}]))
        return result

    return run
