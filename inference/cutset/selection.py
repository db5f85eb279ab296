"""How many arcs cut a field, by evidence."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from grenander.inference.cutset import starts
from grenander.inference.cutset.component import Component
from grenander.inference.cutset.family import FamilySample, FamilySampler, fixed_sample
from grenander.inference.cutset.search import overlaps
from grenander.inference.cutset.starts import Sketch
from grenander.inference.importance import Evidence
from grenander.models.curves import MAX_ARCS, arc_lengths, union
from grenander.models.cutset.arcs import BentArc

LOG_ODDS_AN_ARC = -np.log(5)  # before the data, each further arc is five times less likely
_PILOT_DRAWS = 30
_BLOB = 7  # sites across
_POSES = 12  # that the data can tell apart, even for a short arc


class Choice(NamedTuple):
    sample: FamilySample
    prior: BentArc
    evidence: dict[int, Evidence]  # by the number of arcs, for those that were weighed


def bent_prior(components: Sequence[Component], sketch: Sketch) -> BentArc:
    """With room for arcs far longer than those found; longer still would only slow the walkers."""
    longest = max((arc_lengths(rivals[0].points)[-1] for rivals in sketch.arcs), default=0)
    return BentArc(components[0].lattice.shape, 1.5 * longest + 60)


def is_wide(points: np.ndarray) -> bool:
    """Too wide to be only going round a blob of outliers."""
    apart = np.subtract.outer(points, points)
    return bool(np.abs(apart).max() >= _BLOB)


def is_decisive(components: Sequence[Component], sketch: Sketch) -> bool:
    """Whether the last arc gains far more than its place and shape can cost in evidence.

    In irregular data a further arc must also be no blob, and no second bank of an earlier one.
    """
    *earlier, best = (rivals[0] for rivals in sketch.arcs)
    if earlier and any(one.is_irregular for one in components):
        beside = any(overlaps(best.points, other.points, _BLOB / 2) for other in earlier)
        if beside or not is_wide(best.points):
            return False
    return bool(best.score > 30 + arc_lengths(best.points)[-1])


def _is_promising(components: Sequence[Component], sketch: Sketch) -> bool:
    """Whether the last arc gains at least what its place, its pose and a short length cost."""
    if any(one.is_irregular for one in components):
        return is_decisive(components, sketch)
    best, prior = sketch.arcs[-1][0], bent_prior(components, sketch)
    shortness = min(np.log((arc_lengths(best.points)[-1] + 1) / prior.median_length), 0)
    cost = np.log(_POSES * (prior.extent + 1).prod()) + (shortness / prior.length_sd) ** 2 / 2
    return bool(best.score > cost - LOG_ODDS_AN_ARC)


def sketches(
    rng: np.random.Generator,
    components: Sequence[Component],
    found: list[Sketch],
) -> list[Sketch]:
    """`found`, with 0, 1, … arcs, carried on up to the first that is not decisive."""
    joins = 0  # bounded, since new parameters may make a joined arc worth splitting again
    while len(found) <= MAX_ARCS and (len(found) == 1 or is_decisive(components, found[-1])):
        last = extend(rng, components, found, len(found))
        promising = joins < MAX_ARCS and len(last.arcs) > 1 and _is_promising(components, last)
        if promising and (joined := starts.one_arc_fewer(rng, components, last)):
            found[-2:], joins = [joined], joins + 1
    return found


def extend(
    rng: np.random.Generator, components: Sequence[Component], found: list[Sketch], arcs: int
) -> Sketch:
    """The sketch with this many arcs, added to `found` if it is not there yet."""
    while len(found) <= arcs:
        found.append(starts.one_more_arc(rng, components, found[-1]))
    return found[arcs]


def choose_arcs(
    rng: np.random.Generator,
    components: Sequence[Component],
    found: list[Sketch],
    count: int | None,
    draws: int,
    announce: Callable[[str], object] = len,
) -> Choice:
    """The posterior under `count` arcs, or under as many as the evidence asks for.

    `found` are the `sketches` so far, and grow as needed.
    """

    sketch = partial(extend, rng, components, found)

    def sampler(arcs: int) -> FamilySampler:
        announce(f"Sampling {arcs} arc{'s' * (arcs > 1)}")
        return FamilySampler(rng, components, bent_prior(components, sketch(arcs)), sketch(arcs))

    def no_cut(size: int) -> FamilySample:
        return fixed_sample(rng, components, union([]), size, found[0].parameters)

    evidence = {0: no_cut(_PILOT_DRAWS).evidence}
    best = None
    if count is None:
        certain = sum(is_decisive(components, one) for one in found[1:])
        count, best = certain, sampler(certain) if certain else None
        for arcs in range(certain + 1, MAX_ARCS + 1):
            if arcs > 1 and not _is_promising(components, sketch(arcs)):
                break
            if best is not None and count not in evidence:
                evidence[count] = best.sample(_PILOT_DRAWS).evidence
            rival = sampler(arcs)
            evidence[arcs] = rival.sample(_PILOT_DRAWS).evidence
            if evidence[arcs].log_evidence + LOG_ODDS_AN_ARC < evidence[count].log_evidence:
                break
            count, best = arcs, rival
        # An arc may have won only by making up for a flaw in another, which is now mended.
        while best is not None and count > 1 and (fewer := best.without_idle_arc()):
            count, evidence = count - 1, {0: evidence[0]}
            found[count:] = [fewer]
            best = sampler(count)
    elif count:
        best = sampler(count)
    announce("Drawing")
    sample = no_cut(draws) if best is None else best.converged_sample(draws)
    return Choice(
        sample, bent_prior(components, sketch(count)), evidence | {count: sample.evidence}
    )
