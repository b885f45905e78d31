"""Compare tokenizers on the same text: compression, unknown tokens and how each splits an example."""

import argparse
import json
from typing import Any

from corpusmill.cli.stats import escape_line, print_table
from corpusmill.cli.terminal import escape_control_characters, print_message

_BAR_WIDTH = 20
_EXAMPLE_SEGMENTS = 40
_FORMAT_BY_METRIC = {
    "bytes_per_token": ("bytes/token", ".2f"),
    "characters_per_token": ("chars/token", ".2f"),
    "tokens_per_word": ("tokens/word", ".2f"),
    "unknown_rate": ("unknown", ".2%"),
    "byte_fallback_rate": ("byte fallback", ".2%"),
    "vocabulary_usage": ("ids used", ".1%"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument(
        "tokenizers", nargs="+", metavar="TOKENIZER", help="a corpus, a model, a vocabulary file or a Hugging Face name"
    )
    parser.add_argument(
        "--text", action="extend", nargs="+", required=True, metavar="FILE", help="held-out text that a source can read"
    )
    parser.add_argument("--example", metavar="TEXT", help="a text to split; by default, the first document's start")
    parser.add_argument("--out", metavar="PAGE", help="also write a page with plots, such as tokenizers.html")
    parser.add_argument("--json", action="store_true", help="print every figure as JSON")


def run(args: argparse.Namespace) -> None:
    """Prints the comparison."""
    from corpusmill.corpus.report.tokenizer_comparison import compare_tokenizers

    comparison = compare_tokenizers(args.tokenizers, args.text, example=args.example, out=args.out)
    if args.json:
        print(escape_control_characters(json.dumps(comparison, ensure_ascii=False)))
    else:
        _print_metrics(comparison["tokenizers"])
        for entry in comparison["tokenizers"]:
            segments = entry["example"] if args.example else entry["example"][:_EXAMPLE_SEGMENTS]
            print(f"\n{escape_line(entry['name'])}: {entry['kind']}, {entry['vocab_size']:,} ids")
            print("|".join(escape_line(text) + f"({len(ids)})" * (len(ids) > 1) for text, ids in segments if ids))
    if args.out:
        print_message(f"wrote the plots to {args.out}")


def _print_metrics(entries: list[dict[str, Any]]) -> None:
    groups = list(zip(*(entry["texts"] for entry in entries), strict=True))
    if len(groups) > 1:
        groups.append(tuple(entry | {"file": "(all)", "language": ""} for entry in entries))
    max_bytes_per_token = max(metrics["bytes_per_token"] or 0 for group in groups for metrics in group) or 1
    rows = [
        [
            metrics["file"],
            metrics["language"],
            entry["name"],
            "#" * round(_BAR_WIDTH * (metrics["bytes_per_token"] or 0) / max_bytes_per_token),
            *(
                "-" if metrics[key] is None else format(metrics[key], spec)
                for key, (_, spec) in _FORMAT_BY_METRIC.items()
            ),
            "" if entry is entries[0] else _format_difference(metrics),
        ]
        for group in groups
        for entry, metrics in zip(entries, group, strict=True)
    ]
    titles = [title for title, _ in _FORMAT_BY_METRIC.values()]
    print_table(["file", "language", "tokenizer", "", *titles, "tokens vs first"], rows, text_columns=4)


def _format_difference(metrics: dict[str, Any]) -> str:
    ratio, error = metrics["relative_tokens"], metrics["relative_tokens_error"]
    return "-" if ratio is None else f"{ratio - 1:+.1%}" + ("" if error is None else f" ± {error:.1%}")
