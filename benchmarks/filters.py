"""The filters' agreement with datatrove and lid.176, and their fairness to Chinese and Japanese.

python benchmarks/filters.py --peer PEER/bin/python [--lid lid.176.ftz]
"""

import argparse
import collections
import json
import subprocess
import tempfile
from compression import zstd
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash
from data_option import add_data_option

from corpusmill.corpus.filters.chain import apply_filters
from corpusmill.corpus.filters.language import identify_languages
from corpusmill.corpus.filters.settings import PUBLISHED_FILTERS, WEB_CHAIN, LanguageSettings
from corpusmill.corpus.text.language_codes import normalize_language_code

# UTF-8 bytes: a translation takes about as many in Chinese or Japanese as in English, but far fewer characters.
LENGTH_BOUNDS = (500, 1000, 2000, 5000, 20_000, 200_000)


def read_texts(data, name):
    with zstd.open(data / "text" / f"{name}.jsonl.zst", "rt", encoding="utf-8") as lines:
        return [json.loads(line)["text"] for line in lines]


def run_chain(texts, chain):
    return apply_filters(pa.array(texts), pa.nulls(len(texts), pa.string()), chain, None, LanguageSettings())


def sample_english_texts(data, seed):
    """1,000 texts: main text of web pages, raw crawl text, OpenWebText and Wikipedia."""
    pages = pq.read_table(data / "pages" / "wcxb.parquet", columns=["gold"])["gold"].drop_null().to_pylist()
    crawl = read_texts(data, "cc-2019-30-dolma") + read_texts(data, "cc-2025-snippets")
    sample = []
    for texts, count in (
        (pages, 400),
        (crawl, 250),
        (read_texts(data, "openwebtext"), 200),
        (read_texts(data, "wikipedia-en"), 150),
    ):
        texts = sorted(texts, key=lambda text: xxhash.xxh3_64_intdigest(text.encode(), seed))[: 4 * count]
        languages, scores = identify_languages(pa.array(texts), LanguageSettings())
        sample += [texts[row] for row in np.flatnonzero((languages == "en") & (scores >= 0.65))[:count]]
    return sample


def compute_peer_verdicts(python, texts, cache):
    script, payload = Path(__file__).with_name("filters_peer.py"), json.dumps(texts).encode()
    path = cache / f"datatrove-{xxhash.xxh3_64_hexdigest(payload + script.read_bytes() + python.encode())}.json"
    if not path.exists():
        # -P, or this directory's scripts would shadow the peer's modules.
        path.write_bytes(
            subprocess.run([python, "-P", script], input=payload, stdout=subprocess.PIPE, check=True).stdout
        )
    return json.loads(path.read_bytes())


def print_agreement(texts, peer):
    print(f"\nAgreement with datatrove on {len(texts)} English documents")
    verdicts = peer["reasons"]
    gopher = [
        one or other for one, other in zip(verdicts["gopher_repetition"], verdicts["gopher_quality"], strict=True)
    ]
    for name, peer_results in {"gopher": gopher, **verdicts}.items():
        steps = [step for step in PUBLISHED_FILTERS if step.name.startswith(name) or name == "chain"]
        results = run_chain(texts, steps)["reason"].to_pylist()
        differing = collections.Counter(
            f"only ours: {reason}" if reason else f"only theirs: {peer_reason}"
            for reason, peer_reason in zip(results, peer_results, strict=True)
            if bool(reason) != bool(peer_reason)
        )
        short_count = sum(
            bool(a) != bool(b) and len(text.split()) < 50
            for a, b, text in zip(results, peer_results, texts, strict=True)
        )
        long_count = sum(len(text.split()) >= 50 for text in texts)
        agreement = 1 - differing.total() / len(texts)
        print(f"{name:18} {agreement:.1%}  kept {results.count(None)}, theirs {peer_results.count(None)}")
        print(f"    {differing.total()} differ, {short_count} of them under 50 words: {dict(differing)}")
        print(f"    {1 - (differing.total() - short_count) / long_count:.1%} on the {long_count} of 50 words or more")


def print_keep_rates(data):
    print(f"\nShare kept by the default chain (documents), by UTF-8 bytes between {LENGTH_BOUNDS}")
    for name in ("wikipedia-en", "wikipedia-zh-cmrc", "wikipedia-zh-drcd", "wikipedia-ja", "aozora"):
        table = run_chain(texts := read_texts(data, name), WEB_CHAIN)
        kept = table["reason"].is_null().to_numpy()
        bands = np.digitize(pc.binary_length(pa.array(texts)), LENGTH_BOUNDS)
        cells = [kept[bands == band] for band in range(1, len(LENGTH_BOUNDS))]
        print(f"{name:18}", *(f"{cell.mean():5.0%} ({len(cell):4})" if len(cell) >= 10 else " " * 12 for cell in cells))
        reasons = collections.Counter(table["reason"].filter((bands > 0) & (bands < len(LENGTH_BOUNDS))).to_pylist())
        print("   ", {reason: count for reason, count in reasons.most_common(5) if reason})


def print_language_agreement(data, model_path):
    import fasttext

    model = fasttext.load_model(model_path)
    texts = [text for name in ("cc-2019-30-dolma", "cc-2025-snippets") for text in read_texts(data, name)]
    texts += read_texts(data, "hplt2-en-zh-ja")[::4]
    labels, scores = model.predict([text.replace("\n", " ") for text in texts])
    peer_results = np.array([normalize_language_code(label[0].removeprefix("__label__")) for label in labels])
    is_same = identify_languages(pa.array(texts), LanguageSettings())[0] == peer_results
    is_confident = np.array(scores)[:, 0] >= 0.65
    print(f"\nLanguage agrees with fastText on {is_same.mean():.1%} of {len(texts)} crawled texts,")
    print(f"and on {is_same[is_confident].mean():.1%} of the {is_confident.sum()} that fastText scores at 0.65 or more")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a Python that has datatrove and spacy")
    parser.add_argument("--lid", help="fastText's lid.176 model")
    add_data_option(parser)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()), help="keeps the peer's verdicts")
    parser.add_argument("--seed", type=int, default=0, help="picks the English sample")
    args = parser.parse_args()

    english = sample_english_texts(args.data, args.seed)
    if args.peer:
        print_agreement(english, compute_peer_verdicts(args.peer, english, args.cache))
    print_keep_rates(args.data)
    if args.lid:
        print_language_agreement(args.data, args.lid)


if __name__ == "__main__":
    main()
