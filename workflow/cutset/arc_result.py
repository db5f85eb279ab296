"""What results that hold arcs have in common."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from grenander.inference.cutset import outline
from grenander.models.curves import padded
from grenander.workflow.cutset.curves import curves_in
from grenander.workflow.cutset.frame import Frame
from grenander.workflow.io.geography import crs_of
from grenander.workflow.io.polylines import write_csv
from grenander.workflow.io.vectors import write_geojson
from grenander.workflow.result import Result, variable


class ArcResult(Result):
    @property
    def curves(self) -> list[np.ndarray]:
        """The most typical draw, centred in its cells: an (n, 2) array of x, y for each arc."""
        return curves_in(self.tree["curves"].to_dataset())

    @property
    def draws(self) -> np.ndarray:
        """(draw, arc, vertex, x y). An arc's last vertex repeats, as padding."""
        if "arcs" not in self.tree.children:
            return padded(self.curves)[None]
        return np.concatenate(variable(self.tree, "arcs/points").values)

    @property
    def evidence(self) -> pd.DataFrame:
        """A row for each number of arcs or hypothesis that was weighed."""
        return self.tree["evidence"].to_dataset().to_dataframe()

    @property
    def frame(self) -> Frame:
        return Frame.of(variable(self.tree, "observed_data/field"))

    @cached_property
    def ends(self) -> pd.DataFrame:
        """Each end's mean, and the radius about it that holds the end with probability 0.9.

        In cells of several readings the model is rough, so a cell's side is added in quadrature.
        """
        frame, rows = self.frame, []
        coarse = self.settings["block"] > 1 or "point" in variable(self.tree, "measured/field").dims
        for arc, points in enumerate(self.draws.swapaxes(0, 1)):
            inside = frame.from_lattice(outline.within(frame.shape, frame.to_lattice(points)))
            centres, radii = outline.end_regions(inside)
            radii = np.hypot(radii, coarse * np.abs(frame.step).max()) * (
                "arcs" in self.tree.children
            )
            rows += [(arc, *row) for row in zip(("first", "last"), *centres.T, radii, strict=True)]
        return pd.DataFrame(rows, columns=["arc", "end", "x", "y", "radius90"]).set_index(
            ["arc", "end"]
        )

    def overview(self) -> pd.DataFrame | None:
        return self.ends if self.curves else None

    def _arc_details(self) -> list[dict[str, Any]]:
        return [
            {"points": points.tolist(), "ends": self.ends.loc[arc].to_dict("records")}
            for arc, points in enumerate(self.curves)
        ]

    def _strongest(self, noun: str) -> str:
        ends = " to ".join(
            f"({x:.6g}, {y:.6g}) ± {radius:.2g}" for x, y, radius in self.ends.loc[0].values
        )
        count = len(self.curves)
        subject = f"One {noun} runs" if count == 1 else f"Of {count} {noun}s, the strongest runs"
        return f"{subject} from {ends}, with 90% radii."

    def write_extras(self, paths: list[Path]) -> None:
        write_csv(paths[0], self.curves)
        write_geojson(paths[1], self.curves, crs_of(variable(self.tree, "measured/field")))
