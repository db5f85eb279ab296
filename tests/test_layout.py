"""Imports run one way, and nothing heavy is loaded before the input has been checked."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
LAYERS = ["models", "inference", "workflow"]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for layer in LAYERS
    for path in (ROOT / layer).rglob("*.py")
}


def imported(nodes):
    """Our modules among the imports of these nodes."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".")
                if name.startswith("grenander."):
                    name = name.removeprefix("grenander.")
                    yield name if name in MODULES else name.rpartition(".")[0]


def test_no_layer_imports_a_later_one():
    for name, tree in MODULES.items():
        for other in imported(ast.walk(tree)):
            assert LAYERS.index(other.split(".")[0]) <= LAYERS.index(name.split(".")[0]), name


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: set(imported(tree.body)) - {name} for name, tree in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_help_and_bad_input_answer_without_jax(tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "field.npy", rng.normal(size=(16, 16)))
    np.save(tmp_path / "images.npy", rng.normal(size=(4, 8, 8)))
    (tmp_path / "bad.csv").write_text("x,y\n1,2\n3,oops\n")
    atlas = ROOT / "tests" / "stored" / "atlas-1.nc"
    commands = [
        ["atlas", "fit", "images.npy", "--labels", "bad.csv"],
        ["atlas", "fit", "images.npy", "--per-class", "9"],
        ["atlas", "classify", str(atlas), "absent.npy"],
        ["atlas", "register", str(atlas), "absent.npy"],
        ["atlas", "sample", "field.npy", "--count", "1"],
        ["cutset", "simulate", "--shape", "9", "9", "--curve", "bad.csv"],
        ["cutset", "fit", "field.npy", "--arcs", "9"],
        ["cutset", "compare", "field.npy", "--hypothesis", "bad.csv"],
        ["cutset", "smooth", "field.npy", "--curve", "bad.csv"],
        ["tear", "fit", "images.npy", "field.npy"],
        ["tear", "template", "images.npy"],
    ]
    script = (
        "import sys; from grenander.workflow.cli import main;"
        f"print({{main([*one, '--out', 'new.npy']) for one in {commands}}}, 'jax' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    assert output.strip() == "{2} False"
