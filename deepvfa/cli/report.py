"""The arguments of `deepvfa report`, which are those of `write_report`."""

import argparse
from pathlib import Path

from deepvfa.core.errors import InputError
from deepvfa.core.gc_utils import pause_gc


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="path", help="directories to search for runs")
    parser.add_argument(
        "--out", type=Path, dest="output_directory", metavar="DIR", help="default: report, in the first path"
    )
    parser.add_argument("--metric", help="a TensorBoard tag (default: the return, or the error for prediction)")
    parser.add_argument(
        "--select-by",
        choices=["final", "auc"],
        default="final",
        help="select each algorithm's setting by final value (default), or by area under the curve",
    )
    parser.add_argument(
        "--select-over", default="algo.lr", metavar="KEY,...", help="the config keys to select (default: algo.lr)"
    )
    parser.add_argument(
        "--selection-seeds",
        type=parse_integers,
        metavar="SEED,...",
        help="select on these seeds, and report the score of the others",
    )
    parser.add_argument(
        "--label", nargs=2, action="append", default=[], metavar=("OLD", "NEW"), help="rename a setting or environment"
    )
    parser.add_argument(
        "--reference",
        nargs=3,
        action="append",
        default=[],
        metavar=("ENVIRONMENT", "WORSE", "BETTER"),
        help="the scores to normalize to 0 and to 1",
    )
    parser.set_defaults(command=run_report_command)


def parse_integers(text: str) -> list[int]:
    return list(map(int, text.split(",")))


def run_report_command(options: argparse.Namespace) -> None:
    with pause_gc():
        from deepvfa.report import write_report

    try:
        reference_scores = {name: (float(worse), float(better)) for name, worse, better in options.reference}
    except ValueError as error:
        raise InputError(f"--reference needs an environment and two numbers: {error}") from None
    report = write_report(
        options.paths,
        options.output_directory,
        options.metric,
        select_by=options.select_by,
        select_over=list(filter(None, options.select_over.split(","))),
        selection_seeds=options.selection_seeds,
        labels=dict(options.label),
        reference_scores=reference_scores,
    )
    print(report)
