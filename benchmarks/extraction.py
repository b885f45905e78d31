"""Main-text extraction beside trafilatura: quality, cross-validated by site, and speed on one core.

python benchmarks/extraction.py PEER_PYTHON [--only quality|speed]

PEER_PYTHON is a Python with the newest trafilatura. Quality needs lightgbm, since it trains a model for each fold.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean

from data_option import add_data_option
from w3lib.encoding import html_to_unicode

from corpusmill.corpus.extraction.block_selection import select_blocks
from corpusmill.corpus.extraction.main_text import extract_main_text
from corpusmill.corpus.extraction.markdown import render_markdown

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tools"))
from labelled_pages import (
    LabelledPage,
    compute_ngram_f1,
    compute_snippet_f1,
    load_pages,
    read_held_out_rows,
)

FOLDS = 5
PEER_OPTIONS = {"trafilatura": {}, "without comments": {"include_comments": False}}
PEER = """
import json, pathlib, sys, time, trafilatura
pages = [path.read_bytes() for path in sorted(pathlib.Path(sys.argv[1]).iterdir())]
options = json.loads(sys.argv[2])
trafilatura.extract(pages[0], **options)
start = time.process_time()
texts = [trafilatura.extract(page, **options) or "" for page in pages]
json.dump({"version": trafilatura.__version__, "seconds": time.process_time() - start, "texts": texts}, sys.stdout)
"""


def run_peer(python: str, pages: list[LabelledPage], options: dict) -> dict:
    """Runs trafilatura on `pages` in the interpreter `python`. Returns its version, CPU seconds and texts."""
    with tempfile.TemporaryDirectory() as directory:
        for index, page in enumerate(pages):
            Path(directory, f"{index:06}").write_bytes(page.html)
        command = [python, "-W", "ignore", "-c", PEER, directory, json.dumps(options)]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def load_peer_texts(python: str, pages: list[LabelledPage], name: str, cache: Path | None) -> list[str]:
    """Returns trafilatura's texts for the options called `name`, from the directory `cache` if possible."""
    path = cache / f"{name}.json" if cache else None
    result = json.loads(path.read_text()) if path and path.exists() else run_peer(python, pages, PEER_OPTIONS[name])
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    print(f"{name}: version {result['version']}", file=sys.stderr)
    return result["texts"]


def extract_cross_validated(pages: list[LabelledPage]) -> list[str]:
    """Extracts each page with a classifier that was trained on no page of its site."""
    from train_extractor import make_example, train_classifier

    examples, texts = [make_example(page) for page in pages], [""] * len(pages)
    for fold in range(FOLDS):
        model = train_classifier([example for example in examples if example.source.assign_fold(FOLDS, "test") != fold])
        for index, example in enumerate(examples):
            if example.source.assign_fold(FOLDS, "test") == fold and len(example.page.blocks):
                scores = model.score_blocks(example.page, example.statistics)
                kept = select_blocks(example.page, example.statistics, scores)
                texts[index] = render_markdown(example.page, example.statistics.structures, kept)
    return texts


def has_stale_charset(html: bytes) -> bool:
    """Returns whether `html` is UTF-8 but declares another charset."""
    as_utf8 = html.decode(errors="replace")
    return "\ufffd" not in as_utf8 and html_to_unicode(None, html)[1] != as_utf8.removeprefix("\ufeff")


def report_quality(python: str, data_directory: Path, pages: list[LabelledPage], cache: Path | None) -> None:
    """Prints the table of F1 scores."""
    held_out = [
        LabelledPage(row["id"], f"{name}, held out", row["id"], None, row["html"], row["gold"], [], [])
        for name in ("cleaneval", "dragnet")
        for row in read_held_out_rows(data_directory, name, "test")
    ]
    columns = {"corpusmill": extract_cross_validated(pages) + [extract_main_text(page.html) for page in held_out]}
    pages = pages + held_out
    columns |= {name: load_peer_texts(python, pages, name, cache) for name in PEER_OPTIONS}
    groups = defaultdict(list)
    for index, page in enumerate(pages):
        if page.gold:
            groups[page.collection].append(index)
            if page.page_type:
                groups[f"{page.collection}: {page.page_type}"].append(index)
            if page.collection == "magic-html" and page.page_type == "article" and not has_stale_charset(page.html):
                groups["magic-html: article, with a true charset"].append(index)
    print(f"| Pages | Count | {' | '.join(columns)} |\n|---|---|{'---|' * len(columns)}")
    scores = [
        [compute_ngram_f1(text, page.gold) for text, page in zip(texts, pages, strict=True)]
        for texts in columns.values()
    ]
    for name, indices in sorted(groups.items()):
        means = (f"{mean(column[index] for index in indices):.3f}" for column in scores)
        print(f"| {name} | {len(indices)} | {' | '.join(means)} |")
    indices = [index for index, page in enumerate(pages) if page.collection == "trafilatura" and page.must_have]
    f1s = (compute_snippet_f1([texts[n] for n in indices], [pages[n] for n in indices]) for texts in columns.values())
    print(f"| trafilatura: snippets | {len(indices)} | {' | '.join(f'{f1:.3f}' for f1 in f1s)} |")


def report_speed(python: str, pages: list[LabelledPage]) -> None:
    """Prints the CPU time per page."""
    extract_main_text(pages[0].html)  # compiles or loads the kernels
    seconds = peer_seconds = 0.0
    for round_index in range(4):  # interleaved, so that a change in machine load affects both
        start = time.process_time()
        for page in pages[round_index::4]:
            extract_main_text(page.html)
        seconds += time.process_time() - start
        result = run_peer(python, pages[round_index::4], PEER_OPTIONS["trafilatura"])
        peer_seconds += result["seconds"]
    print(
        f"CPU ms a page over {len(pages)} pages: corpusmill {1000 * seconds / len(pages):.2f}, "
        f"trafilatura {result['version']} {1000 * peer_seconds / len(pages):.2f}: {peer_seconds / seconds:.1f}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer_python")
    parser.add_argument("--only", choices=["quality", "speed"])
    add_data_option(parser)
    parser.add_argument("--every", type=int, default=1, help="time only every Nth page")
    parser.add_argument("--cache", type=Path, help="a directory that caches trafilatura's texts between runs")
    args = parser.parse_args()
    pages = load_pages(args.data)
    if args.only != "quality":
        report_speed(args.peer_python, pages[:: args.every])
    if args.only != "speed":
        report_quality(args.peer_python, args.data, pages, args.cache)


if __name__ == "__main__":
    main()
