"""Every job's inputs at a given scale, its call from Python and from a shell, and its accuracy.

Scale 1 is a usual size; scale 10 has ten times the images or pixels.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from grenander import workflow

CRACK = np.array([(-0.02, 0.63), (0.33, 0.55), (0.58, 0.36)])  # in sides
SEED = 2027  # of the inputs; no default was chosen with it


def write_inputs(data: Path, scale: int) -> None:
    """Into the working folder."""
    from torn_pairs import cutset_draw

    rng, side = np.random.default_rng(SEED), round(47 * scale**0.5)
    for part, count in (("train", 20 * scale), ("test", 200 * scale)):
        images = workflow.read_images(data / "usps" / f"{part}.npz")
        labels = workflow.read_labels(data / "usps" / f"{part}_labels.txt")
        rows = np.resize(rng.permutation(np.flatnonzero(np.isin(labels, (5, 8)))), count)
        np.save(f"{part}.npy", images[rows])
        np.save(f"{part}_labels.npy", labels[rows])
    np.save("few.npy", np.load("test.npy")[: 20 * scale])
    for name, curve in (("crack", CRACK), ("short", CRACK[:2])):
        np.savetxt(f"{name}.csv", side * curve, delimiter=",", header="x,y", comments="")
    for name, noise in (("field", 2.0), ("clean", 0.0)):
        workflow.simulate_field(
            (side, side), side * CRACK, noise=noise, boundary="free", seed=SEED, out=f"{name}.npy"
        )
    case = cutset_draw("grass", SEED, side)
    for name in ("template", "image", "displacement"):
        np.save(f"{name}.npy", getattr(case, name))


def side() -> int:
    return len(np.load("field.npy"))


def summary(folder: str) -> dict[str, Any]:
    return json.loads(Path(folder, "summary.json").read_text())


def saved(function: str, folder: str, *arguments: Any, **options: Any) -> Callable[[], None]:
    return lambda: getattr(workflow, function)(*arguments, seed=0, **options).save(
        folder, overwrite=True
    )


def misclassified() -> str:
    found = np.loadtxt("classes.csv", delimiter=",", skiprows=1, usecols=0)
    return f"{np.mean(found != np.load('test_labels.npy')):.1%} wrong"


def tip_error() -> str:
    end = summary("fit")["arcs"][0]["ends"][1]
    return f"tip {np.hypot(*(side() * CRACK[-1] - (end['x'], end['y']))):.1f} px off"


def smoothing_error() -> str:
    mean = workflow.Smoothing.load("smooth").field["mean"].values
    return f"error {np.std(mean - np.load('clean.npy')):.2f}, from 2"


def endpoint_error() -> str:
    misses = np.linalg.norm(np.load("tear/displacement.npy") - np.load("displacement.npy"), axis=0)
    return f"{misses.mean():.2f} px off"


def registered() -> str:
    template = workflow.load_atlas("atlas").templates
    misfits = [
        np.abs(np.load(one)[:, None] - template).mean((2, 3)).min(1).mean()
        for one in ("maps/warped.npy", "few.npy")
    ]
    return "misfit {:.2f}, from {:.2f}".format(*misfits)


class Job(NamedTuple):
    python: Callable[[], object]
    command: Callable[[], str] | str = ""
    accuracy: Callable[[], str] = str
    folder: str = ""  # whose verdict is shown


JOBS = {
    "atlas fit": Job(
        saved("fit_atlas", "atlas", "train.npy", "train_labels.npy"),
        "atlas fit train.npy --labels train_labels.npy --out atlas",
        lambda: f"{summary('atlas')['validation_error']:.1%} wrong, held out",
        "atlas",
    ),
    "atlas classify": Job(
        lambda: (
            workflow.load_atlas("atlas").classify("test.npy").to_csv("classes.csv", index=False)
        ),
        "atlas classify atlas test.npy --out classes.csv",
        misclassified,
    ),
    "atlas register": Job(
        lambda: workflow.write_registrations(
            "maps", atlas="atlas", images="few.npy", seed=0, overwrite=True
        ),
        "atlas register atlas few.npy --out maps",
        registered,
    ),
    "atlas sample": Job(
        lambda: workflow.load_atlas("atlas").sample(len(np.load("test.npy")), seed=0),
        lambda: f"atlas sample atlas --count {len(np.load('test.npy'))} --out samples",
    ),
    "cutset simulate": Job(
        lambda: workflow.simulate_field((side(), side()), "crack.csv", seed=0),
        lambda: f"cutset simulate --shape {side()} {side()} --curve crack.csv --out drawn.npy",
    ),
    "cutset fit": Job(
        saved("fit_cutset", "fit", "field.npy"), "cutset fit field.npy --out fit", tip_error, "fit"
    ),
    "cutset compare": Job(
        saved("compare_cutsets", "compare", "field.npy", ["crack.csv", "short.csv"]),
        "cutset compare field.npy --hypothesis crack.csv short.csv --out compare",
        lambda: "{name} wins, ± {log_evidence_se:.2f} nats".format(
            **summary("compare")["hypotheses"][0]
        ),
        "compare",
    ),
    "cutset smooth": Job(
        saved("smooth_field", "smooth", "field.npy", "crack.csv"),
        "cutset smooth field.npy --curve crack.csv --out smooth",
        smoothing_error,
        "smooth",
    ),
    "tear fit": Job(
        saved("fit_tear", "tear", "template.npy", "image.npy"),
        "tear fit template.npy image.npy --out tear",
        endpoint_error,
        "tear",
    ),
    "load": Job(lambda: workflow.CurveFit.load("fit")),
    "load, report": Job(lambda: workflow.CurveFit.load("fit").report()),
    "load, save": Job(lambda: workflow.CurveFit.load("fit").save("copy", overwrite=True)),
}
