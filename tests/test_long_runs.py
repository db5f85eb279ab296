"""A fit that is killed, or shared between processes, ends as one that is not."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from simulated_scans import draw_scans

from grenander.workflow import load_atlas
from grenander.workflow.cli import main

pytestmark = pytest.mark.slow
_MAIN = "import sys; from grenander.workflow.cli import main; sys.exit(main())"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    np.save(folder / "scans.npy", draw_scans(range(9))[0])
    return folder


def command(folder, out, *more):
    words = ["atlas", "fit", folder / "scans.npy", "--batch", 5, "--draws", 4, "--quiet"]
    return list(map(str, [*words, "--out", folder / out, *more]))


def start(folder, out, *more):
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
    return subprocess.Popen(
        [sys.executable, "-c", _MAIN, *command(folder, out, *more)], env=environment
    )


@pytest.fixture(scope="module")
def unbroken(folder):
    assert start(folder, "unbroken").wait(300) == 0
    return load_atlas(folder / "unbroken")


def test_a_killed_run_resumes_to_the_same_result(folder, unbroken):
    for least in (2, 20):  # before HMC has begun, and after
        process, deadline = start(folder, "killed", "--resume"), time.monotonic() + 200
        while time.monotonic() < deadline and process.poll() is None:
            saved = (folder / "killed/checkpoint").glob("state-*")
            if any(int(one.stem.split("-")[2]) >= least for one in saved):
                break
            time.sleep(0.005)
        process.kill()
        process.wait()
        assert not (folder / "killed/result.nc").exists()
    assert start(folder, "killed", "--resume").wait(300) == 0
    assert load_atlas(folder / "killed").tree.identical(unbroken.tree)


def test_resuming_with_other_data_or_settings_is_refused(folder, unbroken, capsys):
    np.save(folder / "other.npy", draw_scans(range(1, 10))[0])
    other = command(folder, "unbroken", "--resume")
    other[2] = str(folder / "other.npy")
    for words, cause in (
        (other, "had other data"),
        (command(folder, "unbroken", "--resume", "--seed", 1), "had other seed"),
        (command(folder, "unbroken", "--resume", "--iterations", 50), "had other iterations"),
        (command(folder, "unbroken"), "--overwrite"),
    ):
        assert main(words) == 2
        assert cause in capsys.readouterr().err
    assert load_atlas(folder / "unbroken").tree.identical(unbroken.tree)


def test_resuming_replaces_only_what_the_run_wrote(folder, unbroken, capsys):
    shutil.copytree(folder / "unbroken", folder / "copy")
    assert main(command(folder, "copy", "--resume")) == 0
    for name in ("template.npy", "report.html"):
        (folder / "copy" / name).write_text("mine")
        assert main(command(folder, "copy", "--resume")) == 2
        assert f"{name} exists" in capsys.readouterr().err
        assert (folder / "copy" / name).read_text() == "mine"


def test_another_result_leaves_nothing_of_the_run(folder, unbroken):
    shutil.copytree(folder / "unbroken", out := folder / "replaced")
    np.save(folder / "field.npy", np.load(folder / "scans.npy")[0, :10, :10])
    words = ["cutset", "smooth", folder / "field.npy", "--draws", 10, "--out", out, "--overwrite"]
    assert main(list(map(str, words))) == 0
    assert not {"checkpoint", "template.npy"} & {path.name for path in out.iterdir()}


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def test_sigterm_stops_a_process_that_has_joined(folder, unbroken):
    joined = "--coordinator", free_address(), "--rank", "0/1"
    process, deadline = start(folder, "stopped", "--iterations", 90_000, *joined), time.time() + 200
    try:
        while not (folder / "stopped/checkpoint").exists() and time.time() < deadline:
            time.sleep(0.05)
        process.terminate()
        assert process.wait(20) == -signal.SIGTERM
    finally:
        process.kill()


def test_under_slurm_a_process_keeps_all_its_devices():
    slurm = {
        "JOB_ID": "1",
        "STEP_NODELIST": "localhost",
        "NTASKS": "1",
        "PROCID": "0",
        "LOCALID": "0",
    }
    script = (
        f"from grenander.workflow import cli; cli._join('{free_address()}', '0/1');"
        "import jax; print(jax.config.values['jax_cuda_visible_devices'])"
    )
    environment = os.environ | {f"SLURM_{name}": value for name, value in slurm.items()}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"all\n"


def test_two_processes_match_one(folder, unbroken):
    address = free_address()
    processes = [
        start(folder, "shared", "--coordinator", address, "--rank", f"{rank}/2") for rank in (0, 1)
    ]
    try:
        assert [one.wait(300) for one in processes] == [0, 0]
    finally:
        for one in processes:
            one.kill()
    shared = load_atlas(folder / "shared")
    np.testing.assert_allclose(shared.templates, unbroken.templates, atol=1e-4)
    np.testing.assert_allclose(shared.misfits, unbroken.misfits, atol=1e-4)
    with np.load(next((folder / "shared/checkpoint").glob("state-1-*"))) as state:
        assert (4, shared.flow.size) in [one.shape for one in state.values()]  # its own scans only
