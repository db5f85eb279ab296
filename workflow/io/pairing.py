"""Which mask, label map or row of a table belongs to which scan: by the subject in their names."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from grenander.models.errors import InputError
from grenander.workflow.io.paths import IMAGE_FORMS, stem_of, suffix_of

# Words that say what a file shows, and not whom.
_ROLE = re.compile(
    r"t[12]w?|flair|im(g|ages?)|scans?|d?seg(mentations?)?|labels?|masks?|gt|roi|brain|desc|map"
)
_BIDS_ENTITIES = ("sub", "ses", "run")

type Word = str | int
type Keys = Callable[[Sequence[str]], list[Hashable]]


def _words(text: str) -> list[Word]:
    """`s01_b` is s, 1 and b."""
    found = re.findall(r"\d+|[^\W\d_]+", text.casefold())
    return [int(word) if word.isdecimal() else word for word in found]


def _stem(name: str) -> str:
    return stem_of(name) if suffix_of(name) in IMAGE_FORMS else Path(name).name


def _subject(name: str) -> tuple[Word, ...]:
    parts = [
        part for part in re.split(r"[\W_]+", _stem(name).casefold()) if not _ROLE.fullmatch(part)
    ]
    return tuple(word for word in _words(" ".join(parts)) if not _ROLE.fullmatch(str(word)))


def _varying(names: Sequence[list[Word]]) -> list[Hashable]:
    """Without the words that all begin or end with."""
    for _ in range(2):
        columns = zip(*names, strict=False)
        shared = len(list(takewhile(lambda words: len(set(words)) == 1, columns)))
        names = [words[shared:][::-1] for words in names]
    return list(map(tuple, names))


def _folders_or_subjects(names: Sequence[str]) -> list[Hashable]:
    """Where each subject has a folder, their files may all have one name."""
    if len(set(map(_stem, names))) == 1:
        return [_subject(Path(name).parent.name) for name in names]
    return list(map(_subject, names))


def _bids_keys(everyone: Sequence[str]) -> Keys:
    """By the entities that all these names have."""

    def entities(name: str) -> dict[str, str]:
        return dict(re.findall(r"(?:^|_)([a-z]+)-([a-z\d]+)", _stem(name).casefold()))

    shared = [key for key in _BIDS_ENTITIES if all(key in entities(name) for name in everyone)]
    return lambda names: [tuple(entities(name)[key] for key in shared) for name in names]


def _differ_in_number(first: str, second: str) -> bool:
    """As s1 and s2_seg do, but not case_1_0000 and case_1."""
    ours, theirs = (
        Counter(word for word in _subject(name) if isinstance(word, int))
        for name in (first, second)
    )
    return not (ours <= theirs or theirs <= ours)


def _matches(keys: Keys, scans: Sequence[str], others: Sequence[str]) -> list[list[int]]:
    by_key: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys(others)):
        by_key.setdefault(key, []).append(index)
    return [by_key.get(key, []) for key in keys(scans)]


def _attempts(scans: Sequence[str], others: Sequence[str]) -> Iterator[list[list[int]]]:
    """For each way of reading the names, and each scan, the others that match it."""
    if all(_stem(name).casefold().startswith("sub-") for name in (*scans, *others)):
        yield _matches(_bids_keys([*scans, *others]), scans, others)
        return
    ways: list[Keys] = [
        lambda names: [_stem(name).casefold() for name in names],
        lambda names: list(map(_subject, names)),
        lambda names: _varying([_words(_stem(name)) for name in names]),
        lambda names: _varying([_words(str(Path(name).parent)) for name in names]),
        lambda names: _varying([_words(str(Path(name).parent / _stem(name))) for name in names]),
        _folders_or_subjects,
    ]
    for keys in ways:
        yield [
            [index for index in indices if not _differ_in_number(scan, others[index])]
            for scan, indices in zip(scans, _matches(keys, scans, others), strict=True)
        ]


def by_subject(
    scans: Sequence[str], others: Sequence[str], what: str, *, listed: bool = False
) -> list[int]:
    """For each scan, the index of its own among the others, of which some may be spare.

    If the others were `listed` one by one, and the names have nothing to say, the order decides.
    """
    attempts = []
    for attempt in _attempts(scans, others):
        found = [indices[0] for indices in attempt if len(indices) == 1]
        if len(set(found)) == len(scans):
            return found
        attempts.append(attempt)
    best = max(attempts, key=lambda attempt: sum(len(indices) == 1 for indices in attempt))
    say_nothing = not any(len(indices) == 1 for indices in best) and len(scans) == len(others)
    if listed and say_nothing and not any(map(_differ_in_number, scans, others, strict=True)):
        return list(range(len(scans)))
    counts = Counter(index for indices in best for index in indices)
    scan, indices = next(
        (scan, indices)
        for scan, indices in zip(scans, best, strict=True)
        if len(indices) != 1 or counts[indices[0]] > 1
    )
    if not indices:
        fault = f"none of the {what} is named for {scan}"
    elif len(indices) == 1:
        fault = f"{others[indices[0]]} would serve {scan} and another scan"
    else:
        fault = f"both {others[indices[0]]} and {others[indices[1]]} might belong to {scan}"
    raise InputError(
        f"The {what} cannot be paired with the scans: {fault}. Name each for its subject, as"
        " s1_seg is for s1."
    )


def names_a_subject(name: str, scans: Sequence[str]) -> bool:
    return bool(_subject(name)) and _subject(name) in map(_subject, scans)


def require_one_order(names: Sequence[str], what: str) -> None:
    """For files that only their order pairs with something: does s10 come before s2, or after?"""

    def by_number(name: str) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(30), name)

    def as_a_shell_has_it(name: str) -> str:
        return re.sub(r"[\W_]", "", name.casefold())

    is_alphabetical = list(names) in (sorted(names), sorted(names, key=as_a_shell_has_it))
    if is_alphabetical and sorted(names) != sorted(names, key=by_number):
        raise InputError(
            f"Only their order pairs the files with the {what}, and it is in doubt: by the alphabet"
            " 10 comes before 2. Name the files in a column `file`, or number them 01, 02, …"
        )
