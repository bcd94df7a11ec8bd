"""What the subcommands that read a user's rows share."""

import argparse
from pathlib import Path
from typing import Any

from learnkit.cli.options import import_user_modules

_OPTIONS = ("id_column", "key", "split", "separator", "encoding", "sheet", "decimal", "date_order", "missing_values")


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input", metavar="INPUT", help="a table (CSV, TSV, xlsx, Parquet), an .npy, .npz or HDF5 file, or text"
    )
    add_table_options(parser)
    add = parser.add_argument_group("reading an HDF5 or .npz file").add_argument
    add("--key", metavar="NAME", help="the array of inputs (default: features, X, topo_view, or the only one)")
    add("--split", metavar="NAME", help="the rows of a named split, in Fuel's layout (default: all rows)")


def add_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a table", "Each is worked out if it is not given.").add_argument
    add("--id-column", metavar="COLUMN", help="the column that names the rows, or their sequence")
    add("--separator", metavar="CHARACTER", help="what stands between cells")
    add("--encoding", metavar="NAME", help="the encoding of the text, such as cp1251")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--date-order", choices=("day_first", "month_first"), help="how to read 01/02/2024")
    add("--missing-value", dest="missing_values", action="append", metavar="TEXT", help="what else stands for a gap")


def collect_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options of reading that were given."""
    return {name: value for name in _OPTIONS if (value := vars(arguments).get(name)) is not None}


def open_model(arguments: argparse.Namespace) -> tuple[Path, Any]:
    """The file that MODEL means, and what it holds."""
    from learnkit.loading.models import find_model_file, load

    import_user_modules(arguments.imports)
    file = find_model_file(arguments.model)
    return file, load(file)
