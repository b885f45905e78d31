import re
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpusmill.corpus.text.characters import DIGIT, HASH_BASE, LETTER, fold_text, get_character_tables
from corpusmill.corpus.text.words import split_words


def hash_words(text):
    return split_words(pa.array([text])).hashes.tolist()


def list_words(texts, **options):
    words = split_words(texts, **options)
    return [
        [text.encode()[words.starts[n] : words.ends[n]].decode() for n in range(*words.offsets[row : row + 2])]
        for row, text in enumerate(texts.to_pylist())
    ]


@given(st.lists(st.text("abÉя1 \n.,'中が𠮷🙂", max_size=30)), st.sampled_from([pa.string(), pa.large_string()]))
def test_words_match_regular_expression(texts, string_type):
    word = re.compile("[中が𠮷]|[abÉя1](?:[abÉя1]|'(?=[abÉя]))*")
    assert list_words(pa.array(["cut off", *texts], string_type)[1:]) == [word.findall(text) for text in texts]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Don’t stop, Straße!", "don't\nSTOP strasse"),
        ("ＧＰＴ３", "gpt3"),
        ("ｶﾞｲﾄﾞ", "ガイド"),
        ("hy\u00adphen ﬁn", "hyphen fin"),
        ("ΟΔΟΣ", "οδος"),
        ("café が 한국", unicodedata.normalize("NFD", "café が 한국")),
    ],
)
def test_variants_of_one_text_have_equal_hashes(first, second):
    assert hash_words(first) == hash_words(second) != []


@pytest.mark.parametrize(("first", "second"), [("がぎ", "かき"), ("in 1999", "in 2000"), ("ab", "ba"), ("น้ำ", "นำ")])
def test_different_texts_hash_differently(first, second):
    assert hash_words(first) != hash_words(second)


def test_unsegmented_characters_are_flagged():
    assert split_words(pa.array(["用GPU跑 한국어 ที่"])).is_unsegmented.tolist() == [True, False, True, False, True]


def test_punctuation_is_listed_on_request():
    assert list_words(pa.array(["Wait... (it's #1)"]), punctuation=True) == [
        ["Wait", "...", "(", "it's", "#", "1", ")"]
    ]


def test_every_hash_bit_is_balanced():
    values = np.array(hash_words(" ".join(map(str, range(10_000)))), np.uint64)
    assert len(set(values)) == 10_000
    assert all(0.47 < (values >> bit & 1).mean() < 0.53 for bit in range(64))


def test_every_character_hashes_as_its_folded_form():
    classes, scales, terms = get_character_tables()
    for code in np.flatnonzero(classes[: len(terms)] & (LETTER | DIGIT)).tolist():
        folded = fold_text(chr(code))
        term = sum(ord(character) * HASH_BASE**power for power, character in enumerate(reversed(folded)))
        assert (scales[code], terms[code]) == (HASH_BASE ** len(folded) % 2**64, term % 2**64)
