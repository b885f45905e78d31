"""Write a corpus for another trainer: Megatron, nanoGPT, or JSON lines."""

import argparse

from corpusmill.cli.terminal import escape_control_characters, parse_token_argument, print_message, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `corpusmill export-data`."""
    parser.add_argument("corpus", metavar="DIR", help="a finished build; may be s3:// or gs://")
    parser.add_argument("--format", required=True, type=str.lower, help="megatron, nanogpt or jsonl")
    parser.add_argument("--out", metavar="DIRECTORY", help="a new or empty directory (default: DIR-FORMAT)")
    parser.add_argument(
        "--tokens",
        type=parse_token_argument,
        metavar="N",
        help="how much to write, such as 10B (default: the least that keeps the weights and holds every document)",
    )
    parser.add_argument(
        "--set",
        type=_parse_weight,
        action="append",
        default=[],
        metavar="weights.SOURCE=N",
        help="replace a source's weight",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="seeds the shuffle (default: 0)")


def run(args: argparse.Namespace) -> None:
    """Runs `corpusmill export-data`."""
    from corpusmill.corpus.export.exporting import export_data

    export = export_data(args.corpus, args.format, args.out, tokens=args.tokens, weights=dict(args.set), seed=args.seed)
    summary = export.summary
    rows = [
        [
            name,
            f"{counts.documents:,}",
            f"{counts.size:,}",
            f"{summary.shares[name]:.1%}",
            f"{summary.epochs[name]:,.2f}",
        ]
        for name, counts in summary.train.items()
    ]
    print_table(["source", "documents", summary.unit, "weight", "epochs"], rows, text_columns=1)
    for warning in summary.warnings:
        print_message(f"warning: {warning}")
    train, validation = (sum(counts.size for counts in split.values()) for split in (summary.train, summary.validation))
    print(
        escape_control_characters(
            f"{export.folder}: {train:,} {summary.unit} for training and {validation:,} for validation"
        )
    )


def _parse_weight(assignment: str) -> tuple[str, float]:
    key, _, value = (part.strip() for part in assignment.partition("="))
    try:
        if key.startswith("weights."):
            return key.removeprefix("weights."), float(value)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{assignment}' is not a weight; write it like weights.books=30")
