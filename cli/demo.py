"""Run the whole job, offline, on a built-in sample."""

import argparse
import importlib.util
import shlex
from pathlib import Path

from corpusmill.cli.terminal import parse_positive_int, print_message
from corpusmill.corpus.errors import UserError

_MARKER_FILE = "corpusmill-demo.txt"
_STEPS = 300
_PROMPT = "If the argument is"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `corpusmill demo`."""
    parser.add_argument(
        "directory", nargs="?", type=Path, default=Path("corpusmill-demo"), metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument(
        "--steps", type=parse_positive_int, default=_STEPS, metavar="N", help="of training (default: %(default)s)"
    )


def run(args: argparse.Namespace) -> None:
    """Runs `corpusmill demo`."""
    from corpusmill.corpus.demo.crawl import write_demo_inputs
    from corpusmill.corpus.report.page import REPORT

    if importlib.util.find_spec("torch") is None:
        raise UserError("the demo trains a model, which needs PyTorch; install corpusmill with its `train` extra")
    directory: Path = args.directory
    run_name = "run" if args.steps == _STEPS else f"run-{args.steps}"  # a run cannot be made shorter
    recipe, corpus, model = (str(directory / name) for name in ("sample/recipe.yaml", "corpus", run_name))
    _create_demo_directory(directory)
    print_message("This demo uses a synthetic sample, not a real crawl: Python's own documentation")
    print_message("and a few Chinese and Japanese articles, as pages among spam and near-copies.")
    print_message(f"Its WARC files are in {directory / 'sample'}.")
    if not Path(recipe).exists():
        write_demo_inputs(directory / "sample")

    _echo_and_run("build", recipe, "--out", corpus)
    _echo_and_run("stats", corpus)
    _echo_and_run("train", "gpt2", "--data", corpus, "--out", model, "--size", "tiny", "--steps", str(args.steps))
    _echo_and_run("report", model)
    _echo_and_run("generate", model, _PROMPT, "--max-tokens", "60", "--temperature", "0.7")
    print("\nSo short a run gives words, not sense. Next, try your own prompt or a real crawl:")
    print(f"  corpusmill {shlex.join(['generate', model, 'Return the'])}")
    print("  corpusmill init fineweb > recipe.yaml && corpusmill build recipe.yaml --out my-corpus")
    print("\nOpen the reports in a browser:")
    print(f"  what was kept, what was dropped, and why:  {Path(corpus, REPORT)}")
    print(f"  how the training went:                     {Path(model, REPORT)}")


def _create_demo_directory(directory: Path) -> None:
    if (
        directory.exists()
        and not (directory / _MARKER_FILE).exists()
        and (not directory.is_dir() or any(directory.iterdir()))
    ):
        raise UserError(f"{directory} holds files that are not an earlier demo's; give a new or empty directory")
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _MARKER_FILE).write_text("Written by `corpusmill demo`. The whole directory can be deleted.\n")


def _echo_and_run(*command: str) -> None:
    from corpusmill.cli.main import run_command

    print_message(f"\n$ corpusmill {shlex.join(command)}")
    run_command(command)
