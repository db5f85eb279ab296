"""This process's scans, prepared once and kept in a scratch file, so that memory stays flat."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import IO

import numpy as np
from tqdm import tqdm

from grenander.inference.anatomy import pose, sharing, stripping
from grenander.inference.anatomy.pose import Thumbnail
from grenander.inference.anatomy.stripping import Body
from grenander.inference.parallel import iterate_in_threads
from grenander.models.anatomy import Flow
from grenander.models.errors import InputError
from grenander.models.grid import block_means
from grenander.models.robust import level_of
from grenander.workflow.anatomy.space import Space, read_values, standardised
from grenander.workflow.io.scan import Scan

_FEW_VALUES = 16
_POSED_FIRST = 32  # scans, to whose mean all are then posed


def _require_one_kind(scans: Sequence[Scan], is_labelled: np.ndarray) -> None:
    if 0 < is_labelled.sum() < len(scans):
        odd = int(np.argmax(is_labelled == (is_labelled.mean() <= 0.5)))
        kind = "a label map among images" if is_labelled[odd] else "an image among label maps"
        raise InputError(
            f"{scans[odd].name} does not belong: it is {kind}. Choose the files with a"
            " pattern, such as 'folder/scan_*'."
        )


class Cohort:
    """It checks the scans and takes their `digest`. Then `prepare` poses them for `read`."""

    def __init__(
        self,
        scans: Sequence[Scan],
        masks: Sequence[Scan | None],
        space: Space,
        workers: int,
        *,
        progress: bool,
    ) -> None:
        self.scans, self.masks, self.space = scans, masks, space
        self._own, self._workers, self._progress = sharing.own_scans(len(scans)), workers, progress
        self._lock, self._are_curves = threading.Lock(), len(space.shape) == 1
        self._thumbnails, self._bodies = dict[int, Thumbnail](), dict[int, Body]()
        digest, is_labelled = hashlib.sha256(), list[bool]()
        for number, own_digest, channels, has_few_values in self._each("Reading", self._look_at):
            if is_labelled and channels != self.channels:
                name = scans[number].name
                raise InputError(f"{name} does not belong: it has another number of channels.")
            self.channels: int = channels
            digest.update(own_digest)
            is_labelled.append(has_few_values)
        self.digest = digest.hexdigest()
        _require_one_kind(scans, sharing.by_scan(len(scans), np.array(is_labelled)))

    def _each[Result](self, label: str, job: Callable[[int], Result]) -> Iterable[Result]:
        results = iterate_in_threads(job, self._own, self._workers, self._workers)
        return tqdm(results, label, len(self._own), disable=not self._progress, delay=2)

    def _look_at(self, number: int) -> tuple[int, bytes, int, bool]:
        scan = self.scans[number]
        whole = scan.read()
        values = read_values(scan._replace(read=lambda: whole), self.masks[number])
        if not self._are_curves:
            self._thumbnails[number] = self.space.thumbnail(scan, values)
            self._bodies[number] = Body.of(self._thumbnails[number], values)
        digest = hashlib.sha256(np.ascontiguousarray(values).data)
        digest.update(scan.affine.tobytes())
        has_few_values = scan.form != "array" and len(np.unique(whole[..., ::3])) <= _FEW_VALUES
        return number, digest.digest(), len(values), has_few_values

    def _find_poses(self) -> np.ndarray:
        count = len(self.scans)
        first = min(count, max(_POSED_FIRST, self._own.step))
        own = zip(*(self._thumbnails[number] for number in sharing.own_scans(first)), strict=True)
        values, affines = (sharing.by_scan(first, np.array(rows)) for rows in own)
        thumbnails = list(map(Thumbnail, values, affines, strict=True))
        like = min(thumbnails, key=lambda thumbnail: np.linalg.det(thumbnail.affine))
        template, poses = pose.mean_thumbnail(thumbnails, like)
        guesses = [*poses, *[None] * (count - first)]
        return pose.find_poses(template, self._thumbnails.__getitem__, guesses)

    def _mend_stripped(self, by_outline: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The poses, and which scans lack the surroundings that the largest one has."""
        own = [self._bodies[number] for number in self._own]
        bodies = [Body(*row) for row in sharing.by_scan(len(self.scans), np.array(own))]
        largest = int(np.argmax([body.radius for body in bodies]))

        @cache
        def largest_view() -> Thumbnail:
            return view(largest)

        def view(number: int) -> Thumbnail:
            scan = self.scans[number]
            return self.space.thumbnail(scan, read_values(scan, self.masks[number]), stripping.ZOOM)

        def pose_within(number: int) -> np.ndarray:
            """NaN if the scan was not stripped."""
            within = None
            if bodies[number].may_lie_within(bodies[largest]):
                to_largest = np.linalg.solve(by_outline[largest], by_outline[number])
                within = stripping.pose_within(largest_view(), view(number), to_largest)
            return np.nan * by_outline[number] if within is None else by_outline[largest] @ within

        poses = sharing.by_scan(len(self.scans), np.array(list(self._each("Sizing", pose_within))))
        is_stripped = np.isfinite(poses[:, 0, 0])
        return pose.centred(np.where(is_stripped[:, None, None], poses, by_outline)), is_stripped

    def _posed(self, number: int) -> np.ndarray:
        scan = self.scans[number]
        return self.space.posed(scan, read_values(scan, self.masks[number]), self.poses[number])

    def prepare(self, levels: Sequence[Flow], file: IO[bytes]) -> None:
        """Finds the `poses` and the usual grey `level`, and keeps each scan at each of `levels`."""
        self._file, shared, count = file, None, len(self.scans)
        if self._are_curves:  # their flow takes up shifts and stretches
            self.poses, self.is_stripped = np.tile(np.eye(2), (count, 1, 1)), np.zeros(count, bool)
            # A curve's height is part of its shape; a scanner's grey scale is not.
            shared = level_of(np.array(list(map(self._posed, range(count)))))
        else:
            self.poses, self.is_stripped = self._mend_stripped(self._find_poses())

        def pyramid_of(number: int) -> tuple[np.ndarray, list[np.ndarray]]:
            values = self._posed(number)
            level = level_of(values) if shared is None else shared
            values = standardised(values, level)
            if self.is_stripped[number]:
                values = stripping.within_body(values, values)
            return level, [block_means(values, flow.strides) for flow in levels]

        grey_levels = []
        for level, parts in self._each("Posing", pyramid_of):
            grey_levels.append(level)
            file.writelines(part.tobytes() for part in parts)
        self._shapes = [part.shape for part in parts]
        self._starts = np.cumsum([0] + [part.nbytes for part in parts]).tolist()
        self.level = np.median(sharing.by_scan(len(self.scans), np.array(grey_levels)), axis=0)

    def read(self, level: int, number: int) -> np.ndarray:
        start, stop = self._starts[level : level + 2]
        with self._lock:
            self._file.seek(sharing.row_of(number) * self._starts[-1] + start)
            content = self._file.read(stop - start)
        return np.frombuffer(content, np.float32).reshape(self._shapes[level])
