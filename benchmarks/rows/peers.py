"""The peers and baselines of the corpus rows. Each imports its own libraries, which may be in another environment."""

import bz2
import io
import json
import os
import re
import tempfile
from collections import deque
from functools import partial
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

VOCAB_SIZE, BATCH_SIZE, LENGTH = 8192, 64, 2048
WORDS = [f"{start}{end}" for start in ("spam", "junk mail", "casino ", "广告", "スパム") for end in range(80)]
HOSTS = [f"site{index}.example" for index in range(0, 5000, 7)]
FASTTEXT = {"dim": 16, "bucket": 200_000, "epoch": 25, "lr": 0.5, "wordNgrams": 2}  # better here than its defaults

os.environ.update(TOKENIZERS_PARALLELISM="false", LITDATA_DISABLE_VERSION_CHECK="1")


def read_texts(path, field="text"):
    return [json.loads(line)[field] for line in Path(path).read_bytes().splitlines()]


def build_classes(path, count=None):
    """Returns two separable classes: the texts of `path`, and the same texts reversed."""
    texts = read_texts(path)[:count]
    return texts, [text[::-1] for text in texts]


def _create_directory(path):
    return tempfile.mkdtemp(dir=Path(path).parent)


def prepare_warcio(path):
    from warcio.archiveiterator import ArchiveIterator

    def run_baseline():
        with open(path, "rb") as stream:
            deque((record.content_stream().read() for record in ArchiveIterator(stream)), 0)

    return run_baseline


def _read_fastwarc_bodies(path):
    from fastwarc.warc import ArchiveIterator

    with open(path, "rb") as stream:
        yield from (record.reader.read() for record in ArchiveIterator(stream))


def prepare_fastwarc(path):
    return lambda: deque(_read_fastwarc_bodies(path), 0)


def prepare_fastwarc_texts(path):
    """Gives what a record of corpusmill has: the decoded text, the URL, the date and the id."""
    from fastwarc.warc import ArchiveIterator

    def read_texts_and_metadata():
        with open(path, "rb") as stream:
            for record in ArchiveIterator(stream):
                url, date = record.headers.get("WARC-Target-URI"), record.headers.get("WARC-Date")
                yield record.reader.read().decode(errors="replace"), url, date, record.record_id

    return lambda: deque(read_texts_and_metadata(), 0)


def prepare_arrow_reader(path):
    """Parses on one thread, and makes no Python objects."""
    from pyarrow import csv
    from pyarrow import json as arrow_json

    options = {"use_threads": False, "block_size": 1 << 22}
    if path.endswith(".csv"):
        reader = partial(csv.open_csv, path, csv.ReadOptions(**options), csv.ParseOptions(newlines_in_values=True))
    else:
        reader = partial(arrow_json.open_json, path, arrow_json.ReadOptions(**options))
    return lambda: deque(reader(), 0)


def prepare_datatrove_reader(path, name):
    from datatrove.pipeline import readers

    return lambda: deque(getattr(readers, name)(str(Path(path).parent), glob_pattern=Path(path).name).run(), 0)


def prepare_standard_library(path):
    import csv

    def run_baseline():
        if path.endswith((".txt", ".html")):
            return deque((file.read_text("utf-8") for file in sorted(Path(path).parent.iterdir())), 0)
        with open(path, encoding="utf-8", newline="") as stream:
            return (
                json.load(stream) if path.endswith(".json") else deque(csv.DictReader(stream, dialect="excel-tab"), 0)
            )

    return run_baseline


def prepare_lines(path):
    def run_baseline():
        with open(path, encoding="utf-8") as lines:
            deque(lines, 0)

    return run_baseline


def _read_wiki_markup(path):
    from xml.etree.ElementTree import iterparse

    with bz2.open(path) as stream:
        return [element.text or "" for _, element in iterparse(stream) if element.tag.endswith("}text")]


def prepare_element_tree(path):
    return partial(_read_wiki_markup, path)


def prepare_mwparserfromhell(path):
    from mwparserfromhell import parse

    articles = _read_wiki_markup(path)
    return lambda: [parse(markup).strip_code() for markup in articles]


def _extract_with_resiliparse(page):
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.encoding import bytes_to_str

    return extract_plain_text(bytes_to_str(page), main_content=True)


def prepare_resiliparse(path):
    pages = list(_read_fastwarc_bodies(path))
    return lambda: list(map(_extract_with_resiliparse, pages))


def print_pages(path):
    for page in _read_fastwarc_bodies(path):
        print(json.dumps({"text": _extract_with_resiliparse(page)}, ensure_ascii=False))


def prepare_fasttext_language(path, model):
    import fasttext

    return partial(fasttext.load_model(model).predict, [text[:1000].replace("\n", " ") for text in read_texts(path)])


def prepare_datatrove_filter(path, name):
    from datatrove.data import Document
    from datatrove.pipeline.formatters import PIIFormatter
    from filters_peer import FILTERS

    if name == "pii":
        return partial(list, map(PIIFormatter().format, read_texts(path)))
    return partial(list, map(FILTERS[name].filter, [Document(text, id="") for text in read_texts(path)]))


def prepare_word_pattern(path):
    """Matches a word list with one regular expression, as C4 does."""
    pattern = re.compile(rf"(?:\W|^)({'|'.join(map(re.escape, WORDS))})(?:\W|$)")
    return partial(list, map(pattern.search, map(str.lower, read_texts(path))))


def prepare_host_set(path):
    hosts, urls = set(HOSTS), read_texts(path, "url")
    return lambda: [urlsplit(f"{url}?{id(hosts)}").hostname in hosts for url in urls]  # urlsplit has a cache


def train_fasttext_baseline(positives, negatives, language, seed, scratch):
    """Trains fastText on words, or on characters unless `language` is English. Returns a function that scores texts."""
    import fasttext
    import numpy as np

    def format_line(text):
        return " ".join(text.split() if language == "en" else "".join(text.split()))

    lines = [
        f"__label__{label} {format_line(text)}\n"
        for label, texts in (("good", positives), ("bad", negatives))
        for text in texts
    ]
    np.random.default_rng(seed).shuffle(lines)
    (scratch / "plain.txt").write_text("".join(lines), "utf-8")
    model = fasttext.train_supervised(str(scratch / "plain.txt"), **FASTTEXT, thread=1, seed=seed, verbose=0)

    def score_texts(texts):
        predictions = zip(*model.predict(list(map(format_line, texts)), k=2), strict=True)
        return np.array([probabilities[labels.index("__label__good")] for labels, probabilities in predictions])

    return score_texts


def prepare_fasttext_training(path):
    return partial(train_fasttext_baseline, *build_classes(path), "en", 0, Path(_create_directory(path)))


def prepare_fasttext_scoring(path):
    return partial(
        train_fasttext_baseline(*build_classes(path, 30), "en", 0, Path(_create_directory(path))), read_texts(path)
    )


def prepare_datatrove_dedup(path):
    from dedup_datatrove import main

    os.link(path, Path(directory := _create_directory(path), "documents.jsonl"))
    return partial(main, directory, _create_directory(path), 1)


def prepare_ngram_set(path, benchmark):
    def list_ngrams(text):
        words = re.findall(r"\w+", text.lower())
        return zip(*(words[start:] for start in range(13)), strict=False)

    def run_baseline():
        benchmark_ngrams = {ngram for item in read_texts(benchmark) for ngram in list_ngrams(item)}
        return [benchmark_ngrams.isdisjoint(list_ngrams(text)) for text in texts]

    texts = read_texts(path)
    return run_baseline


def prepare_library_trainer(path, tokenizer_type):
    import sentencepiece
    import tokenizers

    texts = read_texts(path)
    if tokenizer_type != "unigram":
        tokenizer = (
            tokenizers.ByteLevelBPETokenizer() if tokenizer_type == "bpe" else tokenizers.BertWordPieceTokenizer()
        )
        return partial(tokenizer.train_from_iterator, texts, VOCAB_SIZE, show_progress=False)
    lines = (line for text in texts for line in text.splitlines())
    options = {"vocab_size": VOCAB_SIZE, "hard_vocab_limit": False, "num_threads": 8, "minloglevel": 2}
    return partial(
        sentencepiece.SentencePieceTrainer.train, sentence_iterator=lines, model_writer=io.BytesIO(), **options
    )


def prepare_datatrove_shards(path):
    import pyarrow as pa
    import pyarrow.parquet as pq
    from datatrove.pipeline.readers import ParquetReader
    from datatrove.pipeline.tokens import DocumentTokenizer
    from huggingface_hub import hf_hub_download

    pq.write_table(
        pa.table({"text": read_texts(path)}), Path(directory := _create_directory(path), "documents.parquet")
    )
    vocabulary = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    tokenizer = DocumentTokenizer(
        _create_directory(path), vocabulary, eos_token="<|endoftext|>", shuffle_documents=False
    )
    return lambda: tokenizer.run(ParquetReader(directory, read_metadata=False).run())


def _prepare_second_epoch(rows):
    """Uses no DataLoader, which is fastest. A batch is contiguous int64 inputs and targets, as in corpusmill."""
    import numpy as np
    import torch

    def read_epoch():
        samples = (sample for sample in rows())  # islice would start litdata's iterator afresh each time
        while batch := list(islice(samples, BATCH_SIZE)):
            tokens = np.stack(batch)
            tuple(map(torch.from_numpy, np.stack([tokens[:, :-1], tokens[:, 1:]], dtype=np.int64)))

    read_epoch()
    return read_epoch


def prepare_litdata(corpus, window):
    """A window of "auto" keeps runs of 256 neighbouring rows together."""
    import numpy as np
    from litdata import StreamingDataset, TokensLoader
    from litdata.streaming import Cache

    cache = Cache(directory := _create_directory(corpus), chunk_bytes="64MB", item_loader=TokensLoader(LENGTH + 1))
    for index, row in enumerate(np.load(Path(corpus, "rows.npy"), mmap_mode="r")):
        cache[index] = np.array(row)
    cache.done()
    cache.merge()
    dataset = StreamingDataset(
        directory, item_loader=TokensLoader(LENGTH + 1), shuffle=True, item_shuffle_window=window
    )
    return _prepare_second_epoch(lambda: dataset)


def prepare_mosaic(corpus):
    import numpy as np
    from streaming import MDSWriter, StreamingDataset

    rows = np.load(Path(corpus, "rows.npy"), mmap_mode="r")
    with MDSWriter(
        out=(directory := _create_directory(corpus)), columns={"tokens": "bytes"}, size_limit="64mb"
    ) as writer:
        for row in rows:
            writer.write({"tokens": row.tobytes()})
    dataset = StreamingDataset(local=directory, batch_size=BATCH_SIZE, shuffle=True, predownload=len(rows))
    return _prepare_second_epoch(lambda: (np.frombuffer(sample["tokens"], rows.dtype) for sample in dataset))


def prepare_hf_dataset(corpus):
    """Reads rows that were packed beforehand, in a random order."""
    import datasets
    import numpy as np

    rows = np.load(Path(corpus, "rows.npy")).astype(np.int32)
    dataset = datasets.Dataset.from_dict({"input_ids": rows, "labels": rows}).shuffle(0).with_format("torch")
    return lambda: deque(map(dataset.__getitem__, range(len(dataset))), 0)
