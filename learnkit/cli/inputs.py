"""What the subcommands that read a user's rows share."""

import argparse
from pathlib import Path
from typing import Any

from learnkit.cli.options import at_least, collect


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input",
        metavar="INPUT",
        nargs="+",
        help="a table (text, xlsx, Parquet, ARFF), an .npy, .npz or HDF5 file, or text; or any pictures and folders",
    )
    add = parser.add_argument
    add("--from-logits", action=argparse.BooleanOptionalAction, help="whether the model's scores are logits")
    add("--threshold", type=at_least(0, float, 1), metavar="P", help="for two classes, predict the second from this up")
    add("--any-scale", action="store_true", help="take input that is plainly on another scale than in training")
    add("--batch-size", type=at_least(1, int), default=1000, metavar="N", help="(default: 1000)")
    add("--no-preprocessing", action="store_true", help="the input is already as the model itself takes it")
    add_table_options(parser)
    add = parser.add_argument_group("reading an HDF5 or .npz file").add_argument
    add("--key", metavar="NAME", help="the array of inputs (default: features, X, topo_view, or the only one)")
    add("--split", metavar="NAME", help="the rows of a named split, in Fuel's layout (default: all rows)")


def add_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a table", "Each is worked out if it is not given.").add_argument
    add("--id-column", metavar="COLUMN", help="the column that names the rows, or their sequence")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a row names the columns")
    add("--separator", metavar="CHARACTER", help="what stands between cells; or the word tab or space")
    add("--encoding", metavar="NAME", help="the encoding of the text, such as cp1251")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--date-order", choices=("day_first", "month_first"), help="how to read 01/02/2024")
    add("--missing-value", dest="missing_values", action="append", metavar="TEXT", help="what else stands for a gap")


def collect_input(arguments: argparse.Namespace) -> Path | list[Path]:
    paths = [Path(each) for each in arguments.input]
    return paths if paths[1:] else paths[0]


def collect_input_options(arguments: argparse.Namespace) -> dict[str, Any]:
    shared = {"preprocessing": not arguments.no_preprocessing}
    shared |= {
        "batch_size": arguments.batch_size,
        "from_logits": arguments.from_logits,
        "threshold": arguments.threshold,
    }
    return shared | collect(arguments, "any_scale", "key", "split") | collect_table_options(arguments)


def collect_table_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = "id_column", "header", "separator", "encoding", "sheet", "decimal", "date_order", "missing_values"
    return collect(arguments, *names)
