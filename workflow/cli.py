"""The `grenander` command: each branch calls the Python API and says where the output went."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grenander import workflow
from grenander.models.errors import InputError
from grenander.workflow.arguments import build_parser
from grenander.workflow.compilation_cache import compilation_cache
from grenander.workflow.io.paths import files_named

if TYPE_CHECKING:
    from grenander.workflow.result import Result


def _announce(result: "Result", folder: Path) -> None:
    print(f"{result}\nReport: {folder / 'report.html'}")


def _demo(out: Path, **options: Any) -> None:
    for result, name in zip(workflow.run_demo(out, **options), ("atlas", "cutset"), strict=True):
        _announce(result, out / name)


def _fit(function: str, kind: str, out: Path, overwrite: bool, **options: Any) -> None:
    from grenander.workflow.checkpoint import remove_if_ended
    from grenander.workflow.io.output import check_writable, result_files
    from grenander.workflow.result import KINDS

    paths = result_files(out, KINDS[kind].extra_files)
    check_writable(paths, overwrite=overwrite, inputs=files_named(options))
    result = getattr(workflow, function)(**options)
    result.save(out, overwrite=overwrite)
    remove_if_ended(out / "checkpoint")
    _announce(result, out)
    if result.settings.get("interrupted"):
        sys.stdout.flush()
        raise KeyboardInterrupt


def _join(coordinator: str | None, rank: str | None) -> bool:
    """Whether this is the process that writes."""
    if coordinator is None and rank is None:
        return True
    own, _, count = (rank or "").partition("/")
    if not (coordinator and own.isdecimal() and count.isdecimal() and int(own) < int(count)):
        raise InputError("Give both --coordinator HOST:PORT and --rank K/N, with K from 0.")
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(
            f"--coordinator needs a host and a port, as in node1:7000, not {coordinator}."
        )
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.distributed.initialize(
        coordinator,
        int(count),
        int(own),
        cluster_detection_method="deactivate",  # under Slurm, it would use one device a process
        coordinator_bind_address=coordinator,  # or it would listen on every interface
    )
    return int(own) == 0


def _fit_atlas(
    out: Path,
    overwrite: bool,
    resume: bool = False,
    coordinator: str | None = None,
    rank: str | None = None,
    **options: Any,
) -> None:
    from grenander.workflow.checkpoint import not_written_by, note_written
    from grenander.workflow.io.output import check_writable, result_files

    checkpoint = out / "checkpoint"

    def check(paths: list[Path]) -> None:
        others = not_written_by(checkpoint, paths) if resume else paths
        check_writable(others, overwrite=overwrite, inputs=files_named(options))

    check(result_files(out))
    writes = _join(coordinator, rank)
    atlas = workflow.fit_atlas(**options, checkpoint=checkpoint, resume=resume, overwrite=overwrite)
    if writes:
        check(paths := result_files(out, atlas.extra_files))
        atlas.save(out, overwrite=True)
        note_written(checkpoint, paths)
        _announce(atlas, out)


def _register(out: Path, **options: Any) -> None:
    summary = workflow.write_registrations(out, **options)
    print(
        *summary["problems"],
        *summary["cautions"],
        f"Maps: {out}",
        f"Report: {out / 'report.html'}",
        sep="\n",
    )


def _apply(progress: bool, **options: Any) -> None:
    workflow.apply_map(**options)
    print(f"Image: {options['out']}")


def _classify(atlas: Path, images: Path, out: Path, overwrite: bool, progress: bool) -> None:
    from grenander.workflow.io.output import check_writable, write_table, written_together
    from grenander.workflow.result import load_tree

    check_writable([out], overwrite=overwrite, inputs=files_named([atlas, images]))
    tree, stack = load_tree(atlas, "atlas"), workflow.read_images(images)
    table = workflow.Atlas(tree).classify(stack, progress=progress)
    with written_together([out], overwrite=overwrite) as (file,):
        write_table(file, table)
    print(f"Classes: {out}")


def _sample(atlas: Path, out: Path, overwrite: bool, progress: bool, **options: Any) -> None:
    import pandas as pd

    from grenander.workflow.io.output import write_array, write_table, written_together

    fitted = workflow.load_atlas(atlas)
    mixture = isinstance(fitted, workflow.Atlas)
    if not mixture and (extra := options.keys() - {"count", "seed"}):
        raise InputError(f"--{min(extra)} is for atlases of splines.")
    images, components = fitted.sample(**options)
    labels = fitted.component_labels[components] if mixture else "all"
    paths, inputs = [out / "samples.npy", out / "labels.csv"], list(files_named(atlas))
    with written_together(paths, overwrite=overwrite, inputs=inputs) as files:
        write_array(files[0], images)
        write_table(
            files[1],
            pd.DataFrame({"label": labels, "component": components}),
        )
    print(f"Images: {out / 'samples.npy'}")


def _compare(hypotheses: Sequence[Path] = (), families: Sequence[str] = (), **options: Any) -> None:
    listed = [*hypotheses, *map(workflow.Family.parse, families)]
    _fit("compare_cutsets", "cutset comparison", hypotheses=listed, **options)


def _simulate(progress: bool, **options: Any) -> None:
    workflow.simulate_field(**options)
    print(f"Field: {options['out']}")


_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": _demo,
    "atlas fit": _fit_atlas,
    "atlas register": _register,
    "atlas apply": _apply,
    "atlas classify": _classify,
    "atlas sample": _sample,
    "cutset compare": _compare,
    "cutset fit": partial(_fit, "fit_cutset", "cutset fit"),
    "cutset simulate": _simulate,
    "cutset smooth": partial(_fit, "smooth_field", "cutset smoothing"),
    "tear fit": partial(_fit, "fit_tear", "tear fit"),
    "tear template": partial(_fit, "fit_torn_template", "torn template"),
}


def _set_up_process() -> None:
    """Settings for this process alone, unless the user has made them."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale lacks
    gc.set_threshold(100_000)  # imports and tracing make many objects, and little garbage
    atexit.register(gc.freeze)  # collecting JAX's objects at the end would take half a second
    os.environ.setdefault("MPLBACKEND", "Agg")


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(build_parser().parse_args(arguments))
    _set_up_process()
    try:
        with compilation_cache():
            _COMMANDS[options.pop("command")](**options)
    except (InputError, OSError) as error:
        print("grenander:", *str(error).split(), file=sys.stderr)
        return 2
    except MemoryError:
        print("grenander: there is not enough memory. Crop the input.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("grenander: interrupted.", file=sys.stderr, flush=True)
        os._exit(130)  # a normal exit would wait for the worker threads to finish their fits
    return 0
