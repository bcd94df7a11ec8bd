"""``learnkit init``."""

import argparse

from learnkit.cli.inputs import add_table_options, collect_table_options
from learnkit.cli.options import collect, read_path
from learnkit.cli.printing import say
from learnkit.cli.spelling import spell_command
from learnkit.errors import InputError

NAME = "init"
HELP = "write a config that learns to predict a column of a table, or the classes of pictures"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "data",
        type=read_path,
        metavar="DATA",
        help="a table (text, xlsx, Parquet, ARFF, .mat), or a folder of pictures with a subfolder for each class",
    )
    add("--target", action="append", metavar="COLUMN", help="a table's column to predict; repeat it for several")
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
    add = parser.add_argument_group("texts and pictures").add_argument
    add("--text", action="append", metavar="COLUMN", help="a column of free text that is not found by itself")
    add("--pictures", action="append", metavar="COLUMN", help="the same for a column with the paths of pictures")
    add("--pretrained", action="append", metavar="NAME", help="the network, on the Hugging Face hub or in a folder")
    add("--fine-tune", action="store_true", help="train that network too, which takes far longer")
    add("--from-scratch", action="store_true", help="use no pretrained network")
    add_table_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from learnkit.launching.media_defaults import Wishes
    from learnkit.launching.starter import Starter

    names = "task", "categorical", "ignore", "not_missing", "weights", "text", "pictures"
    options = collect_table_options(arguments) | collect(arguments, *names)
    split = collect(arguments, "group_by", "order_by")
    wishes = Wishes(arguments.pretrained or (), arguments.fine_tune, arguments.from_scratch)
    class_weights = "balanced" if arguments.balanced else None
    starter = Starter(arguments.data, arguments.output, arguments.force, arguments.fast, class_weights, wishes)
    if arguments.target:
        starter.write_for_table(arguments.target, options, split)
    elif options or split:
        raise InputError("Those options are for a table, which needs --target too.")
    else:
        starter.write_for_pictures()
    say(f"Wrote {starter.path}. Try next:\n  {spell_command('train', starter.path)}")
