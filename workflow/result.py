"""What every result shares: a DataTree that holds all of it, a verdict, and three files."""

import json
from abc import ABC, abstractmethod
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import xarray as xr

from grenander.models.errors import InputError
from grenander.workflow.files import PathLike, existing_file, result_files, written_together

FORMAT_VERSION = 1


def variable(tree: xr.DataTree, path: str) -> xr.DataArray:
    """`tree[path]`, which to a type checker might also be a group."""
    return cast(xr.DataArray, tree[path])


def load_tree(path: PathLike, *kinds: str) -> xr.DataTree:
    file = existing_file(result_files(path)[0] if Path(path).is_dir() else path)
    try:
        tree = xr.load_datatree(file, engine="h5netcdf")
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{file} is damaged, or is not a result.") from error
    if (kind := tree.attrs.get("kind")) not in kinds:
        raise InputError(f"{file} holds no {kinds[0]}{f'; its kind is {kind}' * bool(kind)}.")
    if tree.attrs["format_version"] > FORMAT_VERSION:
        raise InputError(f"{file} was written by a newer Grenander. Upgrade to open it.")
    return tree


class Result(ABC):
    """`tree` is the whole result, in the form that ArviZ's functions take."""

    kind: ClassVar[str]
    extra_files: ClassVar[tuple[str, ...]] = ()  # what `save` writes beside the usual three

    def __init__(self, tree: xr.DataTree) -> None:
        self.tree = tree

    @classmethod
    def from_groups(cls, groups: dict[str, xr.Dataset], settings: dict[str, Any]) -> Self:
        libraries = ("grenander", "jax", "numpyro", "arviz", "numpy")
        tree = xr.DataTree.from_dict(groups)
        tree.attrs = {
            "kind": cls.kind,
            "format_version": FORMAT_VERSION,
            # netCDF attributes cannot be None, booleans or mappings.
            "settings": json.dumps(settings, default=lambda value: value.item()),
            "versions": json.dumps({name: metadata.version(name) for name in libraries}),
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
    @abstractmethod
    def headline(self) -> str:
        """What was found, in a sentence or two."""

    @property
    @abstractmethod
    def problems(self) -> list[str]:
        """Why the computation cannot be trusted, and what to do."""

    @property
    @abstractmethod
    def cautions(self) -> list[str]:
        """Where the data depart from the model, and what follows."""

    @abstractmethod
    def details(self) -> dict[str, Any]:
        """This kind's own entries in the summary."""

    @abstractmethod
    def report(self) -> str:
        """A self-contained HTML page."""

    @property
    def converged(self) -> bool:
        return not self.problems

    def summary(self) -> dict[str, Any]:
        verdict = {
            "converged": self.converged,
            "problems": self.problems,
            "cautions": self.cautions,
        }
        return verdict | self.details() | {"settings": self.settings}

    def write_extras(self, paths: list[Path]) -> None:  # noqa: B027
        """A path for each of `extra_files`."""

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write `result.nc`, `report.html` and `summary.json`, and the `extra_files`."""
        paths = result_files(folder, self.extra_files)
        with written_together(paths, overwrite=overwrite) as (data, page, summary, *extras):
            self.write_extras(extras)
            self.tree.to_netcdf(data, engine="h5netcdf")
            page.write_text(self.report(), encoding="utf-8")
            summary.write_text(
                json.dumps(self.summary(), indent=2, allow_nan=False) + "\n", encoding="utf-8"
            )

    def __repr__(self) -> str:
        verdict = (
            "The computation converged." if self.converged else "The computation did NOT converge."
        )
        return "\n".join(
            [self.headline, verdict, *(f"- {note}" for note in self.problems + self.cautions)]
        )
