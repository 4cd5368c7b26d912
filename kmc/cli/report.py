"""`kmc report`: write one HTML page about a log."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from kmc.cli import options, study


def configure(parser: ArgumentParser) -> None:
    options.add_valuation(parser)
    study.add_test(parser)
    study.add_catalogue(parser)
    parser.add_argument("--title", metavar="TEXT", help="default: the name of TRAIN")
    parser.add_argument(
        "--out", type=Path, default="report.html", metavar="FILE", help="default: report.html"
    )


def run(args: Namespace) -> None:
    with study.opened(args) as opened:
        opened.report(args.out, args.title)
    print(f"The report is in {args.out}.")
