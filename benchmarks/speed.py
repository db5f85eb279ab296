"""Times every job through Python and the command line, first call and warm, beside its peers.

Prints the tables of docs/benchmarks.md. A first call has an empty compilation cache and includes
the imports. Warm is the second call in Python, and a second process on the command line.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import speed_jobs
from speed_jobs import JOBS

HERE = Path(__file__).resolve().parent
GRENANDER = Path(sys.executable).with_name("grenander")


def timed(command: list, cache: str) -> tuple[float, float, str]:
    """Seconds, peak gigabytes, and the last line printed."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache, "MPLBACKEND": "Agg"}
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        lines = process.stdout.read().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6, lines[-1]  # Linux counts kilobytes


def twice(name: str) -> None:
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        JOBS[name].python()
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


def shell(words: str) -> list[tuple[float, float, str]]:
    with tempfile.TemporaryDirectory() as cache:
        return [
            timed([GRENANDER, *words.split(), "--overwrite", "--quiet"], cache) for _ in range(2)
        ]


def row(*cells: object) -> None:
    print(
        "|",
        " | ".join(
            f"{one:.2g}"
            if isinstance(one, float) and one < 10
            else f"{one:.0f}"
            if isinstance(one, float)
            else str(one)
            for one in cells
        ),
        "|",
        flush=True,
    )


def our_jobs(data: Path, scale: int, names: list[str]) -> None:
    speed_jobs.write_inputs(data, scale)
    for name in names:
        job = JOBS[name]
        with tempfile.TemporaryDirectory() as cache:
            _, memory, line = timed(
                [sys.executable, HERE / "speed.py", data, "--twice", name], cache
            )
        command = job.command() if callable(job.command) else job.command
        runs = [one[0] for one in shell(command)] if command else ["", ""]
        unsure = bool(job.folder) and not speed_jobs.summary(job.folder)["converged"]
        row(
            name,
            scale,
            *json.loads(line),
            *runs,
            memory,
            job.accuracy() + "; not converged" * unsure,
        )


def side_by_side(data: Path, pythons: dict[str, str | None]) -> None:
    for name, python in pythons.items():
        if python:
            with tempfile.TemporaryDirectory() as cache:
                *_, line = timed([python, HERE / "speed_peers.py", name, data], cache)
            row(*json.loads(line))
    usps = data / "usps"
    fit = shell(
        f"atlas fit {usps}/train.npz --labels {usps}/train_labels.txt --per-class 20 --out usps"
    )
    classify = shell(f"atlas classify usps {usps}/test.npz --out usps.csv")
    found = [line.split(",")[0] for line in Path("usps.csv").read_text().split()[1:]]
    wrong = sum(
        map(str.__ne__, found, (usps / "test_labels.txt").read_text().split(), strict=True)
    ) / len(found)
    row(
        "USPS at 20 a class, fit and classify",
        *(a[0] + b[0] for a, b in zip(fit, classify, strict=True)),
        f"{wrong:.1%} wrong",
    )
    row("The demo", *(one[0] for one in shell("demo")), "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("--scales", type=int, nargs="*", default=[1, 10])
    parser.add_argument(
        "--jobs",
        nargs="+",
        choices=JOBS,
        default=list(JOBS),
        help="later ones read what fits wrote",
    )
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--ants", help="a Python that has antspyx")
    parser.add_argument("--deformetrica", help="a Python that has Deformetrica 4.3")
    parser.add_argument("--twice", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.twice:
        twice(options.twice)
        return
    for scale in [*options.scales, *[None] * (not options.no_peers)]:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            if scale:
                our_jobs(options.data, scale, options.jobs)
            else:
                ours = dict.fromkeys(("twos", "parameters", "nuts", "flow"), sys.executable)
                side_by_side(
                    options.data,
                    {"ants": options.ants, "deformetrica": options.deformetrica} | ours,
                )
            os.chdir(HERE)


if __name__ == "__main__":
    main()
