"""Measures how several tokenizers encode the same documents, by file and language."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.filters.language import identify_languages
from corpusmill.corpus.filters.settings import LanguageSettings
from corpusmill.corpus.vocabulary.encoding import apply_encoder, create_encoder
from corpusmill.corpus.vocabulary.pretrained import read_pretrained
from corpusmill.corpus.vocabulary.serialization import TOKENIZER_FILE, TokenizerBundle, serialize_tokenizer
from corpusmill.corpus.vocabulary.settings import locate_pretrained
from corpusmill.corpus.vocabulary.text import configure_for_documents
from corpusmill.corpus.vocabulary.token_bytes import get_token_bytes, is_complete_text

EXAMPLE_CHARACTERS = 300
_BATCH_BYTES = 4_000_000


class ComparedTokenizer:
    """The tokenizer called `name`: a corpus, a model directory, a vocabulary file or a Hugging Face name."""

    def __init__(self, name: str) -> None:
        try:
            bundle = read_pretrained(locate_pretrained(name, Path.cwd()))
        except ValueError as error:
            raise UserError(f"cannot load the tokenizer '{name}': {error}") from None
        self.name = name
        self.summary, files = serialize_tokenizer(TokenizerBundle(bundle.tokenizer, {}))
        self.encoder = create_encoder(files[TOKENIZER_FILE], bundle.model_proto)
        self.tokenizer = configure_for_documents(bundle.tokenizer)
        config = orjson.loads(files[TOKENIZER_FILE])
        model = config["model"]
        self.unknown_id = (
            self.tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
        )
        token_bytes = get_token_bytes(config)
        self.partial_ids = [token_id for token_id, content in token_bytes.items() if not is_complete_text(content)]


@dataclass
class TextGroup:
    """The totals of some documents. Each list has an element for each tokenizer."""

    id_counts: list[np.ndarray]
    sizes: np.ndarray = field(default_factory=lambda: np.zeros(4, np.int64))  # documents, bytes, characters, words
    # Over documents, the sums of products of two tokenizers' token counts. They give the standard errors.
    products: np.ndarray | float = 0.0
    example: str = ""

    def add_documents(self, texts: pa.Array, tokenizers: Sequence[ComparedTokenizer]) -> None:
        """Encodes `texts` with each of `tokenizers`, and adds the counts."""
        lengths = []
        for id_counts, tokenizer in zip(self.id_counts, tokenizers, strict=True):
            rows = apply_encoder(tokenizer.encoder, texts)
            id_counts += np.bincount(rows.flatten().to_numpy(), minlength=len(id_counts))
            lengths.append(np.diff(rows.offsets))
        self.products = self.products + np.inner(np.array(lengths, float), lengths)
        sizes = pc.binary_length(texts), pc.utf8_length(texts), pc.count_substring_regex(texts, r"[^\s\pZ]+")
        self.sizes += [len(texts), *(pc.sum(size).as_py() for size in sizes)]
        self.example = self.example or pc.utf8_slice_codeunits(texts[0], 0, EXAMPLE_CHARACTERS).as_py()

    def compute_metrics(self, index: int, tokenizer: ComparedTokenizer) -> dict[str, Any]:
        """Returns the metrics of `tokenizer`, which has `index`. A ratio whose denominator is 0 is None."""
        id_counts, (document_count, byte_count, character_count, word_count) = (
            self.id_counts[index],
            self.sizes.tolist(),
        )
        token_count, first_token_count = int(id_counts.sum()), int(self.id_counts[0].sum())
        unknown_count = 0 if tokenizer.unknown_id is None else int(id_counts[tokenizer.unknown_id])
        ratio, standard_error = _compute_ratio(token_count, first_token_count), None
        if ratio is not None and document_count > 1:  # the delta method, for a ratio of paired sums
            products = np.asarray(self.products)
            residual = products[index, index] - 2 * ratio * products[0, index] + ratio**2 * products[0, 0]
            standard_error = float(
                np.sqrt(max(residual, 0) * document_count / (document_count - 1)) / first_token_count
            )
        return {
            "documents": document_count,
            "bytes": byte_count,
            "tokens": token_count,
            "bytes_per_token": _compute_ratio(byte_count, token_count),
            "characters_per_token": _compute_ratio(character_count, token_count),
            "tokens_per_word": _compute_ratio(token_count, word_count),
            "unknown_rate": _compute_ratio(unknown_count, token_count),
            "byte_fallback_rate": _compute_ratio(int(id_counts[tokenizer.partial_ids].sum()), token_count),
            "vocabulary_usage": int(np.count_nonzero(id_counts)) / len(id_counts),
            "relative_tokens": ratio,
            "relative_tokens_error": standard_error,
        }


def _compute_ratio(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None


def _batch_texts(texts: Iterable[str]) -> Iterator[pa.Array]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        if (size := size + len(text.encode())) >= _BATCH_BYTES:
            yield pa.array(batch, pa.large_string())
            batch, size = [], 0
    if batch:
        yield pa.array(batch, pa.large_string())


def measure_tokenizers(
    tokenizers: Sequence[ComparedTokenizer], documents: Iterable[tuple[str, str]]
) -> dict[tuple[str, str], TextGroup]:
    """Returns the totals of `documents`, which are (file name, text), by file and detected language."""
    groups: dict[tuple[str, str], TextGroup] = defaultdict(
        lambda: TextGroup([np.zeros(tokenizer.summary.size, np.int64) for tokenizer in tokenizers])
    )
    for file_name, file_documents in itertools.groupby(documents, key=lambda document: document[0]):
        for texts in _batch_texts(text for _, text in file_documents):
            languages, _ = identify_languages(texts, LanguageSettings())
            for language in dict.fromkeys(languages):
                groups[file_name, language].add_documents(texts.filter(languages == language), tokenizers)
    return dict(groups)


def merge_groups(groups: Sequence[TextGroup]) -> TextGroup:
    """Returns the totals of all `groups`."""
    id_counts = [np.sum(counts, axis=0) for counts in zip(*(group.id_counts for group in groups), strict=True)]
    return TextGroup(
        id_counts, np.sum([group.sizes for group in groups], axis=0), sum(group.products for group in groups)
    )
