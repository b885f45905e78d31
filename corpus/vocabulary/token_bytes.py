"""Gives the bytes of text that each token of a vocabulary stands for."""

import re
from typing import Any

import orjson

from corpusmill.corpus.vocabulary.fast_paths import METASPACE
from corpusmill.corpus.vocabulary.pre_tokenization import BYTE_SYMBOLS

BYTE_PIECE = re.compile("<0x([0-9A-F]{2})>")  # SentencePiece's byte fallback
_SYMBOLS = frozenset(BYTE_SYMBOLS)
_BYTE_BY_SYMBOL_CODE = {ord(symbol): byte for byte, symbol in enumerate(BYTE_SYMBOLS)}


def get_token_bytes(config: dict[str, Any]) -> dict[int, bytes]:
    """Returns the bytes of each token of the tokenizer.json `config` by id, added tokens excluded.

    WordPiece's "##" prefix is kept.
    """
    model = config["model"]
    vocab = model["vocab"]
    tokens = (
        {token_id: token for token, token_id in vocab.items()}
        if isinstance(vocab, dict)
        else {token_id: token for token_id, (token, _score) in enumerate(vocab)}
    )
    for added_token in config["added_tokens"]:
        tokens.pop(added_token["id"], None)
    is_byte_level, token_bytes = b'"ByteLevel"' in orjson.dumps(config["pre_tokenizer"]), {}
    for token_id, token in tokens.items():
        if is_byte_level and _SYMBOLS.issuperset(token):
            token_bytes[token_id] = token.translate(_BYTE_BY_SYMBOL_CODE).encode("latin-1")
        elif model.get("byte_fallback") and (match := BYTE_PIECE.fullmatch(token)):
            token_bytes[token_id] = bytes.fromhex(match[1])
        else:
            token_bytes[token_id] = token.replace(METASPACE, " ").encode()
    return token_bytes


def is_complete_text(content: bytes) -> bool:
    """Returns whether `content` is valid UTF-8, which a token is unless it contains only part of a character."""
    return content.decode(errors="ignore").encode() == content
