"""Extracts the classifier's features: hashed words, word pairs, and trigrams of word shapes (such as short word,
number, comma).

Line breaks, spacing, quotes, dashes, bullets, width, case and addresses are ignored, because they show how a source
was prepared and not how well it is written.
"""

import functools
from dataclasses import dataclass

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.text.characters import DIGIT, HASH_BASE, LETTER, UNSEGMENTED, decode_utf8
from corpusmill.corpus.text.han import fold_han
from corpusmill.corpus.text.words import get_utf8_buffers, mix_hash, split_words

BUCKET_BITS = 21
BUCKET_COUNT = 1 << BUCKET_BITS
# A feature counts once in each passage. Once in each document would make long documents look different.
PASSAGE_SIZE = 256  # a character of a script without spaces counts 1, any other token 2

# Real addresses too, since only some sources have had theirs replaced by placeholders.
_ADDRESS = "|".join(
    [
        r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
        r"\d{1,3}(?:\.\d{1,3}){3}",
        r"[23][[:xdigit:]]{3}(?::[[:xdigit:]]{0,4}){3,7}",
        r"[<\[](?:EMAIL|IP)\w*[>\]]",
    ]
)
_SPLIT_CONTRACTION = r"(?i) (n?['’](?:s|t|d|m|re|ve|ll))\b"  # "do n't", as tokenised corpora have it
_PUNCTUATION_GROUPS = (
    ".．。｡…",
    ",，､、",
    "!！",
    "?？",
    ":：",
    ";；",
    "(（",
    ")）",
    "/／",
    "&＆",
    "%％",
    "$＄€£¥￥",
    "|｜",
    "©®™",
)
_IGNORED, _NUMBER, _SHORT_WORD, _LONG_WORD, _IDEOGRAPH, _HIRAGANA, _KATAKANA, _EMOJI, _FIRST_PUNCTUATION = range(9)
_SALT = np.uint64(HASH_BASE)
_MAX_CODE_POINT = 0x20000  # code points above this are ideographs


@dataclass(frozen=True)
class HashedFeatures:
    """The features of a batch of texts, as hash buckets. A text is divided into passages, within which no bucket
    repeats.
    """

    buckets: np.ndarray  # int32, in the order of the text
    passages: np.ndarray  # passage n has buckets[passages[n]:passages[n + 1]]
    documents: np.ndarray  # document n has passages documents[n]:documents[n + 1]
    tokens: np.ndarray  # in each document

    def split_by_document(self) -> list[list[np.ndarray]]:
        """Returns the buckets of each passage of each document."""
        passages = np.split(self.buckets, self.passages[1:-1])
        return [passages[start:stop] for start, stop in zip(self.documents[:-1], self.documents[1:], strict=True)]


def extract_features(texts: pa.Array, *, fold_scripts: bool = True) -> HashedFeatures:
    """Returns the features of `texts`. With `fold_scripts`, simplified and traditional Chinese have the same ones."""
    if fold_scripts:
        texts = fold_han(texts)
    texts = pc.replace_substring_regex(texts, _ADDRESS, " ")
    texts = pc.replace_substring_regex(texts, _SPLIT_CONTRACTION, r"\1")
    words = split_words(texts, punctuation=True)
    buckets = np.empty(4 * len(words.hashes), np.int32)
    passages = np.zeros(2 * len(words.hashes) // PASSAGE_SIZE + len(texts) + 1, np.int64)
    documents = np.zeros(len(texts) + 1, np.int64)
    tokens = np.zeros(len(texts), np.int64)
    seen_bits = np.zeros(BUCKET_COUNT // 8, np.uint8)  # the current passage's buckets, as bits to fit the CPU's cache
    columns = words.hashes, words.starts, words.classes, words.lengths, words.offsets
    _collect_features(
        *get_utf8_buffers(texts),
        *columns,
        _build_shape_table(),
        seen_bits,
        buckets,
        passages,
        documents,
        tokens,
    )
    passages = passages[: documents[-1] + 1]
    return HashedFeatures(buckets[: passages[-1]], passages, documents, tokens)


@functools.cache
def _build_shape_table() -> np.ndarray:
    """Returns the shape of each code point that is punctuation, an emoji or kana."""
    shapes = np.full(_MAX_CODE_POINT + 1, _IGNORED, np.uint8)
    shapes[0x3041:0x3097] = _HIRAGANA
    shapes[0x30A1:0x30FB] = shapes[0x30FC] = shapes[0xFF66:0xFF9E] = _KATAKANA
    shapes[0x2600:0x2700] = shapes[0x1F300:0x1FB00] = _EMOJI
    for shape, characters in enumerate(_PUNCTUATION_GROUPS, _FIRST_PUNCTUATION):
        shapes[list(map(ord, characters))] = shape
    return shapes


@numba.njit(cache=True)
def _collect_features(
    data: np.ndarray,
    bounds: np.ndarray,
    hashes: np.ndarray,
    starts: np.ndarray,
    classes: np.ndarray,
    lengths: np.ndarray,
    offsets: np.ndarray,
    shapes: np.ndarray,
    seen_bits: np.ndarray,
    buckets: np.ndarray,
    passages: np.ndarray,
    documents: np.ndarray,
    tokens: np.ndarray,
) -> None:
    """Fills `buckets`, `passages`, `documents` and `tokens` from the columns of `split_words`."""
    feature_count, passage = 0, -1
    for document in range(len(offsets) - 1):
        token_count, remaining_size, recent_shapes = 0, 0, 0
        previous = previous_pair = np.uint64(0)
        for word_index in range(offsets[document], offsets[document + 1]):
            character_class, token = classes[word_index], hashes[word_index]
            if character_class & LETTER and not character_class & UNSEGMENTED:
                shape = _SHORT_WORD if lengths[word_index] < 4 else _LONG_WORD
            elif character_class & DIGIT:
                shape, token = _NUMBER, np.uint64(-min(lengths[word_index], 5))
            else:
                shape = shapes[min(decode_utf8(data, bounds[document] + starts[word_index])[0], _MAX_CODE_POINT)]
                if character_class & UNSEGMENTED:
                    shape = shape or _IDEOGRAPH
                elif shape == _IGNORED:
                    continue
                else:
                    token = np.uint64(shape)
            if remaining_size <= 0:
                for index in range(passages[max(passage, 0)], feature_count):
                    seen_bits[np.uint64(buckets[np.uint64(index)] >> 3)] = 0
                passage, remaining_size = passage + 1, PASSAGE_SIZE
            token_count, remaining_size = token_count + 1, remaining_size - (1 if character_class & UNSEGMENTED else 2)
            recent_shapes = (recent_shapes << 8 | shape) & 0xFFFFFF
            pair, triple = mix_hash(previous + _SALT) + token, mix_hash(previous_pair + _SALT) + token
            candidates = token, pair, np.uint64(recent_shapes << 8), triple
            # A pair needs two tokens, and the rest three. Triples stand in for the words of unspaced scripts.
            for order in range(token_count if token_count < 3 else 4 if character_class & UNSEGMENTED else 3):
                bucket = mix_hash(candidates[order]) >> np.uint64(64 - BUCKET_BITS)
                byte_index, bit = bucket >> np.uint64(3), np.uint64(1) << (bucket & np.uint64(7))
                buckets[np.uint64(feature_count)] = bucket
                feature_count += seen_bits[byte_index] & bit == 0
                seen_bits[byte_index] |= bit
            previous, previous_pair = token, pair
            passages[passage + 1] = feature_count
        documents[document + 1], tokens[document] = passage + 1, token_count
