"""A long run's state on disk, whole at every moment, and tied to its data and settings."""

import hashlib
import json
import os
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from grenander.models.errors import InputError
from grenander.workflow.io.paths import PathLike


def _write(path: Path, fill: Callable[[IO[bytes]], object]) -> None:
    scratch = path.with_name(f".partial-{path.name}")
    with scratch.open("wb") as file:
        fill(file)
        file.flush()
        os.fsync(file.fileno())
    scratch.replace(path)


def _jax() -> Any:
    import jax  # not before the input has been checked

    return jax


_WRITTEN = "written.json"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def note_written(folder: Path, paths: Iterable[Path]) -> None:
    """That the run whose checkpoint is in this folder has ended, with these files."""
    text = json.dumps({path.name: _digest(path) for path in paths})
    _write(folder / _WRITTEN, lambda file: file.write(text.encode()))


def not_written_by(folder: Path, paths: Iterable[Path]) -> list[Path]:
    """All but those that are as that run left them."""
    digests = {}
    with suppress(FileNotFoundError, ValueError):
        digests = json.loads((folder / _WRITTEN).read_bytes())
    return [
        path for path in paths if not (path.is_file() and digests.get(path.name) == _digest(path))
    ]


def remove_if_ended(folder: Path) -> None:
    """Once another result has taken the place of the run's own."""
    if (folder / _WRITTEN).exists():
        for path in (*folder.glob("state-*.npz"), *folder.glob("run-*.json"), folder / _WRITTEN):
            path.unlink()
        with suppress(OSError):  # it may hold a user's files
            folder.rmdir()


class Checkpoint:
    """One process's files in a folder. Without a folder nothing is kept."""

    def __init__(self, folder: PathLike | None, *, resume: bool, overwrite: bool) -> None:
        if resume and folder is None:
            raise InputError("To resume, give the folder of the checkpoint.")
        self.folder, self.resume = None if folder is None else Path(folder), resume
        if self.folder and any(self.folder.glob("state-*.npz")) and not (resume or overwrite):
            raise InputError(f"{folder} holds an earlier run. Go on (--resume), or --overwrite it.")

    def _states(self) -> dict[int, Path]:
        found = self.folder.glob(f"state-{_jax().process_index()}-*.npz") if self.folder else []
        return {int(path.stem.rpartition("-")[2]): path for path in found}

    def claim(self, identity: dict[str, Any]) -> None:
        """Refuses to resume a run that had another `identity`."""
        if self.folder is None:
            return
        path = self.folder / f"run-{_jax().process_index()}.json"
        text = json.dumps(identity | {"processes": _jax().process_count()}, default=int)
        if self.resume and path.exists():
            try:
                before, now = json.loads(path.read_bytes()), json.loads(text)
            except ValueError as error:
                raise InputError(f"{path} is damaged. Start again with --overwrite.") from error
            if changed := [name for name in now | before if before.get(name) != now.get(name)]:
                raise InputError(
                    f"Cannot resume: the run in {self.folder} had other {', '.join(changed)}."
                )
            return
        for state in self._states().values():
            state.unlink()
        (self.folder / _WRITTEN).unlink(missing_ok=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        _write(path, lambda file: file.write(text.encode()))

    def latest(self) -> int:
        """The iteration that was saved last, or 0."""
        return max(self._states(), default=0)

    def save(self, iteration: int, state: Any) -> None:
        """The one before is kept too, since another process may not have got this far."""
        if self.folder is not None:
            path = self.folder / f"state-{_jax().process_index()}-{iteration}.npz"
            _write(path, lambda file: np.savez(file, *_jax().tree.leaves(state)))
            earlier = sorted(one for one in self._states() if one < iteration)
            for old in earlier[: len(earlier) - (_jax().process_count() > 1)]:
                self._states()[old].unlink()

    def load[State](self, iteration: int, like: State) -> State:
        leaves, structure = _jax().tree.flatten(like)
        try:
            with np.load(self._states()[iteration]) as arrays:
                loaded = [arrays[f"arr_{index}"] for index in range(len(leaves))]
        except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{self.folder} is damaged. Start again with --overwrite.") from error
        pairs = zip(loaded, leaves, strict=True)
        numbers = [new.item() if type(old) in (int, float) else new for new, old in pairs]
        return _jax().tree.unflatten(structure, numbers)
