"""Array sizes rounded up to a few values, so that similar inputs share compiled code."""


def padded_count(count: int, least_step: int) -> int:
    """The next of …, 32, 48, 64, 96, 128, 192, … that is a multiple of `least_step`."""
    step = max(least_step, 2 ** max((count - 1).bit_length() - 2, 0))
    return -(-count // step) * step
