"""corpusmill's side of the corpus rows. Each `prepare_` function returns the function to time."""

import os
import sys
import tempfile
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from corpusmill.corpus.extraction.record_text import extract_record_texts
from corpusmill.corpus.readers.formats import read_file
from corpusmill.corpus.readers.settings import ReadSettings
from corpusmill.corpus.storage.inputs import find_files
from corpusmill.corpus.text.hashing import hash_texts
from rows.peers import BATCH_SIZE, HOSTS, LENGTH, VOCAB_SIZE, WORDS, build_classes, read_texts

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
os.environ["TOKENIZERS_PARALLELISM"] = "false"


def _read_text_column(path):
    return pa.array(read_texts(path), pa.large_string())


def _create_directory(path):
    return Path(tempfile.mkdtemp(dir=Path(path).parent))


def _read_records(pattern, options=None):
    settings = ReadSettings(**options or {})  # once for a source, as in a build
    return (record for file in find_files([pattern], Path.cwd()) for record in read_file(file, settings))


def prepare_reading(path, options=None):
    pattern = path if Path(path).exists() else str(Path(path).with_stem("*"))
    return lambda: deque(_read_records(pattern, options), 0)


def prepare_extraction(path):
    records = list(_read_records(path))
    return lambda: list(extract_record_texts(records))


def prepare_language_identification(path):
    from corpusmill.corpus.filters.language import identify_languages
    from corpusmill.corpus.filters.settings import LanguageSettings

    return partial(identify_languages, _read_text_column(path), LanguageSettings())


def prepare_filter(path, name):
    """The time includes the text statistics that the filter would share with others in a chain."""
    from pydantic import TypeAdapter

    from corpusmill.corpus.filters import chain, settings
    from corpusmill.corpus.filters.batch import DocumentBatch

    options = {"word_list": {"words": WORDS}, "url_blocklist": {"domains": HOSTS}}.get(name, {})
    [step] = TypeAdapter(settings.FilterChain).validate_python([{name: options}])
    batch = DocumentBatch(
        _read_text_column(path),
        pa.array(read_texts(path, "url"), pa.large_string()),
        prepare_language_identification(path)()[0],
    )
    if name == "url_blocklist":
        return partial(chain.match_urls, batch.urls, step)
    return partial(chain.FILTER_FUNCTIONS[type(step)], batch, step)


def prepare_classifier_training(path):
    from quality import train_corpusmill

    return partial(train_corpusmill, *build_classes(path), "any", 0, _create_directory(path))


def prepare_scoring(path):
    from quality import train_corpusmill

    texts = read_texts(path)
    classifier = train_corpusmill(*build_classes(path, 30), "any", 0, _create_directory(path))
    return partial(classifier.score_texts, "any", _read_text_column(path), hash_texts(texts))


def prepare_step(path, step, documents):
    from support.stages import create_parts_stage, create_step_stages, run_stages

    parts, directory = create_parts_stage({"text": documents}, rows_per_part=2000), _create_directory(path)
    run_stages(directory, parts)
    return partial(run_stages, directory, create_step_stages(step, parts, sources=("text",)).parts)


def prepare_dedup(path):
    from corpusmill.pipelines.steps.dedup.step import DedupStep

    return prepare_step(path, DedupStep(), read_texts(path))


def prepare_decontamination(path, benchmark):
    from corpusmill.pipelines.steps.decontaminate import DecontaminateStep

    step = DecontaminateStep.model_validate({"against": benchmark}, context={"base": Path.cwd()})
    return prepare_step(path, step, read_texts(path))


def prepare_vocabulary_training(path, tokenizer_type, documents=None):
    from corpusmill.corpus.text.hashing import hash_texts
    from corpusmill.corpus.vocabulary import training
    from corpusmill.corpus.vocabulary.sampling import TrainingSample
    from corpusmill.corpus.vocabulary.settings import TokenizerSettings

    settings = TokenizerSettings(kind=tokenizer_type, vocab_size=VOCAB_SIZE)
    texts = read_texts(path)[:documents]
    return partial(training.train_vocabulary, TrainingSample(texts, hash_texts(texts)), settings)


def write_tokenizer(path, tokenizer_type):
    """Trained once on the file's first documents, and kept beside it for the peer too."""
    from corpusmill.corpus.vocabulary.serialization import TOKENIZER_FILE, serialize_tokenizer

    directory = Path(path).with_name(tokenizer_type)
    if not directory.exists():
        files = serialize_tokenizer(prepare_vocabulary_training(path, tokenizer_type, 100)())[1]
        directory.mkdir()
        for name, content in files.items():
            (directory / name).write_bytes(content)
    os.utime(directory / TOKENIZER_FILE)  # so that no encoder is reused, with its cache of words
    return directory / TOKENIZER_FILE


def prepare_encoding(path, tokenizer_type):
    from corpusmill.corpus.vocabulary.encoding import encode_texts

    encode_texts(file := write_tokenizer(path, tokenizer_type), pa.array(["loads it"]))
    return partial(encode_texts, file, _read_text_column(path))


def prepare_reference_encoding(path, tokenizer_type):
    from tokenizers import Tokenizer

    tokenizer, texts = Tokenizer.from_file(str(write_tokenizer(path, tokenizer_type))), read_texts(path)
    return lambda: [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]


def prepare_sharding(path):
    """From Parquet to ids on disk, with the loading of GPT-2's vocabulary."""
    from corpusmill.corpus.vocabulary.settings import TokenizerSettings
    from corpusmill.pipelines.stages.shards import create_shards_stage
    from corpusmill.pipelines.stages.vocabulary import create_vocabulary_stage
    from support.stages import run_stages
    from support.vocabularies import create_documents_stage

    documents, directory = (
        create_documents_stage({"text": read_texts(path)}, rows_per_file=10**6),
        _create_directory(path),
    )
    vocabulary = create_vocabulary_stage(documents, TokenizerSettings(pretrained="openai-community/gpt2"), 0)
    run_stages(directory, documents, vocabulary)
    return partial(run_stages, directory, create_shards_stage(documents, vocabulary))


def prepare_annotation(path, tokenizer_type):
    """Boundaries and phrases, without the segmenters that find Chinese and Japanese words."""
    from corpusmill.corpus.annotations.alignment import TokenAligner, WordAlignment
    from corpusmill.corpus.annotations.boundaries import find_boundaries
    from corpusmill.corpus.annotations.matching import PhraseMatcher
    from corpusmill.corpus.annotations.mining import mine_phrases

    texts, ids, aligner = (
        _read_text_column(path),
        prepare_encoding(path, tokenizer_type)(),
        TokenAligner(write_tokenizer(path, tokenizer_type)),
    )
    phrases = PhraseMatcher(
        mine_phrases(pa.table({"text": texts[:30], "language": ["und"] * len(texts[:30])}), 1000)["text"]
    )

    def annotate_texts():
        word_tokens = find_boundaries(texts)
        ends = aligner.compute_token_ends(texts, ids.values.to_numpy())
        return WordAlignment(texts, word_tokens, ends, ids.offsets.to_numpy()).to_token_spans(
            phrases.find_matches(word_tokens)
        )

    return annotate_texts


def prepare_segmentation(path):
    from corpusmill.corpus.annotations.boundaries import find_boundaries

    texts, is_japanese = _read_text_column(path), prepare_language_identification(path)()[0] == "ja"
    find_boundaries(texts[:5], is_japanese[:5])  # loads the dictionary
    return partial(find_boundaries, texts, is_japanese)


def prepare_all_stages(path):
    """Uses the filters of a crawl, and no annotations, which would segment words."""
    from corpusmill.pipelines.planning.plan import plan_build
    from support.stages import run_stages

    sources = {"text": {"paths": [path], "filters": ["default"]}}
    plan = plan_build({"sources": sources, "tokenizer": {"vocab_size": VOCAB_SIZE}, "annotations": False})
    return partial(run_stages, _create_directory(path), *plan.create_stages("shards"))


def write_token_corpus(directory, token_count):
    """Writes three random sources, with the lengths of pages, articles and books, and their packed rows for the
    peers.
    """
    from corpusmill.corpus.mixing import Mixture
    from support.corpora import write_corpus

    rng = np.random.default_rng(0)

    def generate_documents(fraction, mean_length):
        tokens = rng.integers(50_256, size=int(fraction * token_count), dtype=np.uint16)
        return np.split(tokens, np.sort(rng.integers(len(tokens), size=len(tokens) // mean_length)))

    sources = {
        "web": generate_documents(0.6, 600),
        "wiki": generate_documents(0.24, 1200),
        "books": generate_documents(0.16, 100_000),
    }
    write_corpus(directory, sources, size=50_257, shard_rows=10_000)
    mixture = Mixture(directory, length=LENGTH, batch_size=BATCH_SIZE)
    steps = range(-(-mixture.samples_per_epoch // BATCH_SIZE))
    np.save(directory / "rows.npy", np.concatenate([mixture.batch(step).narrow_tokens for step in steps]))
    return directory


def prepare_loading(corpus):
    """Times the second epoch, as for the peers."""
    from corpusmill.trainer.dataset import TokenBatches

    epoch = len(TokenBatches(corpus, length=LENGTH, batch_size=BATCH_SIZE))
    batches = TokenBatches(corpus, length=LENGTH, batch_size=BATCH_SIZE, steps=2 * epoch)
    deque(map(batches.__getitem__, range(epoch)), 0)
    return lambda: deque(map(batches.__getitem__, range(epoch, 2 * epoch)), 0)


def prepare_dataset(corpus):
    """Times the second pass over every sequence."""
    from corpusmill.trainer.dataset import TokenDataset

    dataset = TokenDataset(corpus, length=LENGTH)
    deque(map(dataset.__getitem__, range(len(dataset))), 0)
    return lambda: deque(map(dataset.__getitem__, range(len(dataset))), 0)
