"""Replaces personal data and credentials in a column of text: the `pii` filter, and a source's `redact`."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.redaction import candidates
from corpusmill.corpus.redaction.settings import Replacements
from corpusmill.corpus.redaction.spans import Category, Span

Detector = Callable[[str, int, int], Iterator[Span]]

_MAX_TOKEN_LENGTH, _MAX_PRIVATE_KEY_LENGTH = 4096, 16_384
# Searching for them is several times as fast as `str.translate` on text that is not ASCII.
_ASCII_VARIANT = re.compile(f"[{''.join(map(chr, candidates.ASCII_VARIANTS))}]+")


def mask_and_count(texts: pa.Array, settings: Replacements) -> tuple[pa.Array, dict[str, np.ndarray]]:
    """Returns `texts` with each detected span replaced, and by category each text's number of replacements."""
    is_changed, changed_texts = np.zeros(len(texts), bool), []
    counts: dict[str, np.ndarray] = {category: np.zeros(len(texts), np.int32) for category in get_args(Category)}
    for row, text, spans in find_spans(texts):
        chunks, position = [], 0
        for span in spans:
            if (replacement := getattr(settings, span.category)) is None:
                continue
            if span.start >= position:  # overlapping spans get the first one's replacement
                chunks += [text[position : span.start], replacement]
                counts[span.category][row] += text[span.start : span.stop] != replacement
            position = max(position, span.stop)
        if (masked := "".join([*chunks, text[position:]])) != text:
            is_changed[row] = True
            changed_texts.append(masked)
    if changed_texts:
        texts = pc.replace_with_mask(texts, is_changed, pa.array(changed_texts, texts.type))
    return texts, counts


def mask_pii(texts: pa.Array, settings: Replacements) -> pa.Array:
    """Returns `texts` with each detected span replaced as `settings` says. Nulls stay null."""
    return mask_and_count(texts, settings)[0]


def apply_masks(texts: pa.Array, masks: Iterable[Replacements]) -> pa.Array:
    """Returns `texts` after `mask_pii` with each of `masks`."""
    for settings in masks:
        texts = mask_pii(texts, settings)
    return texts


def find_spans(texts: pa.Array) -> Iterator[tuple[int, str, list[Span]]]:
    """Yields the index, the text and the sorted spans of each text that has any. Spans may overlap."""
    for row, row_candidates in groupby(candidates.find_candidates(texts).tolist(), itemgetter(0)):
        text, spans = texts[row].as_py() or "", []
        for _, start, stop, candidate_type in row_candidates:
            detectors, prefix_length, suffix_length = _load_detectors()[candidate_type]
            offset = max(0, start - prefix_length)
            context = text[offset : stop + suffix_length]
            if candidate_type in (candidates.AT_SIGN, candidates.NUMBER) and not context.isascii():
                context = _ASCII_VARIANT.sub(lambda match: match[0].translate(candidates.ASCII_VARIANTS), context)
            for detect in detectors:
                for span in detect(context, start - offset, stop - offset):
                    spans.append(Span(span.start + offset, span.stop + offset, span.category))
        if spans:
            yield row, text, sorted(spans, key=lambda span: (span.start, -span.stop))


@functools.cache
def _load_detectors() -> dict[int, tuple[Sequence[Detector], int, int]]:
    """Returns, by candidate type, the detectors and how many characters before and after a candidate they read."""
    from corpusmill.corpus.redaction import credentials, emails, identifiers, ip_addresses, phones

    number_detectors = (
        *(identifiers.find_card_numbers, identifiers.find_national_ids),
        *(ip_addresses.find_ipv4_addresses, phones.find_phone_numbers),
    )
    return {
        candidates.AT_SIGN: ([emails.find_credentials_or_email], 256, 128),
        candidates.SPELLED_ADDRESS: ([emails.find_spelled_email], 96, 96),
        candidates.NUMBER: (number_detectors, 48, 16),
        candidates.IPV6: ([ip_addresses.find_ipv6_address], 1, 48),
        candidates.TOKEN: ([credentials.find_tokens], 48, _MAX_TOKEN_LENGTH),
        candidates.URL_PARAMETER: ([credentials.find_url_parameter], 64, _MAX_TOKEN_LENGTH),
        candidates.PRIVATE_KEY: ([credentials.find_private_key], 0, _MAX_PRIVATE_KEY_LENGTH),
    }
