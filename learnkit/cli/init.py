"""``learnkit init``."""

import argparse

from learnkit.cli.inputs import add_table_options, collect_table_options
from learnkit.cli.options import collect, read_path
from learnkit.cli.printing import say
from learnkit.cli.spelling import spell_command

NAME = "init"
HELP = "write a config that learns to predict a column of a table"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("table", type=read_path, metavar="TABLE", help="a text, xlsx, Parquet, ARFF or .mat file, or a Parquet folder")
    add(
        "--target",
        required=True,
        action="append",
        metavar="COLUMN",
        help="the column to predict; repeat it for several",
    )
    add("--fast", action="store_true", help="train one small net, in place of an ensemble")
    add("-o", "--output", type=read_path, metavar="CONFIG", help="(default: <name of the table>.yaml)")
    add("--force", action="store_true", help="replace that file if it exists")
    add("--task", choices=("classification", "regression"), help="(default: worked out from the target)")
    add("--categorical", action="append", metavar="COLUMN", help="a column of categories that look like numbers")
    add("--ignore", action="append", metavar="COLUMN", help="a column not to learn from")
    add("--not-missing", action="append", metavar="TEXT", help="a class or category that looks like a gap, such as NA")
    add("--weights", metavar="COLUMN", help="the column that says how much each row counts")
    add("--balanced", action="store_true", help="let rare classes count as much as common ones")
    held_out = parser.add_mutually_exclusive_group().add_argument
    held_out("--group-by", metavar="COLUMN", help="hold out whole groups of rows for validation")
    held_out("--order-by", metavar="COLUMN", help="hold out the latest rows for validation")
    add_table_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from learnkit.launching.starter import write_starter_config

    options = collect_table_options(arguments) | collect(
        arguments, "task", "categorical", "ignore", "not_missing", "weights"
    )
    split = collect(arguments, "group_by", "order_by")
    config = write_starter_config(
        arguments.table,
        arguments.target,
        options,
        split,
        arguments.output,
        arguments.force,
        arguments.fast,
        "balanced" if arguments.balanced else None,
    )
    say(f"Wrote {config}. Try next:\n  {spell_command('train', config)}")
