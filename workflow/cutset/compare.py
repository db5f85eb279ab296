"""Rival curves on one field, compared by evidence and by leave-one-out prediction."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np
import xarray as xr
from scipy import special

from grenander.inference import prediction
from grenander.inference.cutset import loo, selection
from grenander.inference.cutset.family import FamilySampler, fixed_sample
from grenander.inference.importance import Evidence
from grenander.inference.parallel import map_in_threads
from grenander.models.curves import union
from grenander.models.errors import InputError, require_count, require_seed
from grenander.workflow.cutset import observed as observing
from grenander.workflow.cutset import tree
from grenander.workflow.cutset.comparison import NO_CUT, Comparison
from grenander.workflow.cutset.curves import CurvesLike, as_curves, require_reach
from grenander.workflow.cutset.families import Family
from grenander.workflow.cutset.field import FieldLike, read_field
from grenander.workflow.files import PathLike

Hypotheses = Mapping[str, CurvesLike | Family] | Sequence[PathLike | Family] | PathLike | Family
Groups = dict[str, xr.Dataset]


def _named(hypotheses: Hypotheses) -> dict[str, list[np.ndarray] | Family]:
    if isinstance(hypotheses, Mapping):
        pairs = [(str(name), source) for name, source in hypotheses.items()]
    else:
        listed = [hypotheses] if isinstance(hypotheses, PathLike | Family) else hypotheses
        if not all(isinstance(one, PathLike | Family) for one in listed):
            raise InputError("Give hypotheses as files, or as a mapping from names to curves.")
        pairs = [(one.name if isinstance(one, Family) else Path(one).stem, one) for one in listed]
    if not pairs:
        raise InputError("Give at least one hypothesis or family to set against no cut.")
    named: dict[str, list[np.ndarray] | Family] = {NO_CUT: []}
    for name, source in pairs:
        if name in named:
            raise InputError(f"Two hypotheses are called {name!r}. Rename one.")
        named[name] = source if isinstance(source, Family) else as_curves(source)
    return named


def _ranked(weighed: dict[str, tuple[Evidence, Groups]]) -> Groups:
    """The best hypothesis also stands at the root."""
    names = sorted(weighed, key=lambda name: -weighed[name][0].log_evidence)
    groups = {
        f"hypotheses/{rank}/{group}": data
        for rank, name in enumerate(names)
        for group, data in weighed[name][1].items()
    }
    groups |= {
        one: weighed[names[0]][1][one] for one in ("posterior", "sample_stats", "log_likelihood")
    }
    elpds = {name: loo.expected_log_density(weighed[name][1]["log_likelihood"]) for name in names}
    values, errors, pareto_ks = np.transpose([weighed[name][0] for name in names])
    by_loo = prediction.compare(elpds).loc[names]
    columns = {
        "log_evidence": values,
        "log_evidence_se": errors,
        "probability": special.softmax(values),
        "pareto_k": pareto_ks,
        "elpd_loo": by_loo["elpd"].to_numpy(),
        "elpd_loo_se": by_loo["se"].to_numpy(),
        "elpd_diff": by_loo["elpd_diff"].to_numpy(),
        "elpd_diff_se": by_loo["dse"].to_numpy(),
        "loo_unreliable_pixels": [int((one.pareto_k > one.good_k).sum()) for one in elpds.values()],
    }
    table = xr.Dataset({key: ("name", column) for key, column in columns.items()}, {"name": names})
    return groups | {"comparison": table}


def compare_cutsets(
    field: FieldLike,
    hypotheses: Hypotheses = (),
    *,
    variables: Sequence[str] | str = (),
    errors: Sequence[str] | str = (),
    geographic: bool = False,
    boundary: str = "auto",
    block: int | None = None,
    draws: int = 200,
    seed: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Rank given curves, families of curves, and no cut, as explanations of a field.

    Args:
        field, variables, errors, geographic: see `read_field`.
        hypotheses: files and `Family` objects; or names mapped to one of those, an (n, 2) array of
            x, y, or a list of such arrays. Curves are in the field's coordinates.
        boundary: "free" for measured fields; "zero" for one that vanishes beyond its border;
            "auto" takes zero only where the field is small on its border and fits that better.
        block: gather this many pixels a side, and allow for outliers and ramps. By default both
            happen only where the sharp model does not fit, to suit the jump's own width.
        draws: for each of four chains, which run on if they disagree. Families get twice as many.
        seed: by default a fresh one, which the result records.
    """
    require_count("draws", draws, 25)
    seed = require_seed(seed)
    measured, named = (
        read_field(field, variables, errors, geographic=geographic),
        _named(hypotheses),
    )
    given = {name: curves for name, curves in named.items() if not isinstance(curves, Family)}
    for name, curves in given.items():
        if name != NO_CUT:
            require_reach(measured, curves, f"The curve {name!r}")
    rng = np.random.default_rng(seed)
    with jax.enable_x64(True):
        if counts := [one.count for one in named.values() if isinstance(one, Family)]:
            observed, found = observing.searched(rng, measured, boundary, block)
            selection.extend(rng, observed.components, found, max(counts))
        elif (
            complete := observing.complete_under(measured, boundary, block, list(given.values()))
        ) is None:
            observed = observing.surveyed(measured, boundary, block)
            # A site is an outlier only if no hypothesis explains it.
            observed = observed.relabelled(union([observed.edges(one) for one in given.values()]))
        else:
            observed = complete
        sizes = [len(observed.edges(one)) for one in given.values()]

        def weigh(
            job: tuple[np.random.Generator, list[np.ndarray] | Family],
        ) -> tuple[Evidence, Groups]:
            (own_rng, source), capacity = job, 0
            if isinstance(source, Family):
                sketch = found[source.count]
                sampler = FamilySampler(
                    own_rng, observed.components, source.prior(observed, sketch), sketch
                )
                sample = sampler.converged_sample(2 * draws)
                source = tree.typical_curves(observed, sample)
            else:
                edges = observed.edges(source)
                # Cutsets of about one size share a capacity, and so their compiled code.
                capacity = max(
                    one for one in sizes if one <= max(1.5 * len(edges), 64 * (len(edges) > 0))
                )
                sample = fixed_sample(own_rng, observed.components, edges, draws, capacity=capacity)
            groups = tree.posterior_groups(observed, sample, source)
            return sample.evidence, groups | tree.loo_groups(observed, sample, capacity)

        jobs = zip(rng.spawn(len(named)), named.values(), strict=True)
        weighed = map_in_threads(weigh, jobs, "Weighing hypotheses", progress=progress)
    groups = observed.groups() | _ranked(dict(zip(named, weighed, strict=True)))
    return Comparison.from_groups(groups, observed.settings() | {"draws": draws, "seed": seed})
