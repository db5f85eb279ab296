import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr

from grenander.workflow.cli import main


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    np.save("images.npy", rng.normal(size=(6, 8, 8)))
    np.save("blank.npy", np.ones((6, 8, 8)))
    np.save("flat.npy", rng.normal(size=30))
    np.save("holes.npy", np.where(np.eye(9), np.nan, 1))
    Path("broken.npz").write_text("not an archive")
    Path("broken.nc").write_text("not netCDF")
    Path("labels.txt").write_text("a\nb\n" * 3)
    Path("short.txt").write_text("a\nb\n")
    Path("inside.csv").write_text("x,y\n0,4.5\n5,4.5\n")
    Path("outside.csv").write_text("x,y\n50,4.5\n55,4.5\n")
    xr.Dataset(
        {name: (("y", "x"), rng.normal(size=(9, 9))) for name in ("ux", "strain")}
    ).to_netcdf("field.nc")
    Path("taken").mkdir()
    Path("taken/summary.json").write_text("precious")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("atlas fit absent.npy", "absent.npy does not exist"),
        ("atlas fit broken.npz", "cannot be read"),
        ("atlas fit flat.npy", "shape (30,)"),
        ("atlas fit blank.npy", "blank"),
        ("atlas fit holes.npy", "missing"),
        ("atlas fit images.npy --labels short.txt", "2 labels for 6 images"),
        ("atlas fit images.npy --labels labels.txt --per-class 4", "has 3 images"),
        ("atlas fit images.npy --per-class 0", "per_class"),
        ("atlas fit images.npy --components 7", "cannot fill"),
        ("atlas fit images.npy --components many", "whole number or auto"),
        ("atlas fit images.npy --spacing 1e-12", "limit"),
        ("atlas fit images.npy --seed -1", "seed"),
        ("atlas fit images.npy --out taken", "--overwrite"),
        ("atlas fit images.npy --out labels.txt", "not a writable folder"),
        ("atlas classify taken images.npy", "does not exist"),
        ("atlas classify field.nc images.npy", "holds no atlas"),
        ("cutset compare field.nc --hypothesis inside.csv", "ux, strain; choose"),
        ("cutset compare field.nc --variable uz --hypothesis inside.csv", "no variable 'uz'"),
        ("cutset compare field.nc --variable ux --hypothesis outside.csv", "misses the field"),
        (
            "cutset compare field.nc --variable ux --hypothesis inside.csv --hypothesis inside.csv",
            "Rename",
        ),
        ("cutset compare field.nc --variable ux --hypothesis inside.csv --block 0", "block"),
        ("cutset compare images.npy --hypothesis inside.csv", "two axes"),
        ("cutset compare holes.npy --hypothesis inside.csv", "constant"),
        ("cutset compare labels.txt --hypothesis inside.csv", "columns x and y"),
        ("cutset compare broken.nc --hypothesis inside.csv", "netCDF"),
        ("cutset compare field.nc --variable ux", "at least one"),
        ("cutset compare field.nc --variable ux --family bent:9", "from 1 to 5"),
        ("cutset fit field.nc --variable ux --arcs 6", "from 0 to 5"),
        ("cutset fit field.nc --variable ux --error uz", "no variable 'uz'"),
        ("cutset fit field.nc --variable ux --out taken", "--overwrite"),
        ("cutset smooth field.nc --variable ux --curve outside.csv", "misses the field"),
        ("cutset smooth field.nc --variable ux --curve field.nc", "holds no cutset fit"),
        ("tear fit holes.npy field.nc", "no PNG, TIFF"),
        ("tear fit images.npy images.npy", "two axes"),
        ("tear template images.npy --iterations 1", "iterations"),
        ("cutset simulate --shape 9 9 --curve inside.csv", ".npy or .nc"),
        ("cutset simulate --shape 9 9 --sigma -1 --out new/f.npy", "sigma"),
        ("cutset simulate --shape 99999 9 --out new/f.npy", "8,192"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(inputs, capsys, command, cause):
    arguments = command.split() + ["--out", "new"] * ("--out" not in command)
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(arguments))
    assert stop.value.code == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not Path("new").exists()
    assert Path("taken/summary.json").read_text() == "precious"


def test_a_missing_extra_is_named_with_its_command(inputs, capsys, monkeypatch):
    Path("scan.nii").touch()
    monkeypatch.setitem(sys.modules, "nibabel", None)
    assert main(["atlas", "fit", "scan.nii", "--out", "new"]) == 2
    assert "pip install nibabel" in capsys.readouterr().err


@pytest.mark.slow
def test_ctrl_c_leaves_nothing_half_written(inputs):
    script = (  # a background job inherits an order to ignore the signal
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from grenander.workflow.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "cutset", "fit", "field.nc", "--variable", "ux"]
    with subprocess.Popen([*command, "--out", "new"], stderr=subprocess.PIPE, text=True) as run:
        assert any("Searching" in line for line in run.stderr)
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.stderr.read()
    assert run.returncode == 130
    assert not Path("new").exists()


@pytest.mark.parametrize("module", ["models.cutset", "models.template", "inference.hmc"])
@pytest.mark.slow
def test_importing_arviz_first_leaves_numpyro_whole(module):
    script = (
        f"import arviz, grenander.{module}, numpyro as n; print(n.distributions.distribution.Unit)"
    )
    assert "Unit" in subprocess.check_output([sys.executable, "-c", script], text=True)


def summary(folder):
    assert (folder / "report.html").stat().st_size > 50_000
    return json.loads((folder / "summary.json").read_text())


@pytest.mark.slow
def test_usps_digits_are_classified(data_folder, tmp_path):
    usps, out, table = data_folder / "usps", tmp_path / "a", tmp_path / "p.csv"
    fit = [
        "atlas",
        "fit",
        usps / "train.npz",
        "--labels",
        usps / "train_labels.txt",
        "--per-class",
        20,
        "--out",
        out,
    ]
    assert main(list(map(str, fit))) == 0
    assert main(list(map(str, ["atlas", "classify", out, usps / "test.npz", "--out", table]))) == 0
    assert summary(out)["converged"]
    assert np.mean(pd.read_csv(table)["label"] != np.loadtxt(usps / "test_labels.txt")) <= 0.095


@pytest.mark.slow
def test_the_labelled_crack_path_beats_its_rivals(data_folder, tmp_path):
    labelled = data_folder / "crack" / "long_path.csv"
    path = pd.read_csv(labelled)
    rivals = {
        "up": path.assign(y=path["y"] + 5),
        "along": path.assign(x=path["x"] + 5),
        "extended": pd.concat([path, path.tail(1).assign(x=path["x"].iloc[-1] + 15)]),
    }
    command = [
        "cutset",
        "compare",
        data_folder / "crack" / "long.nc",
        "--variable",
        "uy",
        "--hypothesis",
        labelled,
    ]
    for name, curve in rivals.items():
        curve.to_csv(tmp_path / f"{name}.csv", index=False)
        command += ["--hypothesis", tmp_path / f"{name}.csv"]
    assert main(list(map(str, [*command, "--out", tmp_path / "c"]))) == 0
    found = summary(tmp_path / "c")
    assert found["converged"]
    assert (found["hypotheses"][0]["name"], len(found["hypotheses"])) == ("long_path", 5)
    assert found["hypotheses"][0]["probability"] > 0.999


@pytest.mark.slow
def test_the_tip_of_a_real_crack_is_found(data_folder, tmp_path):
    crack = data_folder / "crack"
    command = ["cutset", "fit", crack / "long.nc", "--draws", 25, "--out", tmp_path]
    assert main(list(map(str, command))) == 0
    arc, path = summary(tmp_path)["arcs"][0], pd.read_csv(crack / "long_path.csv")[["x", "y"]]
    gaps = shapely.distance(shapely.points(arc["points"]), shapely.LineString(path))
    assert gaps.mean() < 0.6
    assert np.hypot(*(pd.Series(arc["ends"][1]) - path.iloc[-1]).dropna()) < 2
