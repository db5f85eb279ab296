"""What to tell a person about a fit."""

import numpy as np
import xarray as xr

from grenander.inference import convergence
from grenander.inference.diagnostics import ChainDiagnostics, diagnose, failures, rhat_and_ess
from grenander.inference.template.chains import LIMITS
from grenander.workflow.result import variable

_FEW_IMAGES = 5


def diagnostics(tree: xr.DataTree) -> dict[int | str, ChainDiagnostics]:
    """For each class. Divergences are counted over the moves of single images."""
    posterior, found = tree["posterior"].to_dataset(), {}
    for label in posterior["class_name"].values.tolist():
        watched = posterior[["misfit", "shape_spread"]].sel(class_name=label).to_dataarray()
        divergences = variable(tree, "sample_stats/divergences").sel(class_name=label).values
        one = diagnose(watched.transpose("chain", "draw", ...).values, divergences)
        images = variable(tree, "parameters/images").sel(class_name=label).item()
        found[label] = one._replace(transitions=one.transitions * images)
    return found


def problems(tree: xr.DataTree) -> list[str]:
    draws = variable(tree, "deformations/deformation")
    stuck = (draws.max("draw") == draws.min("draw")).all("coefficient").any("chain")
    classes_by_sentence: dict[str, list[str]] = {}
    for label, chains in diagnostics(tree).items():
        trace = tree["saem"].to_dataset().sel(class_name=label)
        unsettled = convergence.faults({str(name): trace[name].values for name in trace})
        if variable(tree, "parameters/images").sel(class_name=label) == 1:
            unsettled = []  # a lone image is its own template, with no misfit to settle on
        sentences = [f"{fault}. Run again with more --iterations." for fault in unsettled]
        if trace["truncations"] > 0.1 * trace.sizes["iteration"]:
            sentences.append(
                "SAEM kept restarting from a numerical failure. Try a larger --spacing."
            )
        if faults := failures(chains, LIMITS):
            sentences.append(f"{'; '.join(faults)}. Run again with more --draws.")
        if images := stuck["image"][stuck & (stuck["image_class"] == label)].values.tolist():
            sentences.append(
                f"a chain never moved for the images {sorted(images)[:10]}. Check that they belong."
            )
        for sentence in sentences:
            classes_by_sentence.setdefault(sentence, []).append(f"“{label}”")
    return [
        f"In class {', '.join(labels)}, {sentence}"
        for sentence, labels in classes_by_sentence.items()
    ]


def noise_was_raised(tree: xr.DataTree) -> bool:
    floor = variable(tree, "parameters/noise_floor_sd")
    return bool((variable(tree, "parameters/noise_sd") <= 1.001 * floor).any())


def cautions(tree: xr.DataTree) -> list[str]:
    found, parameters = [], tree["parameters"].to_dataset()
    if "images" in tree.children:
        explained = variable(tree, "images/explained").to_series()
        if len(odd := explained[convergence.are_strangers(explained.to_numpy())]):
            names = ", ".join(f"image {number}" for number in odd.nsmallest(10).index)
            found.append(f"These fit far worse than the rest, and may not belong: {names}.")
    if few := parameters["class_name"][parameters["images"] < _FEW_IMAGES].values.tolist():
        found.append(
            f"Fewer than {_FEW_IMAGES} images stand behind"
            f" {', '.join(f'“{label}”' for label in few)}: the variation shown there is mostly the"
            " prior's."
        )
    if "template" in tree["posterior"].data_vars:
        pixels = variable(tree, "posterior/template").values.reshape(
            *variable(tree, "sample_stats/diverging").shape, -1
        )
        rhat = np.quantile(
            rhat_and_ess(pixels[..., :: pixels.shape[-1] // 500 + 1])[0], 0.9, method="higher"
        )
        if rhat > LIMITS.rhat:
            found.append(
                f"The chains disagree on the templates (R-hat is {rhat:.2f} or more at a tenth of"
                " the pixels), so their credible bands are rough. Run again with more --draws."
            )
    return found
