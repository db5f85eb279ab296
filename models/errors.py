"""The one exception for input that a user can mend, and checks that raise it."""

import math
import numbers
import secrets
from collections.abc import Collection

MAX_DRAWS = MAX_ITERATIONS = 100_000  # far beyond need, and near what memory holds


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""


def require_positive(name: str, value: float, *, or_zero: bool = False) -> None:
    if not math.isfinite(value) or value < 0 or (value == 0 and not or_zero):
        bound = "zero or more" if or_zero else "above zero"
        raise InputError(f"{name} must be a finite number {bound}, not {value}.")


def require_count(name: str, value: object, least: int = 1, most: float = math.inf) -> None:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        bound = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {bound}, not {value}.")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def require_seed(seed: int | None) -> int:
    """The seed itself, or a fresh one for the result to record."""
    if seed is None:
        return secrets.randbelow(2**31)
    require_count("seed", seed, 0, 2**32 - 1)
    return int(seed)
