"""What a default build drops of WebOrganizer's labelled pages, and the chain's CPU time beside the published rules'.

python benchmarks/default_chain.py [--weights FILE]

Only the odd rows are built. The rules were tuned on the even rows, and the classifier is trained again on those.
sensitive_texts.txt has model-written texts on sexual health and gambling law, which are never trained on.
"""

import argparse
import json
import runpy
import tempfile
import time
from collections import Counter
from compression import zstd
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from data_option import add_data_option

from corpusmill.corpus.filters.chain import apply_filters
from corpusmill.corpus.filters.settings import PUBLISHED_FILTERS, WEB_CHAIN, Garbled, LanguageSettings, Pii, Spam
from corpusmill.corpus.filters.spam import scoring
from corpusmill.pipelines.build import build

PROTECTED_FORMATS = ("Academic Writing", "Knowledge Article", "News Article", "Tutorial", "Docs.")
TRAINING_SCRIPT = Path(__file__).resolve().parents[1] / "tools" / "train_spam_classifier.py"
SENSITIVE_TEXTS_PATH = Path(__file__).with_name("sensitive_texts.txt")


def list_groups(page):
    """Returns the names of the rows of the result that `page` counts in."""
    is_adult, is_spam = page["topic"] == "Adult", page["format"] == "Spam / Ads"
    is_protected = page["format"] in PROTECTED_FORMATS
    groups = {"adult": is_adult, "spam": is_spam, "protected formats": is_protected, "all": True}
    groups |= {page["format"]: is_protected, "health": page["topic"] == "Health" and not is_spam}
    return [name for name, is_member in groups.items() if is_member]


def build_corpus(pages, directory):
    """Returns the drop reason of each of `pages`, or None where it is kept."""
    rows = ({"id": str(index), "url": page["url"], "text": page["text"]} for index, page in enumerate(pages))
    (directory / "pages.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    recipe = {"sources": {"web": {"paths": str(directory / "pages.jsonl"), "filters": "default"}}}
    build(recipe, directory / "corpus", until="documents", runner="in-process")  # in this process, for the weights
    verdicts = pq.read_table(list((directory / "corpus" / "verdicts").rglob("*.parquet"))).to_pylist()
    reason_by_id = {row["record_id"]: row["reason"] for row in verdicts}
    return [reason_by_id[str(index)] for index in range(len(pages))]


def print_drops(pages, reasons):
    counts_by_group = {}
    for page, reason in zip(pages, reasons, strict=True):
        for group in list_groups(page):
            counts_by_group.setdefault(group, Counter())[reason] += 1
    print(f"{'':20}{'pages':>6}{'dropped':>9}{'by rules':>10}{'by classifier':>15}")
    for group, counts in sorted(counts_by_group.items(), key=lambda item: (not item[0].islower(), item[0])):
        total, by_classifier = counts.total(), sum(counts[reason] for reason in scoring.REASONS)
        dropped = total - counts[None]
        by_rules = dropped - by_classifier - counts["duplicate"]
        print(f"{group:20}{total:6}{dropped / total:9.1%}{by_rules / total:10.1%}{by_classifier / total:15.1%}")


def print_sensitive_drops():
    """Prints the classifier's drops alone, because many of the texts are under the default `min_words`."""
    texts = SENSITIVE_TEXTS_PATH.read_text(encoding="utf-8").splitlines()
    scores = scoring.score_texts(pa.array(texts), np.full(len(texts), "en"))
    drop_count = (scores.max(axis=1) >= Spam().max_score).sum()
    print(f"{SENSITIVE_TEXTS_PATH.name}: {drop_count} of {len(texts)} dropped by the classifier")


def print_cpu_times(pages):
    texts = pa.array([page["text"] for page in pages], pa.large_string())
    for name, chain in {"default": WEB_CHAIN, "published": (Garbled(), *PUBLISHED_FILTERS, Pii())}.items():
        for batch in (texts[:200], texts):  # the first pass loads the kernels
            start = time.process_time()
            for offset in range(0, len(batch), 1000):
                chunk = batch[offset : offset + 1000]
                apply_filters(chunk, pa.nulls(len(chunk), pa.string()), chain, None, LanguageSettings())
        print(f"{name} chain: {texts.nbytes / 1e6 / (time.process_time() - start):.1f} MB for each CPU second")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_data_option(parser)
    parser.add_argument("--weights", type=Path, help="the output of tools/train_spam_classifier.py --even-rows")
    args = parser.parse_args()

    with zstd.open(args.data / "text" / "weborganizer.jsonl.zst", "rt", encoding="utf-8") as lines:
        pages = [json.loads(line) for line in lines][1::2]
    with tempfile.TemporaryDirectory() as directory:
        scoring.WEIGHTS_PATH = args.weights or Path(directory) / "weights.npz"
        if not args.weights:
            runpy.run_path(str(TRAINING_SCRIPT))["train_classifier"](args.data, scoring.WEIGHTS_PATH, row_step=2)
        print_drops(pages, build_corpus(pages, Path(directory)))
        print_sensitive_drops()
        print_cpu_times(pages)


if __name__ == "__main__":
    main()
