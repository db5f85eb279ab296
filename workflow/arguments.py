"""The command line's grammar. Imports nothing heavy, so that `--help` answers at once."""

import argparse
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

_CURVE = "a table with columns x,y, GMT text, GeoJSON, a shapefile, GeoPackage or KML"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"grenander: {message}. See {self.prog} --help.\n")


def _count_or_auto(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number or auto, not {text!r}")
    return text if text == "auto" else int(text)


def _command(
    commands: Any, name: str, text: str, out: str, *, seeded: bool = True
) -> argparse.ArgumentParser:
    """Options that are left out keep the defaults of the Python function."""
    parser = commands.add_parser(
        name.split()[-1], help=text, description=text, argument_default=argparse.SUPPRESS
    )
    parser.set_defaults(command=name)
    if name == "demo":
        parser.add_argument(
            "--out",
            type=Path,
            default=Path("grenander-demo"),
            metavar=out,
            help="default: grenander-demo",
        )
    else:
        parser.add_argument("--out", type=Path, required=True, metavar=out, help="where to write")
    parser.add_argument(
        "--overwrite", action="store_true", default=False, help="replace an existing result"
    )
    parser.add_argument(
        "--quiet", dest="progress", action="store_false", default=True, help="show no progress"
    )
    if seeded:
        parser.add_argument(
            "--seed", type=int, default=0, help="for the random numbers (default: 0)"
        )
    return parser


def _add_atlas(commands: Any) -> None:
    stack = "a .npy or .npz stack, the image index first"
    fit = _command(
        commands, "atlas fit", "Fit deformable templates to each class of images.", "DIR"
    )
    register = _command(commands, "atlas register", "Map new scans to an atlas and back.", "DIR2")
    register.add_argument(
        "atlas", type=Path, metavar="DIR", help="what atlas fit wrote, or the file of a template"
    )
    for parser in (fit, register):
        parser.add_argument(
            "images",
            nargs="+",
            metavar="IMAGES",
            help=f"{stack}; folders, patterns or files of NIfTI or pictures; or a table of curves",
        )
        parser.add_argument(
            "--mask", nargs="+", metavar="MASKS", help="where the scans count: one, or one each"
        )
    register.add_argument(
        "--carry", nargs="+", metavar="LABEL_MAPS", help="one a scan, to bring to the template"
    )
    register.add_argument(
        "--carry-back",
        nargs="+",
        metavar="LABEL_MAP",
        help="in the template, to bring to each scan",
    )
    register.add_argument("--draws", type=int, metavar="N", help="for each chain (default: 10)")
    fit.add_argument(
        "--model",
        choices=["auto", "splines", "flow"],
        help="mixtures for small images, or one template under invertible maps (default: auto)",
    )
    fit.add_argument("--resume", action="store_true", help="go on from the checkpoint in DIR")
    fit.add_argument("--batch", type=int, metavar="N", help="scans an iteration (default: 64)")
    fit.add_argument(
        "--resolution",
        type=float,
        metavar="LENGTH",
        help="of a flow's template (default: the scans')",
    )
    fit.add_argument("--coordinator", metavar="HOST:PORT", help="of a fit on several machines")
    fit.add_argument("--rank", metavar="K/N", help="this is process K of N, counted from 0")
    fit.add_argument(
        "--labels",
        type=Path,
        metavar="FILE",
        help="a class for each image, one a line; or a table with columns file,label",
    )
    fit.add_argument("--per-class", type=int, metavar="N", help="draw N images of each class")
    fit.add_argument(
        "--components",
        type=_count_or_auto,
        metavar="K|auto",
        help="templates a class (default: auto)",
    )
    fit.add_argument(
        "--method", choices=["hmc", "gibbs", "mode"], help="the estimator (default: hmc)"
    )
    fit.add_argument("--bayesian", action="store_true", help="give the templates credible bands")
    fit.add_argument(
        "--plain", action="store_true", help="no gain, offset or floor under the noise"
    )
    fit.add_argument(
        "--iterations",
        type=int,
        metavar="N",
        help="of SAEM (default: 120 with hmc; 40 or more for a flow)",
    )
    fit.add_argument(
        "--draws", type=int, metavar="N", help="for each chain (default: 75; 200 if Bayesian)"
    )
    fit.add_argument(
        "--spacing",
        type=float,
        metavar="PIXELS",
        help="between template kernels (default: from the data)",
    )
    fit.add_argument(
        "--modes", type=int, metavar="N", help="basis functions of the displacement along an axis"
    )
    fit.add_argument(
        "--channels", action="store_true", help="the last axis holds channels (assumed if under 5)"
    )

    apply = _command(
        commands, "atlas apply", "Take another image through a saved map.", "FILE", seeded=False
    )
    apply.add_argument("saved_map", type=Path, metavar="MAP", help="a displacement or an inverse")
    apply.add_argument("image", type=Path, metavar="IMAGE", help="where that map points")
    apply.add_argument("--labels", action="store_true", help="it is a label map")

    classify = _command(
        commands,
        "atlas classify",
        "Give each image a class and probabilities.",
        "FILE.csv",
        seeded=False,
    )
    sample = _command(commands, "atlas sample", "Draw new images from an atlas.", "DIR2")
    for parser in (classify, sample):
        parser.add_argument("atlas", type=Path, metavar="DIR", help="what atlas fit wrote")
    classify.add_argument("images", type=Path, metavar="IMAGES", help=stack)
    sample.add_argument("--count", type=int, required=True, metavar="N", help="images to draw")
    sample.add_argument(
        "--component", type=int, metavar="K", help="use this component's template alone"
    )
    sample.add_argument(
        "--geometry", type=int, metavar="K", help="use this component's deformations"
    )
    sample.add_argument("--noise", action="store_true", help="add the fitted noise")


def _add_simulate(commands: Any) -> None:
    simulate = _command(commands, "cutset simulate", "Draw a field that given curves cut.", "FILE")
    simulate.add_argument(
        "--shape", type=int, nargs=2, required=True, metavar=("H", "W"), help="rows and columns"
    )
    simulate.add_argument(
        "--curve",
        dest="curves",
        type=Path,
        action="append",
        metavar="CURVE",
        help=f"{_CURVE}, in columns and rows",
    )
    for name, text in {
        "sigma": "the roughness (default: 1)",
        "a": "the field's range is 1 / (2 sqrt(a)) pixels (default: 0.001)",
        "noise": "standard deviation of white noise (default: 0)",
        "blur": "width of a Gaussian filter in pixels (default: 0)",
    }.items():
        simulate.add_argument(f"--{name}", type=float, metavar="X", help=text)
    simulate.add_argument(
        "--boundary", choices=["zero", "free"], help="the field beyond its border (default: zero)"
    )
    simulate.add_argument(
        "--solver",
        choices=["exact", "relaxation"],
        help="both give the same field (default: exact)",
    )
    simulate.add_argument(
        "--picture", type=Path, metavar="FILE.png", help="also draw the field and its cut segments"
    )


def _field_command(commands: Any, name: str, text: str, draws: str) -> argparse.ArgumentParser:
    parser = _command(commands, name, text, "DIR")
    parser.add_argument(
        "field",
        type=Path,
        metavar="FIELD",
        help="a netCDF, GMT, GeoTIFF or NumPy grid, or a table of points",
    )
    parser.add_argument(
        "--variable",
        dest="variables",
        action="append",
        metavar="NAME",
        help="repeat for several that share the curves",
    )
    parser.add_argument(
        "--error",
        dest="errors",
        action="append",
        metavar="NAME",
        help="each variable's standard errors, in the same order",
    )
    parser.add_argument(
        "--geographic",
        action="store_true",
        help="x and y are longitude and latitude, though the file does not say so",
    )
    parser.add_argument(
        "--crs", metavar="CRS", help="the reference system of x and y, such as EPSG:32611"
    )
    parser.add_argument(
        "--boundary",
        choices=["auto", "free", "zero"],
        help="the field beyond its border (default: auto)",
    )
    parser.add_argument(
        "--block", type=int, metavar="N", help="gather N×N pixels (default: from the data)"
    )
    parser.add_argument(
        "--resolution",
        type=float,
        metavar="LENGTH",
        help="the width over which the instrument smears a jump (default: from the noise)",
    )
    parser.add_argument("--draws", type=int, metavar="N", help=draws)
    return parser


def _add_arcs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--arcs",
        type=_count_or_auto,
        metavar="N|auto",
        help="how many (default: auto, which may be none)",
    )


def _add_hypotheses(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--hypothesis",
        dest="hypotheses",
        type=Path,
        action="extend",
        nargs="+",
        metavar="CURVE",
        help=f"{_CURVE}; repeat for each hypothesis",
    )


def _add_cutset(commands: Any) -> None:
    _add_simulate(commands)
    fit = _field_command(
        commands,
        "cutset fit",
        "Find the arcs along which a field is torn.",
        "for each chain (default: 400)",
    )
    _add_arcs(fit)

    compare = _field_command(
        commands,
        "cutset compare",
        "Rank given curves, families of curves and no cut by evidence.",
        "for each chain (default: 200)",
    )
    _add_hypotheses(compare)
    compare.add_argument(
        "--family",
        dest="families",
        action="append",
        metavar="SHAPE[:N]",
        help="N arcs in any place and pose: bent, straight, or a curve's file; repeat for each",
    )

    smooth = _field_command(
        commands,
        "cutset smooth",
        "Smooth a field up to its curves, and fill its gaps.",
        "of the field (default: 200)",
    )
    smooth.add_argument(
        "--curve",
        dest="curves",
        type=Path,
        action="append",
        metavar="CURVE",
        help=f"{_CURVE}, or the folder that cutset fit wrote",
    )


def _add_tear(commands: Any) -> None:
    picture = "a PNG, TIFF, JPEG, BMP or NumPy picture"
    fit = _command(commands, "tear fit", "Register an image to its template across tears.", "DIR")
    fit.add_argument(
        "template", type=Path, metavar="TEMPLATE", help=f"{picture}, or an atlas's folder"
    )
    fit.add_argument("image", type=Path, metavar="IMAGE", help=picture)
    _add_arcs(fit)
    _add_hypotheses(fit)
    fit.add_argument("--block", type=int, metavar="N", help="gather N×N pixels (default: by size)")
    fit.add_argument("--draws", type=int, metavar="N", help="for each chain (default: 200)")
    template = _command(
        commands, "tear template", "Learn one template from images torn along a known curve.", "DIR"
    )
    template.add_argument("images", nargs="+", metavar="IMAGES", help="a stack, a folder or files")
    template.add_argument("--iterations", type=int, metavar="N", help="of SAEM (default: 30)")
    for parser in (fit, template):
        parser.add_argument(
            "--curve", type=Path, action="append", metavar="CURVE", help=f"a known tear: {_CURVE}"
        )


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="grenander", description="Deformable templates and cutset fields.")
    parser.add_argument("--version", action="version", version=metadata.version("grenander"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _command(commands, "demo", "Run both main jobs on built-in data.", "DIR")
    for name, question, add in (
        ("atlas", "What is the typical shape in these images, and how does it vary?", _add_atlas),
        ("cutset", "Where is this field torn, and how sure are we?", _add_cutset),
        ("tear", "How has this image moved, and where has it torn?", _add_tear),
    ):
        family = commands.add_parser(name, help=question, description=question)
        add(family.add_subparsers(required=True, metavar="COMMAND"))
    return parser
