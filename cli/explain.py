"""Show what happened to a page and why, or list the documents in a step of a run."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corpusmill.cli.sample import format_excerpt, format_measurement
from corpusmill.cli.terminal import escape_line, print_table
from corpusmill.corpus.errors import UserError

if TYPE_CHECKING:
    from corpusmill.corpus.inspection.explaining import Explanation, StageVerdict

_EXCERPT_CHARACTERS = 500


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.usage = "%(prog)s DIR URL_OR_ID [--json]\n       %(prog)s RUN --step N [--data DIR] [--json]"
    parser.add_argument("directory", metavar="DIR|RUN", help="a finished build, or a pretraining run")
    parser.add_argument(
        "url_or_id", nargs="?", metavar="URL_OR_ID", help="a URL, a document's id, or a record's own id"
    )
    parser.add_argument("--step", type=int, metavar="N", help="of a run, counted from 1 as in metrics.jsonl")
    parser.add_argument("--data", metavar="DIR", help="the run's corpus, if it has moved")
    parser.add_argument("--json", action="store_true", help="print a JSON list")


def run(args: argparse.Namespace) -> None:
    """Explains a record of a corpus, or a step of a run."""
    is_run = Path(args.directory, "run.json").expanduser().is_file()
    if is_run and args.step is None and (args.url_or_id or "").isdecimal():
        args.step, args.url_or_id = int(args.url_or_id), None
    if (args.step is None) == (args.url_or_id is None) or (is_run and args.step is None):
        raise UserError("give either a corpus and a URL or id, or a run and --step N")
    (_explain_page if args.step is None else _explain_step)(args)


def _explain_page(args: argparse.Namespace) -> None:
    from corpusmill.corpus.inspection.explaining import explain

    explanations = explain(args.directory, args.url_or_id)
    if args.json:
        print(json.dumps([asdict(explanation) for explanation in explanations], indent=1))
        return
    if len(explanations) > 1:
        print(
            f"{len(explanations):,} records, of which {sum(explanation.kept for explanation in explanations):,} kept\n"
        )
    print("\n\n".join(map(_format_explanation, explanations)))


def _format_explanation(page: "Explanation") -> str:
    fields = [
        ("url", page.url),
        ("source", page.source),
        ("file", f"{page.file}, offset {page.offset}"),
        ("record", ", ".join(filter(None, [page.record_id, page.date]))),
        *(line for stage in page.stages for line in _iterate_stage_lines(page, stage)),
    ]
    for location in page.places:
        fields.append(("piece", location.id if location.id != page.id else None))
        fields.append(("document", f"{location.documents_file}, row {location.documents_row}"))
        fields.append(("shard", location.shard and f"{location.shard}, row {location.shard_row}"))
    lines = [f"{page.id}: {'kept' if page.kept else f'dropped as {page.reason}'}"]
    lines += (f"  {label:18} {value}" for label, value in fields if value)
    text = f"\n{format_excerpt(page.text, _EXCERPT_CHARACTERS, page.truncated)}" if page.text else ""
    return "\n".join(map(escape_line, lines)) + text


def _iterate_stage_lines(page: "Explanation", stage: "StageVerdict") -> Iterator[tuple[str, str | None]]:
    """Yields (label, text) lines: the stage's verdict, then its checks, its edits and the duplicate's original."""
    details = [f"DROPPED as {stage.reason}" if stage.reason else stage.verdict]
    if stage.stage == "extract" and not stage.reason:
        details.append(f"{page.bytes:,} bytes of {'sampled ' * (page.reason == 'language_precheck')}text")
    if stage.stage == "language":
        details.append(", ".join(filter(None, [page.language, stage.reason and page.detail])))
    elif stage.reason and page.detail:
        details.append(page.detail)
    details += [_format_column(name, value) for name, value in stage.columns.items()]
    yield stage.stage, "; ".join(filter(None, [*details, format_measurement(stage.value, stage.threshold)]))
    for check in stage.checks:
        yield (
            "",
            f"  {check.rule.removeprefix(f'{stage.stage}_'):26} {format_measurement(check.value, check.threshold)}",
        )
    for rule, count in stage.edits.items():
        yield "", f"  edited by {rule}: {count:,} change{'s' * (count != 1)}"
    if "duplicate_of" in stage.columns and (original := page.duplicate_of):
        yield "duplicate of", f"{original.id} in {original.source}: {original.file}, offset {original.offset}"
        yield "", original.url


def _format_column(name: str, value: Any) -> str:
    """Returns the text for one value of a step, or "" if another line shows it."""
    if name == "copies":
        return f"{value - 1:,} dropped as its duplicates" if value > 1 else ""
    if name == "benchmark":
        return f"matches {value}"
    if name in ("duplicate_of", "similarity"):
        return ""
    return f"{name} {value:.6g}" if isinstance(value, float) else f"{name} {value}"


def _explain_step(args: argparse.Namespace) -> None:
    from corpusmill.corpus.inspection.explaining import find_origins
    from corpusmill.trainer.batch_documents import batch_documents

    corpus, rows = batch_documents(args.directory, args.step, args.data)
    origins = {
        name: asdict(origin)
        for name, origin in find_origins(corpus, [document_id for row in rows for document_id in row.ids]).items()
    }
    entries = [
        {"row": row.row, "id": document_id, "source": row.source} | origins.get(document_id, {})
        for row in rows
        for document_id in row.ids
    ]
    if args.json:
        print(json.dumps(entries, indent=1))
        return
    locations = {name: origin["url"] or "{file}, offset {offset}".format(**origin) for name, origin in origins.items()}
    table = [[str(row.row), row.source, name, locations.get(name, "")] for row in rows for name in row.ids]
    print_table(["row", "source", "id", "from"], table, text_columns=4)
