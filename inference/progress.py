"""One bar for a job of several stages, with the time that is left."""

import sys
from typing import Self

from tqdm import tqdm

_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, about {remaining} left"


class Progress:
    """Each stage takes a share of the `total`, which grows if the stages need more."""

    def __init__(self, show: bool, total: float = 1.0) -> None:
        self._bar = tqdm(
            total=total, disable=not show, bar_format=_FORMAT, smoothing=0, file=sys.stderr
        )
        self._stage_end = self._step = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None and not self._bar.disable:
            self._bar.update(self._bar.total - self._bar.n)
        self._bar.close()

    def stage(self, name: str, share: float, steps: int = 1, *, after: float = 0.0) -> None:
        """Ends the stage before. At least the share `after` is still to come after this one."""
        if self._bar.disable:
            return
        self._bar.update(max(self._stage_end - self._bar.n, 0))
        self._stage_end, self._step = self._bar.n + share, share / steps
        self._bar.total = self._stage_end + after
        self._bar.set_description_str(name)

    def step(self) -> None:
        """Steps beyond those that were foreseen only move the clock."""
        if not self._bar.disable:
            self._bar.update(min(self._step, 0.5 * (self._stage_end - self._bar.n)))
