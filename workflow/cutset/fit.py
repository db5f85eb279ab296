"""Unknown arcs in a field, from no initial guess."""

import jax
import numpy as np
import shapely
import xarray as xr
from threadpoolctl import threadpool_limits

from grenander.inference.cutset import family, outline
from grenander.inference.cutset.component import refine_all, total_evidence
from grenander.inference.cutset.family import FamilySample
from grenander.inference.cutset.selection import Hypothesis, Selection, log_prior
from grenander.inference.diagnostics import MAX_PARETO_K
from grenander.inference.importance import Evidence
from grenander.inference.parallel import map_in_threads
from grenander.inference.progress import Progress
from grenander.models.cutset.arcs import BentArc
from grenander.workflow.cutset import tree
from grenander.workflow.cutset.curve_fit import CurveFit
from grenander.workflow.cutset.observed import Observed, at_full_resolution, observe, shows_outliers
from grenander.workflow.cutset.options import Options
from grenander.workflow.cutset.sides import jumps_across

_JUMP_SETTINGS, _JUMPS_A_SETTING, _STATIONS = 12, 5, 41


def _jumps(rng: np.random.Generator, observed: Observed, sample: FamilySample) -> xr.Dataset:
    """Draws of the step in the field across each arc: its left less its right, as one walks it."""
    frame, stations = observed.frame, np.linspace(0, 1, _STATIONS)
    points = np.concatenate(sample.points)
    inside = outline.within(frame.shape, points)
    # The stations stay put, or uncertainty about the ends would blur the jump everywhere.
    typical = shapely.linestrings(inside[sample.typical])
    places = shapely.line_interpolate_point(typical[:, None], stations, normalized=True)
    capacity = max(map(len, sample.cutsets))

    def under(job: tuple[int, int]) -> np.ndarray:
        draw, seed = job
        jumps = np.zeros((_JUMPS_A_SETTING, len(typical), len(sample.components), _STATIONS))
        for index, component in enumerate(sample.components):
            position = np.concatenate(sample.parameters[index])[draw]
            cut = component.cut_by(sample.cutsets[draw], capacity)
            _, fields = cut.smoothed(position, seed + index, _JUMPS_A_SETTING)
            reach = max(1, 2.5 * component.parameters.values(position)["blur"])
            left = reach * np.sign(frame.step.prod())
            for arc, line in enumerate(inside[draw]):
                distances = shapely.LineString(line).project(places[arc])
                found = jumps_across(fields, line @ [1, 1j], distances, list(points[draw]), left)
                jumps[:, arc, index] = found[0]
        return jumps

    chosen = np.linspace(0, len(points) - 1, _JUMP_SETTINGS).astype(int)
    jobs = zip(chosen.tolist(), rng.integers(2**30, size=len(chosen)).tolist(), strict=True)
    jumps = np.concatenate(map_in_threads(under, jobs))
    coords = {"component": observed.measured["component"].values, "along": stations}
    return xr.Dataset({"jump": (("sample", "arc", "component", "along"), jumps)}, coords)


class Search:
    """The search of one field, which holds what it has found if it is interrupted."""

    def __init__(
        self, rng: np.random.Generator, measured: xr.DataArray, options: Options, progress: Progress
    ) -> None:
        self.rng, self.options, self.progress = rng, options, progress
        progress.stage("Searching", 0.5, after=family.WORK + 2)
        self.observed = observe(measured, options)
        self.selection = self._selection_in(self.observed)

    def _selection_in(self, observed: Observed) -> Selection:
        length = observed.length_prior(self.options.priors)
        return Selection(self.rng, observed.components, self.progress, length)

    def run(self, count: int | None, after: float) -> None:
        """For `count` arcs, or as many as the evidence asks for. See `Progress` for `after`."""
        found = self.selection.choose(count, after)
        finer = at_full_resolution(
            self.observed._replace(components=found.components), self.options
        )
        if finer is not None:
            selection = self._selection_in(finer)
            found = selection.choose(count, after)
            if not shows_outliers(finer._replace(components=found.components)):
                self.observed, self.selection = finer, selection

    def sample(self, hypothesis: Hypothesis) -> FamilySample:
        if not hypothesis.arcs:
            self.progress.stage("Weighing parameters", 1, family.STEPS * len(hypothesis.components))
            return family.sample_parameters(
                self.rng, hypothesis.components, self.options.draws, self.progress
            )
        prior = self.selection.prior_for(hypothesis.lines)
        return family.sample_arcs(
            self.rng, hypothesis.strongest_first(), prior, self.options.draws, self.progress
        )

    def _evidence_beside(self, sample: FamilySample) -> dict[int, Evidence]:
        """The search's evidence, with what it leaves out of the integral over the roughness.

        Hypotheses with arcs have much the same roughness, so one of them stands for all.
        """
        weighed, sampled = self.selection.weighed, sample.points.shape[2]
        gains = {sampled > 0: sample.evidence.log_evidence - weighed[sampled].log_evidence}
        evidence = {}
        for count, found in sorted(weighed.items()):
            if (has_arcs := count > 0) not in gains:
                refined = refine_all(found.components)
                gains[has_arcs] = total_evidence(refined) - total_evidence(found.components)
            log_evidence = found.log_evidence + gains[has_arcs]
            evidence[count] = found.evidence._replace(log_evidence=log_evidence)
        return evidence | {sampled: sample.evidence}

    def best_sample(self, *, may_change: bool) -> tuple[FamilySample, dict[int, Evidence]]:
        """The finer evidence of a sample `may_change` the search's answer, to or from no cut."""
        weighed, count = self.selection.weighed, len(self.selection.best.arcs)
        samples = {count: self.sample(weighed[count])}
        evidence = self._evidence_beside(samples[count])

        def log_posterior(number: int) -> float:
            return evidence[number].log_evidence + log_prior(number)

        rival = max(evidence, key=log_posterior)
        if may_change and rival != count and evidence[count].pareto_k <= MAX_PARETO_K:
            samples[rival] = self.sample(weighed[rival])
            evidence[rival] = samples[rival].evidence
        return samples[max(samples, key=log_posterior)], evidence


def _groups(
    observed: Observed, sample: FamilySample, evidence: dict[int, Evidence], prior: BentArc
) -> dict[str, xr.Dataset]:
    observed, counts = observed._replace(components=sample.components), sorted(evidence)
    table = np.transpose([evidence[count] for count in counts])
    columns = {name: ("arcs", column) for name, column in zip(Evidence._fields, table, strict=True)}
    groups = observed.groups() | tree.posterior_groups(observed, sample, prior)
    groups["residuals"] = tree.residual_group(observed, sample.cutsets[sample.typical])
    groups["evidence"] = xr.Dataset(columns, {"arcs": counts})
    if sample.positions.size:
        position = np.concatenate(sample.positions)[sample.typical]
        groups["start"] = xr.Dataset({"position": (("arc", "coordinate"), position)})
    return groups


def fit_arcs(measured: xr.DataArray, arcs: int | str, options: Options) -> CurveFit:
    """See `fit_cutset`."""
    rng, count = np.random.default_rng(options.seed), None if arcs == "auto" else int(arcs)
    with (
        jax.enable_x64(True),
        threadpool_limits(1, user_api="blas"),
        Progress(options.progress) as progress,
    ):
        search, jumps, interrupted = Search(rng, measured, options, progress), {}, False
        try:
            search.run(count, family.WORK)
            sample, evidence = search.best_sample(may_change=count is None)
            if sample.points.size:
                jumps["jumps"] = _jumps(rng, search.observed, sample)
        except KeyboardInterrupt:
            if not search.selection.best.arcs:
                raise
            sample = family.sample_so_far(rng, search.selection.best.strongest_first())
            evidence = {n: found.evidence for n, found in search.selection.weighed.items()}
            interrupted = True
        prior = search.selection.prior_for(search.selection.weighed[sample.points.shape[2]].lines)
        groups = _groups(search.observed, sample, evidence, prior) | jumps
        settings = search.observed._replace(components=sample.components).settings()
    settings |= {"arcs": arcs, "draws": options.draws, "seed": options.seed}
    return CurveFit.from_groups(
        groups, settings | {"longest": prior.longest, "interrupted": interrupted}
    )
