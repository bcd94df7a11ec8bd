"""``learnkit init``."""

import argparse
from pathlib import Path

from learnkit.cli.inputs import add_table_options, collect_options
from learnkit.cli.spelling import spell_command

NAME = "init"
HELP = "write a config that learns to predict a column of a table"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("table", metavar="TABLE", help="a CSV, TSV, xlsx or Parquet file")
    add("--target", required=True, metavar="COLUMN", help="the column to predict")
    add("-o", "--output", type=Path, metavar="CONFIG", help="(default: <name of the table>.yaml)")
    add("--force", action="store_true", help="replace that file if it exists")
    add("--task", choices=("classification", "regression"), help="(default: worked out from the target)")
    add("--categorical", action="append", metavar="COLUMN", help="a column of categories that look like numbers")
    add("--ignore", action="append", metavar="COLUMN", help="a column not to learn from")
    held_out = parser.add_mutually_exclusive_group().add_argument
    held_out("--group-by", metavar="COLUMN", help="hold out whole groups of rows for validation")
    held_out("--order-by", metavar="COLUMN", help="hold out the latest rows for validation")
    add_table_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from learnkit.analysis.starter import write_starter_config

    given = {name: value for name, value in vars(arguments).items() if value is not None}
    options = collect_options(arguments) | {
        name: given[name] for name in given.keys() & {"task", "categorical", "ignore"}
    }
    split = {name: given[name] for name in given.keys() & {"group_by", "order_by"}}
    table = Path(arguments.table).expanduser()
    config = write_starter_config(table, arguments.target, options, split, arguments.output, arguments.force)
    print(f"Wrote {config}. Try next:\n  {spell_command('train', str(config))}")
