"""Rival curves on one field, compared by evidence and by leave-one-out prediction."""

import jax
import numpy as np
import xarray as xr
from scipy import special

from grenander.inference import prediction
from grenander.inference.cutset import loo, selection
from grenander.inference.cutset.family import FamilySampler, fixed_sample
from grenander.inference.cutset.starts import Sketch
from grenander.inference.importance import Evidence
from grenander.inference.parallel import map_in_threads
from grenander.models.curves import union
from grenander.models.cutset.arcs import ArcPrior, RigidArc
from grenander.workflow.cutset import observed as observing
from grenander.workflow.cutset import tree
from grenander.workflow.cutset.comparison import Comparison
from grenander.workflow.cutset.curves import as_curves
from grenander.workflow.cutset.hypotheses import Family

Groups = dict[str, xr.Dataset]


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


def _prior(family: Family, observed: observing.Observed, sketch: Sketch) -> ArcPrior:
    frame = observed.frame
    if not family.is_named:
        return RigidArc(frame.shape, as_curves(family.shape)[0] / frame.step, family.scale_sd)
    if family.shape == "bent":
        return selection.bent_prior(observed.components, sketch)
    return RigidArc(frame.shape)


def compared(
    measured: xr.DataArray,
    named: dict[str, list[np.ndarray] | Family],
    boundary: str,
    block: int | None,
    draws: int,
    seed: int,
    progress: bool,
) -> Comparison:
    """See `compare_cutsets`."""
    given = {name: curves for name, curves in named.items() if not isinstance(curves, Family)}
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
                    own_rng, observed.components, _prior(source, observed, sketch), sketch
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
