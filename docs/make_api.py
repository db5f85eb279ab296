"""Writes api.md from the docstrings. A test fails when that page is out of date."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from grenander.workflow import Result

PAGE = Path(__file__).with_name("api.md")
MODULES = {  # and their public names, where they have no `__all__`
    "workflow": "",
    "workflow.plots": "",
    "models.template": "",
    "models.anatomy": "",
    "models.cutset": "",
    "models.tear": "",
    "models.stationary": "stationary_model fold_probability",
    "inference.saem": "Model Schedule init run update",
    "inference.hmc": "step",
    "inference.langevin": "sample_langevin",
}


def signature(name: str, function: Any) -> str:
    """Without the annotations, which an editor shows better."""
    parameters = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return re.sub(r"<function .*? at \w+>", "…", f"{name}{inspect.Signature(bare)}")


def members(kind: type) -> Iterator[str]:
    """Those that this library documents. What all results share is listed once."""
    shared = dir(Result) if issubclass(kind, Result) and kind is not Result else ()
    ours = [one for one in kind.__mro__[::-1] if one.__module__.startswith("grenander")]
    for name in sorted(
        {name for one in ours for name in vars(one) if name[0] != "_"} - set(shared)
    ):
        found = [getattr(one, name) for one in ours if name in vars(one)]
        kept = [
            one
            for one in found
            if inspect.isroutine(one) or isinstance(one, property | cached_property)
        ]
        if texts := [one.__doc__ for one in kept if one.__doc__ and not name.startswith("set_")]:
            called = not isinstance(kept[-1], property | cached_property)
            shown = signature(name, kept[-1]) if called else name
            yield f"- `{shown}`: {' '.join(texts[-1].split())}"


def entry(name: str, value: Any) -> str:
    parts = [f"### {name}"]
    made_by_users = not (
        inspect.isclass(value) and (issubclass(value, Result | Exception) or name == "Model")
    )
    text = inspect.cleandoc(value.__doc__ or "")
    if made_by_users:
        parts.append(f"`{signature(name, value)}`")
    summary, _, arguments = text.partition("\nArgs:\n")
    parts.append(summary.strip())
    parts.append(
        "\n".join(
            f"  {line.strip()}" if line[4] == " " else f"- {line.strip()}"
            for line in arguments.splitlines()
        )
    )
    if inspect.isclass(value):
        parts.append("\n".join(members(value)))
    return "\n\n".join(filter(None, parts))


def page() -> str:
    parts = ["# API reference", "Written from the docstrings by `python docs/make_api.py`."]
    for path, names in MODULES.items():
        module = import_module(f"grenander.{path}")
        parts += [f"## grenander.{path}", inspect.cleandoc(module.__doc__).split("\n\n")[0]]
        parts += [entry(name, getattr(module, name)) for name in names.split() or module.__all__]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
