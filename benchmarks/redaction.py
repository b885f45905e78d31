"""Redaction's recall on labelled contact pages, its changes to text that has little to redact, and its CPU time.

python benchmarks/redaction.py [--show-misses] [SET ...]
"""

import argparse
import json
import time
from collections import Counter
from compression import zstd

import pyarrow as pa
import pyarrow.parquet as pq
from data_option import add_data_option

from corpusmill.corpus.extraction.main_text import extract_main_text
from corpusmill.corpus.filters.settings import Pii
from corpusmill.corpus.redaction.masking import find_spans, mask_pii

CATEGORY_BY_LABEL = {"EMAIL": "email", "TEL": "phone", "FAX": "phone"}
DEFAULT_SETS = (
    *(f"text/wikipedia-{name}.jsonl.zst" for name in ("en", "ja", "zh-cmrc", "zh-drcd")),
    "more-pages/technical.parquet",
    *(f"tasks/gsm8k/{split}.jsonl.zst" for split in ("train", "test")),
)
TIMED_SET = "text/c4-en.jsonl.zst"


def read_rows(path):
    with zstd.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def read_texts(path):
    if path.suffix == ".parquet":
        pages = pq.read_table(path, columns=["html"])["html"].cast(pa.large_binary()).to_pylist()
        return [extract_main_text(page, "text/html; charset=utf-8") for page in pages]
    return [row.get("text") or "\n".join(map(str, row.values())) for row in read_rows(path)]


def print_recall(path, show_misses):
    """A labelled span counts as found if every digit of a number, or every character of an address, is replaced."""
    rows = read_rows(path)
    spans_by_row = {index: spans for index, _, spans in find_spans(pa.array([row["text"] for row in rows]))}
    labelled_counts, found_counts = Counter(), Counter()
    for index, row in enumerate(rows):
        replaced = {position for span in spans_by_row.get(index, ()) for position in range(span.start, span.stop)}
        for labelled in row["spans"]:
            if not (category := CATEGORY_BY_LABEL.get(labelled["label"])):
                continue
            is_sensitive = str.isdigit if category == "phone" else str.isalnum
            positions = {n for n in range(labelled["start"], labelled["end"]) if is_sensitive(row["text"][n])}
            is_found = bool(positions) and positions <= replaced
            labelled_counts[labelled["label"]] += 1
            found_counts[labelled["label"]] += is_found
            if show_misses and not is_found:
                print("  missed", repr(row["text"][max(0, labelled["start"] - 20) : labelled["end"] + 5]))
    for label, count in labelled_counts.items():
        print(f"{label}: recall {found_counts[label] / count:.3f} ({found_counts[label]} of {count})")


def print_changes(path):
    texts = read_texts(path)
    changes = list(find_spans(pa.array(texts)))
    print(f"{path.name}: {len(changes)} of {len(texts)} documents are changed")
    for index, text, spans in changes:
        for start, stop, category in spans:
            print(
                f"  {index} {category}",
                repr(f"{text[max(0, start - 30) : start]}«{text[start:stop]}»{text[stop : stop + 15]}"),
            )


def print_cpu_time(path):
    texts = pa.array(read_texts(path), pa.large_string())
    mask_pii(texts, Pii())  # loads the kernel and the libraries' tables
    start = time.process_time()
    mask_pii(texts, Pii())
    milliseconds = (time.process_time() - start) * 1000 / len(texts)
    print(f"{path.name}: {milliseconds:.3f} ms of CPU time for a document of {texts.nbytes // len(texts)} bytes")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=DEFAULT_SETS, help="files whose changes are listed")
    add_data_option(parser)
    parser.add_argument("--show-misses", action="store_true")
    args = parser.parse_args()

    print_recall(args.data / "text/contact-pages.jsonl.zst", args.show_misses)
    for name in args.sets:
        print_changes(args.data / name)
    print_cpu_time(args.data / TIMED_SET)


if __name__ == "__main__":
    main()
