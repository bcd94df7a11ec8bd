"""``learnkit plot``."""

import argparse
import re

from learnkit.cli.options import add_import_option, at_least, read_path, read_seed

NAME = "plot"
HELP = "draw the curves of runs, or a model's weights or samples"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run, a sweep or a model file; several are drawn together")
    add("-o", "--output", type=read_path, metavar="FILE", help="a .png, .svg or .pdf file (default: the terminal)")
    add_import_option(parser)
    add = parser.add_argument_group("curves").add_argument
    add("--channels", action="append", metavar="GLOB", help="as in 'valid_*,*_nll' (default: the main ones)")
    add(
        "-x",
        "--x",
        choices=("epochs", "batches", "examples", "seconds"),
        help="the x axis (default: what the run counts)",
    )
    add("--scale", choices=("auto", "linear", "log"), help="of the y axis (default: auto, for each panel)")
    group = parser.add_argument_group("a model, in place of curves")
    subjects = group.add_mutually_exclusive_group()
    for subject, text in {
        "weights": "the first layer's filters",
        "samples": "samples from a generative model; from an autoencoder, reconstructions",
        "reconstructions": "examples beside their reconstructions",
    }.items():
        subjects.add_argument(f"--{subject}", dest="subject", action="store_const", const=subject, help=text)
    add = group.add_argument
    add("--layer", metavar="NAME", help="the layer whose weights to draw")
    add("--shape", type=_read_shape, metavar="ROWSxCOLUMNS[xCHANNELS]", help="how flat inputs are images")
    add("--count", type=at_least(1, int, 100_000), metavar="N", help="how many samples, examples or characters")
    add("--data", type=read_path, metavar="CONFIG", help="a config with the dataset to take examples from")
    add("--seed", type=read_seed, metavar="N", help="draw other samples")
    parser.set_defaults(subject="curves")


def run(arguments: argparse.Namespace) -> None:
    from learnkit.reporting.plotting.plot import Plot

    Plot(**vars(arguments)).draw()


def _read_shape(text: str) -> tuple[int, int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)(?:x([1-9]\d*))?", text)):
        raise argparse.ArgumentTypeError(f"write it as 28x28 or 32x32x3, not {text!r}")
    return int(match[1]), int(match[2]), int(match[3] or 1)
