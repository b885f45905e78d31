"""Rows for the steps and opt-outs of a recipe, each beside the few lines that a user would otherwise write."""

import inspect
import json
import unicodedata
from collections import Counter
from functools import partial
from pathlib import Path

from rows import inputs, native, peers
from rows.harness import BenchmarkRow, Call
from rows.inference import load_peer_model
from rows.models import BERT

PAGES_PER_SITE, SPAN_WORDS, TEACHER_CHARACTERS = 50, 50, 500


def list_rows(context):
    texts, labels = partial(inputs.write_texts, context, 15), context.data / "text" / "fineweb-edu-scores.jsonl.zst"
    for name, settings, baseline, prepare_baseline in (
        ("repeated_lines", {}, "a Counter of each site's lines", prepare_line_counter),
        ("repeated_spans", {}, "a set of every 50 words, with no cutting", prepare_span_set),
        ("normalize", {"unicode": "nfkc"}, "unicodedata, which changes code too", prepare_unicodedata),
    ):
        yield BenchmarkRow(name, texts, Call(prepare_step, name, settings), {baseline: Call(prepare_baseline)})
    yield BenchmarkRow(
        "a user's step", texts, Call(prepare_user_step), {"the function alone": Call(prepare_user_function)}
    )
    yield BenchmarkRow(
        "score with a model learned from labels",
        partial(inputs.write_texts, context, 5),
        Call(prepare_regressor, labels),
        {"fastText": Call(peers.prepare_fasttext_scoring)},
    )
    yield BenchmarkRow(
        "score with a Hugging Face model",
        lambda: {f"{count} texts": [count, labels] for count in [max(2, int(64 * context.scale))]},
        Call(prepare_teacher, context.scratch / "teacher"),
        {"transformers": Call(prepare_peer_teacher, context.scratch / "teacher")},
    )
    yield BenchmarkRow(
        "read robots.txt",
        lambda: {"a Common Crawl file": context.data / "archives" / "cc-2025-51-robotstxt.warc.gz"},
        Call(prepare_exclusions),
        {"warcio and Protego, for one crawler": Call(prepare_protego)},
    )


def _read_documents(path):
    texts = peers.read_texts(path)
    return [{"text": text, "url": f"https://site{n // PAGES_PER_SITE}.example/{n}"} for n, text in enumerate(texts)]


def prepare_step(path, name, settings):
    from corpusmill.pipelines.steps.registry import load_step_types

    return native.prepare_step(path, load_step_types()[name].model_validate(settings), _read_documents(path))


def prepare_line_counter(path):
    documents = _read_documents(path)

    def remove_lines():
        pages = [(row["url"].split("/")[2], row["text"].split("\n")) for row in documents]
        counts = Counter((site, line) for site, lines in pages for line in set(lines))
        return ["\n".join(line for line in lines if counts[site, line] < 3) for site, lines in pages]

    return remove_lines


def prepare_span_set(path):
    texts = peers.read_texts(path)

    def hash_spans(words):
        return map(hash, zip(*(words[start:] for start in range(SPAN_WORDS)), strict=False))

    return lambda: {span for text in texts for span in hash_spans(text.split())}


def prepare_unicodedata(path):
    texts = peers.read_texts(path)
    return lambda: [unicodedata.normalize("NFKC", text) for text in texts]


def trim_texts(documents):
    """A user's step, which edits every document."""
    return {"text": [text[:-10] for text in documents["text"].to_pylist()]}


def prepare_user_step(path):
    from corpusmill.pipelines.steps.user_step import load_user_step

    Path(path).with_name("trimming.py").write_text(inspect.getsource(trim_texts))
    step = load_user_step("trimming:trim_texts", {}, Path(path).parent)
    return native.prepare_step(path, step, _read_documents(path))


def prepare_user_function(path):
    import pyarrow as pa

    documents = pa.Table.from_pylist(_read_documents(path))
    return lambda: pa.table(trim_texts(documents))


def _read_labels(path):
    from compression import zstd

    with zstd.open(path) as lines:
        return list(map(json.loads, lines))


def prepare_regressor(path, labels):
    import pyarrow as pa

    from corpusmill.corpus.quality.labels import create_examples
    from corpusmill.corpus.quality.regression import train_regressor

    rows = _read_labels(labels)[:200]
    examples = create_examples(pa.array([row["text"] for row in rows]), [row["score"] for row in rows])
    model = train_regressor(examples, ["en"], 0, "labels")
    return partial(model.score_texts, "en", pa.array(peers.read_texts(path), pa.large_string()), None)


def _read_teacher_texts(count, labels):
    return [row["text"][:TEACHER_CHARACTERS] for row in _read_labels(labels)[:count]]


def prepare_teacher(sample, directory):
    """Saves BERT with an untrained head in `directory`, for the peer too."""
    import pyarrow as pa

    from corpusmill.corpus.quality.settings import QualitySettings
    from corpusmill.scorers.huggingface import HuggingFaceScorer

    if not Path(directory).exists():
        for part in load_peer_model(BERT, "AutoModelForSequenceClassification"):
            part.save_pretrained(directory)
    scorer = HuggingFaceScorer(QualitySettings(teacher=directory).teacher, "LABEL_1")
    return partial(scorer.score_texts, "en", pa.array(_read_teacher_texts(*sample)), None)


def prepare_peer_teacher(sample, directory):
    from transformers import pipeline

    return partial(
        pipeline("text-classification", directory), sorted(_read_teacher_texts(*sample), key=len), batch_size=8
    )


def prepare_exclusions(path):
    from corpusmill.corpus.opt_outs.robots import read_exclusions
    from corpusmill.corpus.storage.inputs import find_files

    return partial(read_exclusions, *find_files([path], Path.cwd()))


def prepare_protego(path):
    from protego import Protego
    from warcio.archiveiterator import ArchiveIterator

    def parse_files():
        with open(path, "rb") as stream:
            bodies = (row.content_stream().read() for row in ArchiveIterator(stream) if row.rec_type == "response")
            return [Protego.parse(body.decode(errors="replace")).can_fetch("/", "GPTBot") for body in bodies]

    return parse_files
