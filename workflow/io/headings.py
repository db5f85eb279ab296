"""What the names of columns and variables mean, as instruments and people write them."""

import re
from collections.abc import Sequence
from itertools import product

from grenander.models.errors import InputError

UNIT_IN_BRACKETS = r"\s*[(\[][^)\]]*[)\]]"
_UNIT = r"(?:[kcmnuµμ]?m|px|pixels?|deg|degrees?|dd|mmyr|mma)?"
_POSITION = r"(?:coord(?:inate)?s?|coor|pos(?:ition)?|utm|ref|unde?f(?:ormed)?|wgs84|decimal|0)?"
_LONGITUDES = ("lon", "long", "lng", "longitude")
_AXES = {"x": ("x", "easting", *_LONGITUDES), "y": ("y", "northing", "lat", "latitude")}
_MOTIONS = ("", "u", "v", "d", "disp", "displ", "displacement", "vel", "velocity")
_VECTORS = [("u", "v"), ("u1", "u2")] + [
    (form.format(motion, first), form.format(motion, second))
    for motion in _MOTIONS
    for first, second in (("x", "y"), ("e", "n"), ("east", "north"))
    for form in ("{0}{1}", "{1}{0}")
]
ERROR_WORDS = ("sd", "se", "std", "stdev", "sig", "sigma", "err", "error", "uncertainty")
_DIRECTIONS = (("e", "east"), ("n", "north"), ("u", "up"))


def heading(cell: str) -> str:
    """`X (mm)` and `x [mm]` are both `x`."""
    return cell.lstrip("# ").split("(")[0].split("[")[0].strip().lower()


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", heading(name))


def _is_one_of(name: str, words: Sequence[str]) -> bool:
    """As `x_undef`, `lat_deg` and `Position X` are."""
    return bool(re.fullmatch(f"{_POSITION}(?:{'|'.join(words)}){_POSITION}{_UNIT}", _letters(name)))


def is_axis(name: object, axis: str) -> bool:
    return _is_one_of(str(name), _AXES[axis])


def is_longitude(name: object) -> bool:
    return _is_one_of(str(name), _LONGITUDES)


def axis_columns(source: str, headings: Sequence[str]) -> list[int]:
    """Those of x and y. A plain name goes before one such as `x_ref`."""
    columns = []
    for axis, names in _AXES.items():
        found = [index for index, name in enumerate(headings) if heading(name) in names]
        found = found or [index for index, name in enumerate(headings) if is_axis(name, axis)]
        if not found:
            raise InputError(f"{source} needs the columns x and y, or lon and lat.")
        if len(found) > 1:
            rivals = " and ".join(headings[index] for index in found)
            raise InputError(f"{source} has more than one column for {axis}: {rivals}. Rename one.")
        columns += found
    return columns


def _vectors(names: Sequence[str]) -> list[tuple[str, str]]:
    """The pairs that are the two components of a displacement or a velocity."""

    def named(word: str) -> list[str]:
        return [name for name in names if re.fullmatch(word + _UNIT, _letters(name))]

    pairs = [(x, y) for first, second in _VECTORS for x in named(first) for y in named(second)]
    return list(dict.fromkeys(pairs))


def chosen_variables(choices: Sequence[str], variables: Sequence[str], source: object) -> list[str]:
    """Those asked for, in any letter case; or else the only one, or a vector's two components."""
    if not choices:
        raise InputError(f"{source} holds no field with two axes, and no column of values.")
    listed = ", ".join(choices[:50])
    if not variables:
        if len(choices) == 1:
            return list(choices)
        if len(pairs := _vectors(choices)) != 1:
            raise InputError(f"{source} holds the fields {listed}; choose with --variable.")
        return list(pairs[0])
    known = {heading(name): name for name in choices} | {name: name for name in choices}
    for name in variables:
        if name not in known and heading(name) not in known:
            raise InputError(f"{source} has no variable {name!r}; its fields are {listed}.")
    return list(dict.fromkeys(known.get(name) or known[heading(name)] for name in variables))


def chosen_errors(
    choices: Sequence[str], errors: Sequence[str], names: Sequence[str], source: object
) -> list[str]:
    """Those asked for: none, or one for each of the variables `names`."""
    if errors and len(errors) != len(names):
        raise InputError(f"Give one --error for each of {', '.join(names)}, in that order.")
    return [chosen_variables(choices, [name], source)[0] for name in errors]


def error_headings(names: Sequence[str]) -> dict[str, str]:
    """For each name whose errors stand in another column, such as `uz_sd`, or `sn` for `vn`."""
    by_letters, found = {_letters(name): name for name in names}, {}
    for letters, name in by_letters.items():
        stems = [letters]
        for direction in _DIRECTIONS:  # `sigma_x` would be a stress
            pairs = list(product(_MOTIONS, direction))
            forms = {motion + way for motion, way in pairs} | {
                way + motion for motion, way in pairs
            }
            if letters in forms - {"u"}:
                stems += direction
        spellings = [stem + word for stem in stems for word in ERROR_WORDS]
        spellings += [word + stem for stem in stems for word in ERROR_WORDS]
        spellings += [f"s{stem}" for stem in stems if len(stems) > 1]
        if own := [by_letters[spelling] for spelling in spellings if spelling in by_letters]:
            found[name] = own[0]
    return found
