"""New scans in an atlas's space: maps both ways, their spread, and labels carried along."""

from collections.abc import Callable, Iterator

import jax
import numpy as np
import xarray as xr
from tqdm import tqdm

from grenander.inference.parallel import iterate_in_threads
from grenander.workflow.anatomy.alignment import Aligner, Alignment, FlowAligner, SplineAligner
from grenander.workflow.anatomy.labels import Interpolator, LabelInterpolator, read_label_map
from grenander.workflow.anatomy.memory import affordable_workers
from grenander.workflow.anatomy.result import AnatomicalAtlas
from grenander.workflow.anatomy.scan_map import jacobian_of, labelled_fields, on_grid
from grenander.workflow.anatomy.target import Target
from grenander.workflow.atlas.result import Atlas
from grenander.workflow.io.scan import Scan
from grenander.workflow.io.scans import (
    ScansLike,
    companions,
    in_one_unit,
    open_scans,
    require_sizes,
)


def _node_sd(found: Alignment) -> list[np.ndarray]:
    """Of the `ScanMap.node_fields`: the root mean square of the draws' distances from the mode."""
    centres, count = found.mode.node_fields(), 0
    totals = [np.zeros_like(centre) for centre in centres]
    for warp in found.draws:
        fields, count = found.mode._replace(warp=warp).node_fields(), count + 1
        for total, field, centre in zip(totals, fields, centres, strict=True):
            total += (field - centre) ** 2
    return [np.float32(np.sqrt(total / count)) for total in totals]


class Registrar:
    """Iterates over the scans' maps. See `register_scans`."""

    def __init__(
        self,
        atlas: Atlas | AnatomicalAtlas | Scan,
        scans: list[Scan],
        labels: dict[str, ScansLike | None],
        mask: ScansLike | None,
        settings: tuple[int, int, bool],
    ) -> None:
        self.draws, self.seed, self.progress = settings
        with jax.enable_x64(False):
            self.aligner: Aligner
            if isinstance(atlas, Atlas):
                self.aligner = SplineAligner(atlas)
            else:
                target = Target.of_image(atlas) if isinstance(atlas, Scan) else atlas.target
                if scans[0].positions is not None:
                    target.space.require_likeness(scans[0])
                self.aligner = FlowAligner(target, scans[0])
        self.space, self.grid = self.aligner.space, self.aligner.grid
        self.scans = in_one_unit(scans, self.space.unit)
        if self.scans[0].form == "array" and len(self.scans[0].shape) == len(self.space.shape) - 1:
            self.scans = open_scans(np.expand_dims(self.scans[0].stack, 0))
        require_sizes(self.scans)
        for scan in self.scans:
            self.space.require_likeness(scan)
        self.masks = None if mask is None else companions(mask, "masks", self.scans, shared=True)
        grids = {"carried": None, "carried_back": self.grid}
        self.labels = {
            name: companions(maps, "labels", self.scans, shared=bool(grids[name]), grid=grids[name])
            for name, maps in labels.items()
            if maps is not None
        }

    def pairs(self) -> list[dict[str, str]]:
        """Each scan's name, with those of its mask and its label maps."""
        others = {"mask": self.masks} if self.masks else {}
        if not (others := others | self.labels):
            return []
        return [
            {"scan": scan.name} | {role: own[number].name for role, own in others.items()}
            for number, scan in enumerate(self.scans)
        ]

    def _carrier(self, name: str, number: int) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        """From points in the world to that label map's values, if there is one."""
        if name not in self.labels:
            return lambda _: {}
        source, extend = self.labels[name][number], self.scans[number].form != "nifti"
        labels_at = LabelInterpolator(read_label_map(source), extend=extend)
        return lambda points: {name: labels_at(source.to_indices(points))}

    def _dataset(self, number: int) -> xr.Dataset:
        scan, mask = self.scans[number], self.masks[number] if self.masks else None
        with jax.enable_x64(False):
            found = self.aligner.align(scan, mask, self.draws, self.seed)
            mode, (backward_sd, forward_sd, jacobian_sd) = found.mode, _node_sd(found)
            warped = Interpolator(scan.read(), extend=scan.form != "nifti")
            carry, carry_back = (
                self._carrier(name, number) for name in ("carried", "carried_back")
            )

            def in_template(points: np.ndarray) -> dict[str, np.ndarray]:
                sources = mode.to_scan(points)
                return carry(sources) | {
                    "displacement": np.float32(sources - points),
                    "displacement_sd": mode.read(backward_sd, points, of_scan=False),
                    "jacobian_sd": mode.read(jacobian_sd, points, of_scan=False)[0],
                    "warped": warped(scan.to_indices(sources)),
                }

            def in_scan(points: np.ndarray) -> dict[str, np.ndarray]:
                targets = mode.to_template(points)
                return carry_back(targets) | {
                    "inverse": np.float32(targets - points),
                    "inverse_sd": mode.read(forward_sd, points, of_scan=True),
                }

            here, there = on_grid(self.grid, in_template), on_grid(scan, in_scan)
        size = mode.size(self.aligner.weights)
        here["jacobian"] = jacobian_of(here["displacement"], self.grid.affine[:-1, :-1])
        here["shape_jacobian"] = here["jacobian"] / np.float32(size)
        notes = found.notes | {"size": size, "least_jacobian": here["jacobian"].min()}
        result = labelled_fields(here, "axis", len(scan.shape))
        result = result.merge(labelled_fields(there, "scan_axis", len(scan.shape)))
        return result.assign_attrs(name=scan.name, **{key: float(notes[key]) for key in notes})

    def __iter__(self) -> Iterator[xr.Dataset]:
        workers = affordable_workers(self.space, self.scans, registering=True)[0]
        results = iterate_in_threads(self._dataset, range(len(self.scans)), workers, workers)
        yield from tqdm(results, "Registering", len(self.scans), disable=not self.progress, delay=2)
