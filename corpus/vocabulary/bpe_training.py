"""Trains byte-level BPE and WordPiece. Both learn their tokens with the BpeTrainer of `tokenizers`.

Its WordPieceTrainer is the same algorithm, but gives different ids on every run.
"""

import codecs
import functools
import itertools
import string
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import orjson
import regex
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from corpusmill.corpus.text.hashing import hash_texts, hash_to_uniform
from corpusmill.corpus.vocabulary.alphabet import select_characters
from corpusmill.corpus.vocabulary.encoding import create_encoder
from corpusmill.corpus.vocabulary.file_formats import MAX_WORD_LENGTH, create_wordpiece_tokenizer
from corpusmill.corpus.vocabulary.pre_tokenization import BYTE_SYMBOLS, SPLIT_PATTERNS, create_pre_tokenizer
from corpusmill.corpus.vocabulary.sampling import TrainingSample, split_cjk_sentences
from corpusmill.corpus.vocabulary.settings import TokenizerSettings
from corpusmill.corpus.vocabulary.text import disable_tokenizers_parallelism
from corpusmill.corpus.vocabulary.token_frequency import find_frequent_tokens
from corpusmill.corpus.vocabulary.wordpiece import normalize_character

# The limit on the total length of the distinct words, which determines BpeTrainer's memory.
SYMBOLS_PER_TOKEN = 100
MIN_SYMBOLS = 1_000_000
CHUNKS_PER_BATCH = 4000
_WORDS_PER_SEQUENCE = 1000
_OVERTRAINING_FACTOR = 2  # surplus merges, which replace those that `min_frequency` removes

WordCounter = Callable[[Sequence[str]], Iterator[tuple[str, int]]]


class Merge(NamedTuple):
    """A rule that joins the tokens `left` and `right` into `token`."""

    token: str
    left: str
    right: str


def subsample_rare_words(counts: Mapping[str, float], max_symbols: int, seed: int) -> dict[str, float]:
    """Returns a priority sample of `counts` whose words have a total length of at most `max_symbols`.

    In text without spaces nearly every clause is a distinct word. A word with count < threshold is kept with
    probability count / threshold and gets the threshold as its count, so each pair's expected count is unchanged.
    """
    lengths = np.fromiter(map(len, counts), np.int64)
    if lengths.sum() <= max_symbols:
        return dict(counts)
    priorities = np.fromiter(counts.values(), float) / (1 - hash_to_uniform(hash_texts(counts), seed, "rare words"))
    order = np.argsort(-priorities)
    threshold = float(priorities[order[np.searchsorted(np.cumsum(lengths[order]), max_symbols, side="right")]])
    return {word: max(count, threshold) for word, count in itertools.compress(counts.items(), priorities > threshold)}


def _count_words(chunks: Sequence[str], count_batch: WordCounter, vocab_size: int) -> dict[str, int]:
    """Returns the word counts of `chunks`, subsampled after each batch so that memory stays bounded."""
    counts: dict[str, float] = {}
    for start in range(0, len(chunks), CHUNKS_PER_BATCH):
        for word, count in count_batch(chunks[start : start + CHUNKS_PER_BATCH]):
            counts[word] = counts.get(word, 0) + count
        counts = subsample_rare_words(counts, max(MIN_SYMBOLS, SYMBOLS_PER_TOKEN * vocab_size), seed=start)
    return {word: round(count) for word, count in counts.items()}


def _learn_merges(
    word_counts: Mapping[str, int], alphabet: list[str], settings: TokenizerSettings, prefix: str
) -> list[Merge]:
    """Returns the merges that BpeTrainer learns from `word_counts`, whose words have no space.

    `alphabet` is passed as special tokens, which fixes its ids and so makes tie-breaking deterministic.
    """
    disable_tokenizers_parallelism()
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.CharDelimiterSplit(" ")
    trainer = trainers.BpeTrainer(
        vocab_size=_OVERTRAINING_FACTOR * settings.vocab_size,
        min_frequency=settings.min_frequency,
        max_token_length=(settings.max_token_length or MAX_WORD_LENGTH) + 1,  # its limit is exclusive
        special_tokens=alphabet,
        continuing_subword_prefix=prefix,
        show_progress=False,
    )
    # The trainer accepts no counts, so each word is repeated.
    words = itertools.chain.from_iterable(itertools.starmap(itertools.repeat, word_counts.items()))
    tokenizer.train_from_iterator(map(" ".join, itertools.batched(words, _WORDS_PER_SEQUENCE, strict=False)), trainer)
    pairs = orjson.loads(tokenizer.to_str())["model"]["merges"]
    return [Merge(left + right.removeprefix(prefix), left, right) for left, right in pairs]


def _assign_ids(initial_tokens: list[str], merges: Sequence[Merge]) -> dict[str, int]:
    tokens = dict.fromkeys([*initial_tokens, *(merge.token for merge in merges)])
    return {token: token_id for token_id, token in enumerate(tokens)}


def _apply_merges(
    create_tokenizer: Callable[[dict[str, int], Sequence[Merge]], Tokenizer],
    merges: Sequence[Merge],
    alphabet: list[str],
    sample: TrainingSample,
    settings: TokenizerSettings,
) -> Tokenizer:
    """Returns the tokenizer of the first `merges` that satisfy `min_frequency` and fit in `vocab_size`."""
    special_tokens = settings.list_special_tokens()
    if settings.min_frequency > 1:
        ids = _assign_ids(special_tokens + alphabet, merges)
        encoder = create_encoder(create_tokenizer(ids, merges).to_str().encode())
        id_merges = ((ids[token], ids[left], ids[right]) for token, left, right in reversed(merges))
        is_frequent = find_frequent_tokens(sample, encoder, len(ids), settings.min_frequency, id_merges)
        merges = [merge for merge in merges if is_frequent[ids[merge.token]]]
    tokens, kept_merges = set(alphabet), []
    for merge in merges:
        if len(tokens) + len(special_tokens) >= settings.vocab_size:
            break
        if merge.token not in special_tokens and merge.left in tokens and merge.right in tokens:
            tokens.add(merge.token)
            kept_merges.append(merge)
    return create_tokenizer(_assign_ids(special_tokens + alphabet, kept_merges), kept_merges)


def _count_byte_level_words(patterns: Sequence[str], chunks: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Yields each pretoken of `chunks` in byte-level symbols, with its count. `regex` is faster than `tokenizers`."""
    segments: Iterable[str] = itertools.chain.from_iterable(map(split_cjk_sentences, chunks))
    for pattern in patterns:
        compiled = regex.compile(f"({pattern})")
        # A sole pattern matches every character, so `split` would only add empty strings. Keeping the GIL is faster.
        split = functools.partial(compiled.findall if len(patterns) == 1 else compiled.split, concurrent=False)
        segments = filter(None, itertools.chain.from_iterable(map(split, segments)))
    for word, count in Counter(segments).items():
        symbols = codecs.charmap_decode(word.encode(), "strict", BYTE_SYMBOLS)[0]
        for start in range(0, len(symbols), MAX_WORD_LENGTH):
            yield symbols[start : start + MAX_WORD_LENGTH], count


def train_bpe(sample: TrainingSample, settings: TokenizerSettings) -> Tokenizer:
    """Trains byte-level BPE: every byte is a token, so any text is encoded without loss."""

    def create_tokenizer(vocab: dict[str, int], merges: Sequence[Merge]) -> Tokenizer:
        tokenizer = Tokenizer(models.BPE(vocab, [(merge.left, merge.right) for merge in merges]))
        tokenizer.pre_tokenizer = create_pre_tokenizer(settings.pre_tokenizer_name)
        tokenizer.decoder = decoders.ByteLevel()
        return tokenizer

    count_batch = functools.partial(_count_byte_level_words, SPLIT_PATTERNS[settings.pre_tokenizer_name])
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = _learn_merges(_count_words(sample.chunks, count_batch, settings.vocab_size), alphabet, settings, prefix="")
    return _apply_merges(create_tokenizer, merges, alphabet, sample, settings)


def _split_words(tokenizer: Tokenizer, text: str) -> list[str]:
    return [word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str(text))]


def _count_bert_words(tokenizer: Tokenizer, chunks: Sequence[str]) -> Iterator[tuple[str, int]]:
    table = {code: normalize_character(tokenizer, code) for code in map(ord, set().union(*chunks))}
    counts: Counter[str] = Counter()
    for chunk in chunks:
        counts.update(filter(None, chunk.translate(table).split(" ")))
    return ((word, count) for word, count in counts.items() if len(word) <= MAX_WORD_LENGTH)


def _select_wordpiece_alphabet(
    word_counts: Mapping[str, int], tokenizer: Tokenizer, settings: TokenizerSettings
) -> list[str]:
    """Returns ASCII and the frequent characters, with a "##" token for each that can continue a word."""

    def list_tokens(character: str) -> list[str]:
        return [character, f"##{character}"] if len(_split_words(tokenizer, f"a{character}")) == 1 else [character]

    counts: Counter[str] = Counter()
    for word, count in word_counts.items():
        for character in word:
            counts[character] += count
    required = "".join(_split_words(tokenizer, string.printable))
    capacity, coverage = settings.vocab_size - len(settings.list_special_tokens()), settings.character_coverage
    characters = select_characters(counts, required, capacity, coverage, lambda character: len(list_tokens(character)))
    return [token for character in characters for token in list_tokens(character)]


def train_wordpiece(sample: TrainingSample, settings: TokenizerSettings) -> Tokenizer:
    """Trains BERT's WordPiece. Accents are kept, because stripping them also strips the voicing marks of kana."""

    def create_tokenizer(vocab: dict[str, int], _merges: Sequence[Merge] = ()) -> Tokenizer:
        return create_wordpiece_tokenizer(vocab, settings.lowercase, strip_accents=False)

    untrained = create_tokenizer({})
    word_counts = _count_words(sample.chunks, functools.partial(_count_bert_words, untrained), settings.vocab_size)
    alphabet = _select_wordpiece_alphabet(word_counts, untrained, settings)
    is_encodable = set(alphabet).issuperset
    mergeable_counts: Counter[str] = Counter()
    for word, count in word_counts.items():
        for part in regex.findall(r"\P{N}+", word) if settings.split_digits else [word]:
            if is_encodable(part):
                mergeable_counts[part] += count
    merges = _learn_merges(mergeable_counts, alphabet, settings, prefix="##")
    return _apply_merges(create_tokenizer, merges, alphabet, sample, settings)
