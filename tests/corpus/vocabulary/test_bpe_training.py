import json

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from corpusmill.corpus.vocabulary import bpe_training
from corpusmill.corpus.vocabulary.pre_tokenization import SPLIT_PATTERNS, create_pre_tokenizer
from corpusmill.corpus.vocabulary.settings import TokenizerSettings
from support.vocabularies import create_sample, generate_documents


def train_bpe(texts, **settings):
    return bpe_training.train_bpe(create_sample(texts), TokenizerSettings(**settings))


@pytest.mark.parametrize("name", SPLIT_PATTERNS)
def test_merges_equal_those_of_tokenizers_on_raw_text(name):
    texts = [document["text"] for language in ("en", "zh") for document in generate_documents(language, 10)]
    texts += ["It's 1234567 (x.y_z) किताबें,  ２０２４年は\r\n\n\tif a:\n"] * 30
    reference = Tokenizer(models.BPE())
    reference.pre_tokenizer = create_pre_tokenizer(name)
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    reference.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=700 - 5, **options))  # 5 special tokens
    actual = train_bpe(texts, vocab_size=700, pre_tokenizer=name, min_frequency=1)
    assert json.loads(actual.to_str())["model"]["merges"] == json.loads(reference.to_str())["model"]["merges"]


def test_subsampling_bounds_distinct_words_and_preserves_counts():
    counts = {f"rare{index:06}": 1 for index in range(50_000)} | {"common": 900, "frequent": 70}
    sample = bpe_training.subsample_rare_words(counts, max_symbols=50_000, seed=0)
    assert 49_000 < sum(map(len, sample)) <= 50_000
    assert (sample["common"], sample["frequent"]) == (900, 70)
    assert sum(sample.values()) == pytest.approx(sum(counts.values()), rel=0.06)
    assert bpe_training.subsample_rare_words(counts, max_symbols=10**6, seed=0) == counts


def test_subsampled_counts_give_mostly_same_tokens(monkeypatch):
    chunks = [document["text"] for document in generate_documents("zh", 100)]
    expected = train_bpe(chunks, vocab_size=400).get_vocab().keys()
    for name, value in {"MIN_SYMBOLS": 20_000, "SYMBOLS_PER_TOKEN": 1, "CHUNKS_PER_BATCH": 10}.items():
        monkeypatch.setattr(bpe_training, name, value)
    actual = train_bpe(chunks, vocab_size=400).get_vocab().keys()
    assert actual != expected
    assert len(actual & expected) > 360
