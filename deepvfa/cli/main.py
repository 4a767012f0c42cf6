"""Argument parsing and exit codes. Each subcommand imports what it needs, so that --help does not import PyTorch."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from deepvfa.cli.report import add_report_arguments
from deepvfa.core.errors import InputError, WriteError
from deepvfa.core.gc_utils import pause_gc, skip_gc_at_exit
from deepvfa.core.version import __version__

EXAMPLES = """examples:
  deepvfa train                                  DQN on CartPole
  deepvfa train env=atari env.game=breakout
  deepvfa train -m algo.lr=1e-3,3e-4 seed=0,1,2  a sweep
  deepvfa train --help                           every setting
  deepvfa resume runs/NAME steps=1e6
  deepvfa report runs/NAME
  deepvfa evaluate dqn_cartpole --video
  deepvfa export runs/NAME --out policy.pt2
"""
POLICY_HELP = "a run directory, a checkpoint, or the name of a pretrained policy"


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. It exits with 1 if a run fails or diverges, 2 for bad input, and 130 after Ctrl-C."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    skip_gc_at_exit()
    try:
        if arguments[:1] == ["train"]:  # Hydra parses the rest
            _add_cwd_to_sys_path()
            run_train_command(arguments[1:])
        else:
            options = _build_parser(arguments[:1]).parse_intermixed_args(arguments[1:])
            selects_env = any(override.startswith("env=") for override in getattr(options, "overrides", []))
            if selects_env or getattr(options, "trust", False):
                _add_cwd_to_sys_path()
            options.command(options)
    except InputError as error:
        print(f"deepvfa: {error}", file=sys.stderr)
        sys.exit(2)
    except WriteError as error:
        hint = ". Earlier checkpoints are unchanged: free disk space, then run `deepvfa resume`"
        sys.exit(f"deepvfa: {error}{hint if arguments[0] in ('train', 'resume') else ''}")
    except KeyboardInterrupt:
        sys.exit(130)


def _build_parser(first_argument: list[str]) -> argparse.ArgumentParser:
    """Return the parser of the subcommand in `first_argument`. If that names none, print the help and exit."""
    parser = argparse.ArgumentParser(
        prog="deepvfa",
        description="Value-based deep reinforcement learning in PyTorch.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"deepvfa {__version__}")
    commands = parser.add_subparsers(dest="name", required=True)
    commands.add_parser("train", help="train one run, or a sweep")

    resume = commands.add_parser("resume", help="resume a run or a sweep")
    resume.add_argument("path", type=Path, help="its directory")
    resume.add_argument("overrides", nargs="*", metavar="key=value", help="steps=N extends it")
    resume.set_defaults(command=run_resume_command)

    add_report_arguments(commands.add_parser("report", help="write tables and figures of runs and sweeps"))

    evaluate = commands.add_parser("evaluate", help="evaluate a policy on new episodes, and record videos")
    evaluate.add_argument("path", help=POLICY_HELP)
    evaluate.add_argument(
        "overrides", nargs="*", metavar="key=value", help="such as env.protocol=noop or eval.epsilon=0.05"
    )
    evaluate.add_argument("--episodes", type=int, default=20, metavar="N")
    evaluate.add_argument("--video", action="store_true", help="record one episode")
    evaluate.add_argument("--videos", type=int, default=0, metavar="N", help="record N episodes")
    evaluate.add_argument(
        "--out", type=Path, default=Path("videos"), dest="output_directory", metavar="DIR", help="default: videos"
    )
    evaluate.set_defaults(command=run_evaluate_command)

    export = commands.add_parser("export", help="save a policy as a program that runs without deepvfa")
    export.add_argument("path", help=POLICY_HELP)
    export.add_argument(
        "--out",
        type=Path,
        required=True,
        dest="output_path",
        metavar="FILE",
        help="FILE.pt2 for torch.export, or FILE.onnx",
    )
    export.set_defaults(command=run_export_command)

    for command in (resume, evaluate, export):
        command.add_argument("--trust", action="store_true", help="allow importing the code that its config names")
    if not first_argument or first_argument[0] not in commands.choices:
        parser.parse_args(first_argument)
    return commands.choices[first_argument[0]]


def _add_cwd_to_sys_path() -> None:
    """Allow imports from the working directory. It goes last, so that no file there shadows a library."""
    sys.path.append(str(Path.cwd()))


def run_train_command(arguments: list[str]) -> None:
    from deepvfa.cli.train import run_hydra_app

    run_hydra_app(arguments)


def run_resume_command(options: argparse.Namespace) -> None:
    with pause_gc():
        from deepvfa.api import resume
        from deepvfa.runs.summary import TERMINAL_STATUSES

    result = resume(options.path, *options.overrides, trust=options.trust)
    if isinstance(result, list):
        sys.exit(any(run.status not in TERMINAL_STATUSES for run in result))
    sys.exit(result.status == "diverged")


def run_evaluate_command(options: argparse.Namespace) -> None:
    with pause_gc():
        from deepvfa.cli.evaluate import format_evaluation
        from deepvfa.policy_api import evaluate_policy

    evaluation = evaluate_policy(
        options.path,
        None,
        options.episodes,
        *options.overrides,
        videos=options.videos or int(options.video),
        video_directory=options.output_directory,
        trust=options.trust,
    )
    print(format_evaluation(evaluation))


def run_export_command(options: argparse.Namespace) -> None:
    with pause_gc():
        from deepvfa.policy_api import export_policy

    print(export_policy(options.path, options.output_path, trust=options.trust))
