"""One side of a comparison in `speed.py`, which may need another Python (3.8 for Deformetrica).

The last line printed is a row: the name, seconds for a first and a second call, and the accuracy.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

CRACK = np.array([(-1, 20.3), (10.6, 17.6), (18.6, 11.5)])


def twos() -> np.ndarray:
    folder = Path(sys.argv[2]) / "usps"
    with np.load(folder / "train.npz") as stack:
        return stack[stack.files[0]][np.loadtxt(folder / "train_labels.txt") == 2][:20].astype("f")


def sharpness(template: np.ndarray) -> str:
    """A blurred mean has gentler slopes than the images."""
    slopes = [
        np.sqrt(np.mean(np.square(np.gradient(one, axis=(-2, -1))))) for one in (template, twos())
    ]
    return f"sharpness {slopes[0] / slopes[1]:.2f}"


def ours() -> str:
    from grenander.workflow import fit_atlas

    atlas = fit_atlas(twos(), seed=0)
    return sharpness(atlas.templates[0]) + "; not converged" * (not atlas.converged)


def by_ants() -> str:
    os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = "1"  # three times faster than two, here
    import ants

    images = list(map(ants.from_numpy, twos()))
    return sharpness(
        ants.build_template(
            image_list=images, type_of_transform="SyNOnly", syn_metric="meansquares"
        ).numpy()
    )


def by_deformetrica() -> str:
    import deformetrica
    from PIL import Image

    for index, image in enumerate([*twos(), twos().mean(axis=0)]):
        Image.fromarray(np.uint8(255 * image)).save(f"{index}.png")
    subjects = {
        "dataset_filenames": [[{"two": f"{one}.png"}] for one in range(20)],
        "subject_ids": list(map(str, range(20))),
    }
    model, _ = deformetrica.Deformetrica(verbosity="ERROR").estimate_bayesian_atlas(
        {
            "two": {
                "deformable_object_type": "image",
                "noise_std": 0.1,
                "filename": "20.png",
                "noise_variance_prior_normalized_dof": 0.01,
                "noise_variance_prior_scale_std": 0.1,
            }
        },
        subjects,
        {
            "deformation_kernel_type": "torch",
            "deformation_kernel_width": 3.0,
            "dimension": 2,
            "covariance_momenta_prior_normalized_dof": 1.0,
        },
        {"optimization_method_type": "ScipyLBFGS", "max_iterations": 100},
        write_output=False,
    )
    return sharpness(model.get_template_data()["image_intensities"])


def field() -> np.ndarray:
    from grenander.models.cutset import simulate

    return simulate((32, 32), [CRACK], a=0.01, noise=1.0, seed=2027)


def least_ess(draws: dict, seconds: float) -> str:
    from grenander.inference.diagnostics import rhat_and_ess

    rhat, ess = rhat_and_ess(np.stack([draws[name] for name in ("sigma", "a", "noise")], axis=-1))
    return f"{ess.min() / seconds:.3g} ESS a second; R-hat {rhat.max():.2f}"


def parameters() -> str:
    """The sampler of `compare_cutsets`, on the priors that NUTS gets."""
    import jax

    from grenander.inference.cutset import family
    from grenander.inference.cutset.complete import CompleteComponent
    from grenander.inference.progress import Progress
    from grenander.models.curves import cut_numbers
    from grenander.models.cutset import Lattice, Measurement, priors_from_data
    from grenander.models.cutset.measured import FLAWS

    values, start = field(), time.perf_counter()
    with jax.enable_x64(True):
        priors = dict.fromkeys(("blur", *FLAWS), 0.0)
        priors.update(zip(("sigma", "a", "noise"), priors_from_data(values)))
        component = CompleteComponent(Lattice(values.shape, "zero"), Measurement(values, priors, 1))
        component = component.cut_by(cut_numbers(values.shape, [CRACK])).fitted()
        found = family.sample_parameters(
            np.random.default_rng(0), [component], 200, Progress(False)
        )
    draws = np.moveaxis(found.parameters[0], -1, 0)
    return least_ess(dict(zip(component.parameters.names, draws)), time.perf_counter() - start)


def nuts() -> str:
    """The latent field is sampled too. The second call finds its compiled code in the cache."""
    import jax
    import numpyro
    from numpyro import distributions as dist
    from numpyro.infer import MCMC, NUTS

    from grenander.models.cutset import Lattice, make_cutset, operator, priors_from_data

    def model() -> None:
        sigma, a, noise = (
            numpyro.sample(name, getattr(priors, name)) for name in ("sigma", "a", "noise")
        )
        latent = numpyro.sample(
            "latent", dist.ImproperUniform(dist.constraints.real, (), values.shape)
        )
        prior = dist.Normal(0, sigma).log_prob(operator.apply(cutset, a, latent)).sum()
        numpyro.factor("prior", prior + operator.operator_log_det(cutset, a))
        numpyro.sample("field", dist.Normal(latent, noise), obs=values)

    values = field()
    with jax.enable_x64(True):
        cutset, priors = make_cutset(Lattice(values.shape), [CRACK]), priors_from_data(values)
        kernel = NUTS(model, init_strategy=numpyro.infer.init_to_value(values={"latent": values}))
        mcmc = MCMC(
            kernel,
            num_warmup=300,
            num_samples=500,
            num_chains=4,
            chain_method="sequential",
            progress_bar=False,
        )
        start = time.perf_counter()
        mcmc.run(jax.random.key(0))
        draws = jax.device_get(mcmc.get_samples(group_by_chain=True))
    return least_ess(draws, time.perf_counter() - start)


def flow() -> str:
    from skimage.registration import optical_flow_tvl1
    from speed_jobs import SEED
    from torn_pairs import cutset_draw

    case = cutset_draw("grass", SEED, 149)
    found = -optical_flow_tvl1(case.image, case.template, attachment=40, num_warp=10)
    return f"{np.linalg.norm(found - case.displacement, axis=0).mean():.2f} px off"


SIDES: dict[str, tuple[str, Callable[[], str]]] = {
    "twos": ("20 twos, ours", ours),
    "ants": ("20 twos, ANTsPy", by_ants),
    "deformetrica": ("20 twos, Deformetrica's Bayesian atlas", by_deformetrica),
    "parameters": ("Given curve at 32×32, ours", parameters),
    "nuts": ("Given curve, NUTS on the latent field", nuts),
    "flow": ("The torn pair of scale 10, TV-L1", flow),
}

if __name__ == "__main__":
    (name, function), seconds = SIDES[sys.argv[1]], []
    for _ in range(2):
        start, accuracy = time.perf_counter(), function()
        seconds.append(time.perf_counter() - start)
    print("\n" + json.dumps([name, *seconds, accuracy]))
