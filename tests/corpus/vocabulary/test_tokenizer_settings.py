"""The effect of each training setting, and the agreement of all encoders under it."""

import functools
import json
import random
import re
import unicodedata

import pyarrow as pa
import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.vocabulary import encoding
from corpusmill.corpus.vocabulary.pre_tokenization import SPLIT_PATTERNS
from corpusmill.corpus.vocabulary.serialization import serialize_tokenizer
from corpusmill.corpus.vocabulary.settings import TokenizerSettings
from corpusmill.corpus.vocabulary.text import load_tokenizer
from corpusmill.corpus.vocabulary.token_bytes import get_token_bytes
from corpusmill.corpus.vocabulary.training import train_vocabulary
from support.vocabularies import AS_DOCUMENT, any_text, create_sample, generate_documents

KINDS = ["bpe", "unigram", "wordpiece"]
HINDI_WORDS = ["किसान", "विद्यालय", "कहानियाँ", "शिक्षक", "गेहूँ", "नदी", "पानी", "हमारे", "मिलकर", "सुनाते", "हैं", "में"]
ADDITIONAL_TOKENS = ["<|tool|>", "<｜思考｜>", "eta"]  # the last is also frequent in the text
_FRAGMENTS = [
    *HINDI_WORDS[:3],
    *ADDITIONAL_TOKENS,
    *"２Ｇｶﾞﬁ㋿，「」",
    "2024",
    "e\u0301",
    "か\u3099",
    "ê\u0301",
    "하\u11ab",
]
setting_text = st.lists(any_text | st.sampled_from(_FRAGMENTS), max_size=8).map("".join)


@functools.cache
def generate_texts():
    rng = random.Random(0)
    texts = [document["text"] for language in ("en", "zh", "ja") for document in generate_documents(language, 8, 60)]
    texts += [" ".join(rng.choices(HINDI_WORDS, k=40)) for _ in range(8)]
    return texts + [
        f"In 2024 eta {index}, ２０２４年ＧＤＰはｶﾀｶﾅ。「か\u3099」「é」と{index}。次の話" for index in range(20)
    ]


def train_tokenizer(directory, texts=None, **block):
    """Trains a vocabulary, writes its files to `directory`, and returns the tokenizer that gives the shards' ids."""
    bundle = train_vocabulary(
        create_sample(texts or generate_texts()), TokenizerSettings(**{"vocab_size": 900} | block)
    )
    for name, content in serialize_tokenizer(bundle)[1].items():
        (directory / name).write_bytes(content)
    return load_tokenizer(directory / "tokenizer.json")


def list_learned_tokens(tokenizer):
    """Returns the text of the tokens that have more than one character."""
    texts = (
        content.decode(errors="ignore").removeprefix("##")
        for content in get_token_bytes(json.loads(tokenizer.to_str())).values()
    )
    return [text for text in texts if len(text) > 1]


_COMBINED = {"min_frequency": 3, "max_token_length": 6, "additional_special_tokens": ADDITIONAL_TOKENS}
BLOCKS = [
    *({"pre_tokenizer": name} for name in SPLIT_PATTERNS),
    {"normalization": "nfkc", "split_digits": False, **_COMBINED},
    {"normalization": "nfc", "min_frequency": 1},
    {"kind": "unigram", "normalization": "nfkc", "split_digits": True},
    {"kind": "unigram", "normalization": "nfc", "min_frequency": 1},
    {"kind": "unigram", "character_coverage": 0.9, **_COMBINED},
    {"kind": "wordpiece", "normalization": "nfkc", "split_digits": True, "lowercase": True},
    {"kind": "wordpiece", "normalization": "nfc", "character_coverage": 0.9, **_COMBINED},
]


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: "-".join(map(str, list(block.values())[:3])))
def test_shard_ids_equal_those_of_tokenizers_transformers_and_sentencepiece(tmp_path, block):
    from transformers import AutoTokenizer

    reference, hf_tokenizer = train_tokenizer(tmp_path, **block), AutoTokenizer.from_pretrained(tmp_path)
    kind, form = block.get("kind", "bpe"), block.get("normalization")
    model = kind == "unigram" and sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "tokenizer.model"))
    special_ids = reference.get_added_tokens_decoder().keys() - {reference.token_to_id("[UNK]")}

    @settings(max_examples=40)
    @given(texts=st.lists(setting_text, min_size=1, max_size=3))
    def check_encoders(texts):
        rows = encoding.encode_texts(tmp_path / "tokenizer.json", pa.array(texts)).to_pylist()
        for text, ids in zip(texts, rows, strict=True):
            assert ids == reference.encode(text).ids == hf_tokenizer.encode(text, **AS_DOCUMENT)
            assert special_ids.isdisjoint(ids)
            if model and "▁" not in text:
                # SentencePiece's character map cannot reorder a sequence of combining marks.
                classes = "".join(str(min(unicodedata.combining(c), 1)) for c in unicodedata.normalize("NFKD", text))
                assert ids == model.encode(
                    reference.normalizer.normalize_str(text) if form and "11" in classes else text
                )
            if not form and (kind == "bpe" or (model and "▁" not in text)):
                assert reference.decode(ids) == text

    check_encoders()


@pytest.mark.parametrize("kind", KINDS)
def test_normalizing_vocabulary_uses_fast_encoder_and_knows_compatibility_forms(tmp_path, monkeypatch, kind):
    tokenizer = train_tokenizer(tmp_path, kind=kind, normalization="nfkc", additional_special_tokens=["<|tool|>"])
    monkeypatch.delattr(encoding, "_encode_with_reference")
    rows = encoding.encode_texts(tmp_path / "tokenizer.json", pa.array(["２０２４年ＧＤＰ ｶﾀｶﾅ か\u3099"])).to_pylist()
    assert rows == [tokenizer.encode("2024年GDP カタカナ が").ids]
    assert not any(re.match(r"<0x|\[UNK", tokenizer.id_to_token(token_id)) for token_id in rows[0])


@pytest.mark.parametrize("block", [{}, {"split_digits": False}, {"kind": "unigram"}, {"kind": "wordpiece"}], ids=str)
def test_combining_marks_stay_with_their_letters(tmp_path, block):
    tokenizer = train_tokenizer(tmp_path, **block)
    assert len(tokenizer.encode(" " + " ".join(HINDI_WORDS)).ids) <= 1.1 * len(HINDI_WORDS)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("split_digits", [False, True])
def test_split_digits_decides_whether_tokens_group_digits(tmp_path, kind, split_digits):
    tokens = list_learned_tokens(train_tokenizer(tmp_path, kind=kind, split_digits=split_digits))
    assert any(re.search(r"\d", token) for token in tokens) != split_digits


@pytest.mark.parametrize("kind", KINDS)
def test_max_token_length_is_reached_and_not_exceeded(tmp_path, kind):
    config = json.loads(train_tokenizer(tmp_path, kind=kind, max_token_length=4).to_str())
    contents = get_token_bytes(config).values()
    tokens = contents if kind == "bpe" else (content.decode(errors="ignore").removeprefix("##") for content in contents)
    assert max(map(len, tokens)) == 4


@pytest.mark.parametrize("kind", KINDS)
def test_no_token_comes_from_one_document(tmp_path, kind):
    secret = "联系电话：13800138000。 call 13800138000 or xq13800138000 xylyx xylyxes bxylyx"
    texts, block = [*generate_texts(), secret, secret], {"kind": kind, "vocab_size": 21128, "split_digits": False}
    for token in list_learned_tokens(train_tokenizer(tmp_path, texts, **block)):
        assert sum(token in text for text in set(texts)) > 1, token
    assert any(
        "xylyx" in token for token in list_learned_tokens(train_tokenizer(tmp_path, texts, min_frequency=1, **block))
    )


@pytest.mark.parametrize("kind", KINDS)
def test_min_frequency_bounds_occurrences(tmp_path, kind):
    text = "\0".join(generate_texts())
    counts = [
        len(re.findall(f"(?={re.escape(token)})", text))
        for token in list_learned_tokens(train_tokenizer(tmp_path, kind=kind, min_frequency=10))
    ]
    assert 10 <= min(counts) < 15


@pytest.mark.parametrize("kind", ["unigram", "wordpiece"])
def test_character_coverage_selects_most_frequent_characters(tmp_path, kind):
    texts = ["一" * 80 + "二" * 15 + "三" * 4 + "四"]
    for coverage, expected in {0.7: "一", 0.96: "一二三", 1.0: "一二三四"}.items():
        vocab = train_tokenizer(tmp_path, texts, kind=kind, character_coverage=coverage).get_vocab()
        assert "".join(character for character in "一二三四" if character in vocab) == expected
    with pytest.raises(UserError, match=r"character_coverage=1\.0 needs .* raise tokenizer\.vocab_size"):
        train_tokenizer(tmp_path, kind=kind, character_coverage=1.0, vocab_size=400)


@pytest.mark.parametrize("block", [{}, {"normalization": "nfkc"}, {"kind": "unigram"}], ids=str)
def test_no_token_spans_two_cjk_sentences(tmp_path, block):
    tokens = list_learned_tokens(train_tokenizer(tmp_path, **block | {"vocab_size": 5000}))
    assert not [token for token in tokens if re.search("。[^\n」]|」「", token)]


@pytest.mark.parametrize("kind", KINDS)
def test_auto_tokenizer_behaves_as_published_tokenizers_do(tmp_path, kind):
    from transformers import AutoTokenizer

    reference = train_tokenizer(tmp_path, kind=kind, vocab_size=700, additional_special_tokens=["<|tool|>"])
    tokenizer, eta = AutoTokenizer.from_pretrained(tmp_path), reference.encode("eta").ids
    tool_id = 5 if kind == "bpe" else 6
    assert len(tokenizer) == 700 and tool_id in tokenizer.all_special_ids
    assert tokenizer.encode("eta [MASK]<|tool|><|endoftext|>", add_special_tokens=False) == [*eta, 4, tool_id, 1]
    pair = tokenizer("eta", "eta")
    if kind == "wordpiece":
        assert pair["input_ids"] == [2, *eta, 3, *eta, 3]
        assert pair["token_type_ids"] == [0] * (len(eta) + 2) + [1] * (len(eta) + 1)
    else:
        assert pair["input_ids"] == eta * 2 and "token_type_ids" not in pair
