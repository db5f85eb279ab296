"""Input that would crash or hang is refused at once, in a line that names the cause."""

import os
import subprocess
import sys

import numpy as np
import pytest

from grenander.workflow.cli import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("limits"), np.random.default_rng(0)
    np.save(folder / "field.npy", rng.normal(size=(40, 48)))
    np.save(folder / "images.npy", rng.normal(size=(6, 16, 16)))
    np.savetxt(folder / "stray.txt", np.vstack([rng.random((500, 3)), [1e9, 0, 0]]))
    steps = np.arange(100_000)
    np.savetxt(folder / "zigzag.txt", np.c_[steps * 47e-5, 19 + steps % 2], "%.5f")
    (folder / "line.csv").write_text("x,y\n" + "1" * 200_000 + ",2\n3,4\n")
    with (folder / "huge.csv").open("wb") as file:
        file.truncate(2 * 10**9)
    return folder


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("cutset fit stray.txt", "x = 1e+09 lies far from the others"),
        ("cutset fit huge.csv", "the limit"),
        ("cutset fit field.npy --draws 1000000000", "draws must be"),
        ("cutset fit field.npy --crs nowhere", "no reference system"),
        ("cutset compare field.npy --family bent --draws 1000000000", "draws must be"),
        ("cutset compare field.npy --hypothesis zigzag.txt", "times as long as the field"),
        ("cutset compare field.npy --family zigzag.txt", "A family's shape"),
        ("cutset smooth field.npy --curve zigzag.txt", "times as long as the field"),
        ("cutset smooth field.npy --curve line.csv", "line 2, has over 100,000 characters"),
        ("tear fit field.npy field.npy --draws 1000000000", "draws must be"),
        ("atlas fit images.npy --draws 1000000000", "draws must be"),
        ("atlas fit images.npy --iterations 1000000000", "iterations must be"),
        ("atlas fit images.npy --modes 100000", "modes must be"),
        ("atlas fit images.npy --coordinator node1 --rank 0/2", "needs a host and a port"),
        ("atlas register absent images.npy --draws 1000000000", "draws must be"),
    ],
)
def test_it_is_refused(folder, monkeypatch, capsys, command, cause):
    monkeypatch.chdir(folder)
    assert main([*command.split(), "--out", "out"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_threads_follow_the_cores_that_the_process_may_use():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from grenander.inference.parallel import WORKERS; print(WORKERS)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"1\n"
