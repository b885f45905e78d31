"""The share of a build's CPU time that goes into statistics, verdicts and the report.

    python benchmarks/inspection.py RECIPE
    python benchmarks/inspection.py TEXT.jsonl.zst --until documents

TEXT is English prose, from which documents of 250 bytes are made, each with a URL: the worst case, since the cost is
for each record. The stages run in this process without Beam, whose own time would only lower the share.
The times of `stats` and `explain` on five million documents are rows of all_features.py.
"""

import argparse
import functools
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random

import orjson
from dedup import COPY_SHARE, FILES, SHORT_RUNS, read_text_chunks

DOMAINS = 300_000

seconds: Counter[str] = Counter()


def create_url(index: int) -> str:
    return f"https://www.site{index % DOMAINS}.example/articles/{index}/a-title-of-the-usual-length"


def write_documents(directory: Path, text_file: Path, count: int) -> Path:
    """Returns the recipe. A copy is the document before it with one more word."""
    random, runs, text = Random(0), read_text_chunks(text_file), ""
    for file in range(FILES):
        with (directory / f"{file}.jsonl").open("wb") as lines:
            for index in range(file, count, FILES):
                is_copy = text and random.random() < COPY_SHARE
                text = f"{text} {index}" if is_copy else " ".join(random.choices(runs, k=SHORT_RUNS))
                lines.write(orjson.dumps({"id": str(index), "url": create_url(index), "text": text}) + b"\n")
    (directory / "recipe.yaml").write_text("sources:\n  text: {paths: ['*.jsonl']}\n")
    return directory / "recipe.yaml"


def add_timer(label: str, function: Callable) -> Callable:
    @functools.wraps(function)
    def call_timed(*arguments, **options):
        start = time.process_time()
        result = function(*arguments, **options)
        seconds[label] += time.process_time() - start
        return result

    return call_timed


def patch_timers() -> None:
    from corpusmill.corpus.filters import chain
    from corpusmill.pipelines.stages import documents, filter, summary, verdicts

    for owner, name, label in [
        (chain.VerdictRecorder, "record_rule", "each rule's values"),
        (chain.VerdictRecorder, "to_columns", "each rule's values"),
        (filter, "_write_records", "the filter stage's row for each record"),
        (documents, "write_locations", "each document's location"),
        (verdicts, "write_verdict_files", "verdicts and their summaries"),
        (summary, "add_statistics", "merging the summaries"),
    ]:
        setattr(owner, name, add_timer(label, getattr(owner, name)))


def run_build(recipe: Path, out: Path, until: str) -> None:
    from corpusmill.pipelines import build as build_module

    build_module.write_corpus_report = add_timer("report.html", build_module.write_corpus_report)
    build_module.build(recipe, out, runner="in-process", until=until, progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, metavar="RECIPE|TEXT")
    parser.add_argument("--documents", type=int, default=200_000, help="made from TEXT")
    parser.add_argument("--until", choices=["documents", "tokenizer", "shards"], default="shards")
    args = parser.parse_args()
    patch_timers()
    with tempfile.TemporaryDirectory() as scratch:
        is_text = args.file.suffix == ".zst"
        recipe = write_documents(Path(scratch), args.file, args.documents) if is_text else args.file
        add_timer("the build", run_build)(recipe, Path(scratch, "out"), args.until)
    total_seconds = seconds.pop("the build")
    print(f"the build until {args.until}: {total_seconds:.1f} CPU seconds")
    for label, own in [*seconds.items(), ("statistics in all", seconds.total())]:
        print(f"{label:40}{own:7.2f} s {own / total_seconds:6.1%}")


if __name__ == "__main__":
    main()
