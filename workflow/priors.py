"""Users' priors: checked on the way in, and kept in a result as JSON."""

import inspect
import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np
from numpyro import distributions
from numpyro.distributions import Distribution, transforms

from grenander.models.errors import InputError

_NEVER_ZERO = ("sigma", "a", "strain", "deformation_scale")


def _check_one(key: str, prior: Any, never_zero: Collection[str]) -> None:
    name = key.rpartition("/")[2]
    most = 1 if name == "outlier_rate" else math.inf
    if name == "length":
        if not isinstance(prior, distributions.LogNormal) or prior.batch_shape or "/" in key:
            raise InputError("The prior of the arcs' length must be one LogNormal.")
    elif isinstance(prior, Distribution):
        support: Any = prior.support
        if prior.shape() or support.is_discrete:
            raise InputError(f"The prior of {key} must be continuous, and of one number.")
        if not 0 <= getattr(support, "lower_bound", -1) < most:
            raise InputError(
                f"The prior of {key} allows negative values. Take one that does not, such as"
                " HalfNormal, LogNormal or TruncatedNormal(low=0)."
            )
    elif not isinstance(prior, numbers.Real) or isinstance(prior, bool):
        raise InputError(f"The prior of {key} must be a NumPyro distribution or a number.")
    elif not 0 <= float(prior) < most or (prior == 0 and name in (*_NEVER_ZERO, *never_zero)):
        raise InputError(f"{key} cannot be held at {prior}.")


def check_priors(
    priors: Any,
    names: Collection[str],
    components: Collection[str],
    never_zero: Collection[str] = (),
) -> None:
    """A key is one of `names`, for every component; or `component/name`."""
    if not isinstance(priors, Mapping):
        raise InputError("priors must map names to NumPyro distributions or numbers.")
    for key, prior in priors.items():
        component, slash, name = str(key).rpartition("/")
        if name not in names:
            raise InputError(f"There is no site {key!r} here. Priors are for {', '.join(names)}.")
        if slash and component not in components:
            raise InputError(f"{key!r} names none of the components {', '.join(components)}.")
        _check_one(key, prior, never_zero)


def priors_of(priors: Mapping[str, Any], component: str) -> dict[str, Any]:
    """Those that are given for this component, which come before those for all."""
    shared = {key: prior for key, prior in priors.items() if "/" not in key and key != "length"}
    prefix = f"{component}/"
    own = {key.removeprefix(prefix): priors[key] for key in priors if key.startswith(prefix)}
    return {
        name: prior if isinstance(prior, Distribution) else float(prior)
        for name, prior in (shared | own).items()
    }


def _numpyro_class(name: str) -> Any:
    found = getattr(distributions, name, None) or getattr(transforms, name, None)
    is_ours = isinstance(found, type) and issubclass(found, Distribution | transforms.Transform)
    return found if is_ours else None


def encoded(prior: Any) -> Any:
    """NumPyro's own classes go by their names and arguments. Any other leaves only its name."""
    if isinstance(prior, numbers.Real | np.ndarray | jax.Array):
        return float(prior)
    if isinstance(prior, list):
        return [encoded(part) for part in prior]
    name = type(prior).__name__
    if _numpyro_class(name) is not type(prior):
        return {"unknown": name}
    arguments = {}
    for argument in inspect.signature(type(prior).__init__).parameters:
        value = getattr(prior, argument.replace("distribution", "dist"), None)
        if isinstance(value, distributions.constraints.Constraint):  # a transform's domain
            continue
        if value is not None and argument != "validate_args":
            arguments[argument] = encoded(value)
    return {"class": name, "arguments": arguments}


def decoded(stored: Any) -> Any:
    if isinstance(stored, list):
        return [decoded(part) for part in stored]
    if not isinstance(stored, dict):
        return stored
    if (found := _numpyro_class(stored.get("class", ""))) is None:
        raise InputError(
            f"A prior of the class {stored.get('unknown')} is not NumPyro's, so the result could"
            " not keep it. Build the model from grenander.models."
        )
    return found(**{name: decoded(value) for name, value in stored["arguments"].items()})
