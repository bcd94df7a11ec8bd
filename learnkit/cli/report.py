"""``learnkit report``."""

import argparse

from learnkit._support.wording import count, printable
from learnkit.cli.options import add_import_option

NAME = "report"
HELP = "write one web page with a diagnosis, curves, layers and the config"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run folder, also while it trains, or a model file")
    parser.add_argument("-o", "--output", default="report.html", metavar="FILE", help="(default: report.html)")
    add_import_option(parser)


def run(arguments: argparse.Namespace) -> None:
    from learnkit.reporting.report.page import write_report

    findings = write_report(arguments.runs, arguments.output)
    total = sum(map(len, findings.values()))
    print(f"Wrote {printable(arguments.output)}: {count(len(findings), 'run')}, {count(total, 'finding')}.")
