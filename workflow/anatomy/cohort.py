"""This process's scans, prepared once and kept in a scratch file, so that memory stays flat."""

import hashlib
import threading
from collections.abc import Sequence
from functools import cache
from typing import IO

import numpy as np
from tqdm import tqdm

from grenander.inference.anatomy import sharing
from grenander.inference.parallel import iterate_in_threads
from grenander.models.errors import InputError
from grenander.models.robust import level_of
from grenander.workflow.anatomy.space import Space
from grenander.workflow.io.scan import Scan

_FEW_VALUES = 16


def _looks_labelled(scan: Scan) -> bool:
    """A file with only a few values."""
    return scan.form != "array" and len(np.unique(scan.read()[..., ::3])) <= _FEW_VALUES


def by_scan(count: int, rows: np.ndarray) -> np.ndarray:
    """Every process's rows, in the order of the scans."""
    whole = np.zeros((count, *rows.shape[1:]))
    whole[sharing.own_scans(count)] = rows
    return sharing.summed_over_processes(whole.ravel()).reshape(whole.shape)


class Cohort:
    def __init__(
        self,
        scans: Sequence[Scan],
        masks: Sequence[Scan | None],
        space: Space,
        file: IO[bytes],
        *,
        progress: bool,
    ) -> None:
        self._file, self._lock, self._own = file, threading.Lock(), sharing.own_scans(len(scans))
        # A curve's height is part of its shape; a scanner's grey scale is not.
        shared = None
        if len(space.shape) == 1:
            shared = level_of(np.array(list(map(space.resampled, scans, masks, strict=True))))

        def prepare(number: int) -> tuple[np.ndarray, list[float]]:
            scan = scans[number]._replace(read=cache(scans[number].read))
            values = space.resampled(scan, masks[number])
            level = level_of(values) if shared is None else shared
            return space.features(values, level), [*level, _looks_labelled(scan)]

        digest, rows = hashlib.sha256(), list[list[float]]()
        prepared = iterate_in_threads(prepare, self._own)
        for features, row in tqdm(
            prepared, "Reading", len(self._own), disable=not progress, delay=2
        ):
            if rows and features.shape != self._shape:
                name = scans[self._own[len(rows)]].name
                raise InputError(f"{name} does not belong: it has another number of channels.")
            self._shape: tuple[int, ...] = features.shape
            content = features.astype(np.float32).tobytes()
            file.write(content)
            digest.update(content + np.array(row).tobytes())
            rows.append(row)
        self.digest, self._bytes = digest.hexdigest(), len(content)
        table = by_scan(len(scans), np.array(rows))
        self.level = np.median(table[:, :2], axis=0)
        if 0 < table[:, 2].sum() < len(scans):
            odd = table[:, 2] == (table[:, 2].mean() <= 0.5)
            kind = (
                "a label map among images" if table[odd, 2].all() else "an image among label maps"
            )
            raise InputError(
                f"{scans[odd.argmax()].name} does not belong: it is {kind}. Choose the files with a"
                " pattern, such as 'folder/scan_*'."
            )

    def __call__(self, number: int) -> np.ndarray:
        with self._lock:
            self._file.seek(self._own.index(number) * self._bytes)
            return np.frombuffer(self._file.read(self._bytes), np.float32).reshape(self._shape)
