"""What a person touches: readers, one-call fits, results, reports and the command line.

Names are imported on first use, so that the command line can answer without loading JAX.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "AnatomicalAtlas": "grenander.workflow.anatomy.result",
    "Atlas": "grenander.workflow.atlas.result",
    "Comparison": "grenander.workflow.cutset.comparison",
    "CurveFit": "grenander.workflow.cutset.curve_fit",
    "Family": "grenander.workflow.cutset.hypotheses",
    "InputError": "grenander.models.errors",
    "Result": "grenander.workflow.result",
    "Smoothing": "grenander.workflow.cutset.smoothing",
    "TearFit": "grenander.workflow.tear.result",
    "TemplateClassifier": "grenander.workflow.atlas.estimator",
    "TornTemplate": "grenander.workflow.tear.template",
    "apply_map": "grenander.workflow.anatomy.saved_maps",
    "compare_atlases": "grenander.workflow.atlas.likelihood",
    "compare_cutsets": "grenander.workflow.cutset.jobs",
    "fit_atlas": "grenander.workflow.atlas.fit",
    "fit_cutset": "grenander.workflow.cutset.jobs",
    "fit_tear": "grenander.workflow.tear.jobs",
    "fit_torn_template": "grenander.workflow.tear.jobs",
    "fuse_labels": "grenander.workflow.anatomy.labels",
    "load_atlas": "grenander.workflow.atlas.fit",
    "read_curves": "grenander.workflow.io.polylines",
    "read_field": "grenander.workflow.io.fields",
    "read_images": "grenander.workflow.io.arrays",
    "read_labels": "grenander.workflow.io.labels",
    "read_picture": "grenander.workflow.io.single_pictures",
    "register_scans": "grenander.workflow.anatomy.register",
    "run_demo": "grenander.workflow.demo",
    "simulate_field": "grenander.workflow.cutset.synthesis",
    "smooth_field": "grenander.workflow.cutset.jobs",
    "write_registrations": "grenander.workflow.anatomy.register",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
