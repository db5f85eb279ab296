"""Writing loses nothing: no input, no file of the user's, and no earlier result if it fails."""

import json
import os
import shutil
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import xarray as xr

from grenander.workflow import CurveFit, InputError, Smoothing
from grenander.workflow.cli import main
from grenander.workflow.result import remembering_inputs

STORED = Path(__file__).parents[1] / "stored"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def saved_once(tmp_path_factory):
    Smoothing.load(STORED / "smoothing-1.nc").save(folder := tmp_path_factory.mktemp("smoothing"))
    return folder


@pytest.fixture
def folder(saved_once, tmp_path):
    return shutil.copytree(saved_once, tmp_path / "d")


@pytest.fixture
def fit(monkeypatch):
    monkeypatch.setattr(CurveFit, "report", lambda _: "")
    return CurveFit.load(STORED / "fit-1.nc")


def test_no_command_replaces_its_input(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder.parent)
    Path("link.nc").symlink_to(folder / "field.nc")
    shutil.copy(STORED / "atlas-1.nc", "atlas.nc")
    before = contents(folder)
    for command in (
        "cutset smooth d/field.nc --variable mean --out d",
        "cutset smooth link.nc --variable mean --out d/../d",
        "cutset smooth absent.nc --curve d --out d",
        "tear fit d absent.png --out d",
        "atlas classify atlas.nc d/field.nc --out d/field.nc",
        "atlas classify d absent.npy --out d/result.nc",
    ):
        assert main([*command.split(), "--overwrite"]) == 2
        assert "is an input" in capsys.readouterr().err, command
    assert contents(folder) == before


def test_a_result_is_not_saved_over_what_its_job_was_given(folder):
    job = remembering_inputs(lambda field: Smoothing.load(folder))
    with xr.open_dataset(folder / "field.nc") as dataset:
        for field in (folder / "field.nc", dataset, dataset["mean"]):
            with pytest.raises(InputError, match=r"field\.nc is an input"):
                job(field).save(folder, overwrite=True)


def test_overwriting_leaves_only_inputs_and_the_users_files(folder, fit):
    (folder / "notes.txt").write_text("mine")
    summary = json.loads((folder / "summary.json").read_text())
    (outside := folder.parent / "outside.txt").touch()
    summary["files"] += ["../outside.txt", str(outside)]
    (folder / "summary.json").write_text(json.dumps(summary))
    fit.inputs = [folder / "mean.tif"]
    fit.save(folder, overwrite=True)
    assert set(contents(folder)) == {*fit.files, "notes.txt", "mean.tif"}
    assert outside.exists()


def test_ctrl_c_while_writing_is_not_swallowed(folder, fit, monkeypatch):
    def report(_):
        weakref.finalize(set(), signal.raise_signal, signal.SIGINT)  # its errors are only printed
        return ""

    monkeypatch.setattr(CurveFit, "report", report)
    before = contents(folder)
    with pytest.raises(KeyboardInterrupt):
        fit.save(folder, overwrite=True)
    assert contents(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize("room", [500, 20_000])
def test_a_full_disk_gives_one_line_and_keeps_the_earlier_result(folder, tmp_path, room):
    before, field = contents(folder), shutil.copy(folder / "mean.tif", tmp_path)
    script = (
        "import resource, sys; from grenander.workflow.cli import main;"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room})); sys.exit(main())"
    )
    command = f"cutset smooth {field} --out {folder} --draws 10 --overwrite --quiet".split()
    run = subprocess.run(
        [sys.executable, "-B", "-c", script, *command],
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 2
    assert run.stderr == f"grenander: [Errno 27] File too large: '{folder}'\n"
    assert contents(folder) == before
