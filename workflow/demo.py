"""Both main jobs, on data that needs no download."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from grenander.models.errors import require_seed
from grenander.workflow.atlas.fit import fit_atlas
from grenander.workflow.cutset.jobs import compare_cutsets
from grenander.workflow.io.output import check_writable, result_files
from grenander.workflow.io.paths import PathLike

if TYPE_CHECKING:
    from grenander.workflow.atlas.result import Atlas
    from grenander.workflow.cutset.comparison import Comparison

_CRACK = np.array([[-1.0, 20.3], [14.2, 21.4], [29.6, 27.7]])


def run_demo(
    out: PathLike, *, seed: int | None = None, overwrite: bool = False, progress: bool = True
) -> "tuple[Atlas, Comparison]":
    """Fit templates to scikit-learn's digits, and compare cracks in a simulated field.

    The results go to the folders `atlas` and `cutset` in `out`.
    """
    atlas_folder, cutset_folder = Path(out) / "atlas", Path(out) / "cutset"
    check_writable(result_files(atlas_folder) + result_files(cutset_folder), overwrite=overwrite)
    seed = require_seed(seed)
    from sklearn.datasets import load_digits

    from grenander.models.cutset import simulate
    from grenander.workflow.atlas.result import Atlas

    digits = load_digits()
    atlas = fit_atlas(digits.images, digits.target, per_class=20, seed=seed, progress=progress)
    assert isinstance(atlas, Atlas)
    atlas.save(atlas_folder, overwrite=overwrite)

    field = simulate((48, 48), [_CRACK], noise=1.0, boundary="free", seed=seed)
    hypotheses: dict[str, ArrayLike] = {
        "true crack": _CRACK,
        "straight on": [[-1.0, 20.3], [30.3, 22.6]],
        "too short": _CRACK[:2],
    }
    comparison = compare_cutsets(field, hypotheses, seed=seed, progress=progress)
    comparison.save(cutset_folder, overwrite=overwrite)
    return atlas, comparison
