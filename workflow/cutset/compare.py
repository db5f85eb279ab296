"""Rival curves on one field, compared by evidence and by leave-one-out prediction."""

import jax
import numpy as np
import xarray as xr
from scipy import special
from threadpoolctl import threadpool_limits

from grenander.inference import prediction
from grenander.inference.cutset import family, loo
from grenander.inference.cutset.component import total_evidence
from grenander.inference.importance import Evidence
from grenander.inference.progress import Progress
from grenander.models.cutset.arcs import ArcPrior, RigidArc
from grenander.workflow.cutset import tree
from grenander.workflow.cutset.comparison import Comparison
from grenander.workflow.cutset.fit import Search
from grenander.workflow.cutset.hypotheses import Family
from grenander.workflow.cutset.observed import Observed, at_full_resolution, observe, shows_outliers
from grenander.workflow.cutset.options import Options
from grenander.workflow.io.polylines import as_curves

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


def _prior(source: Family, search: Search) -> ArcPrior:
    frame, selection = search.observed.frame, search.selection
    if not source.is_named:
        return RigidArc(frame.shape, as_curves(source.shape)[0] / frame.step, source.scale_sd)
    if source.shape == "bent":
        return selection.prior_for(selection.weighed[source.count].lines)
    return RigidArc(frame.shape, length=selection.length)


def _fit_each(
    observed: Observed, given: dict[str, list[np.ndarray]], progress: Progress, after: float
) -> dict[str, Observed]:
    progress.stage("Fitting hypotheses", len(given) / 2, len(given), after=after)
    fits = {}
    for name, curves in given.items():
        fits[name] = observed.under(curves)
        progress.step()
    return fits


def _best(fits: dict[str, Observed]) -> Observed:
    return max(fits.values(), key=lambda fit: total_evidence(fit.components))


def compare_hypotheses(
    measured: xr.DataArray, named: dict[str, list[np.ndarray] | Family], options: Options
) -> Comparison:
    """See `compare_cutsets`."""
    given = {name: source for name, source in named.items() if not isinstance(source, Family)}
    families = {name: source for name, source in named.items() if isinstance(source, Family)}
    rng, work = np.random.default_rng(options.seed), len(given) + family.WORK * len(families)
    with (
        jax.enable_x64(True),
        threadpool_limits(1, user_api="blas"),
        Progress(options.progress) as progress,
    ):
        if families:
            search = Search(rng, measured, options, progress)
            search.run(max(source.count for source in families.values()), work)
            fits = _fit_each(search.observed, given, progress, work)
        else:
            fits = _fit_each(observe(measured, options), given, progress, work)
            if finer := at_full_resolution(_best(fits), options):
                finer_fits = _fit_each(finer, given, progress, work)
                fits = fits if shows_outliers(_best(finer_fits)) else finer_fits

        observed, weighed, samples = _best(fits), {}, []
        for name, source in named.items():
            curves: list[np.ndarray] | ArcPrior
            if isinstance(source, Family):
                work, curves = work - family.WORK, _prior(source, search)
                found = search.selection.weighed[source.count]
                sample = family.sample_arcs(rng, found, curves, 2 * options.draws, progress, work)
            else:
                work, curves = work - 1, source
                progress.stage("Weighing hypotheses", 1, family.STEPS * len(measured), after=work)
                sample = family.sample_parameters(
                    rng, fits[name].components, options.draws, progress
                )
            groups = tree.posterior_groups(observed, sample, curves) | tree.loo_groups(
                observed, sample
            )
            weighed[name] = sample.evidence, groups
            samples.append(sample)
        best = max(samples, key=lambda sample: sample.evidence.log_evidence)
        observed = observed._replace(components=best.components)
        groups, settings = observed.groups() | _ranked(weighed), observed.settings()
    return Comparison.from_groups(groups, settings | {"draws": options.draws, "seed": options.seed})
