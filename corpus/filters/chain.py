"""Runs a chain of filters over a batch of documents."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.filters import settings
from corpusmill.corpus.filters.batch import DocumentBatch, FilterResult, RuleResult, check_maximum
from corpusmill.corpus.filters.boilerplate import remove_boilerplate
from corpusmill.corpus.filters.books import clean_book
from corpusmill.corpus.filters.content import check_content
from corpusmill.corpus.filters.garbled import check_garbled
from corpusmill.corpus.filters.gopher import check_quality, check_repetition
from corpusmill.corpus.filters.language import check_languages
from corpusmill.corpus.filters.line_rules import check_fineweb, clean_c4
from corpusmill.corpus.filters.plain_text import remove_markup
from corpusmill.corpus.filters.spam.scoring import REASONS
from corpusmill.corpus.filters.url_blocklist import match_urls
from corpusmill.corpus.filters.user_code import load_function
from corpusmill.corpus.filters.verdicts import VerdictRecorder
from corpusmill.corpus.filters.word_list import check_words
from corpusmill.corpus.redaction.masking import apply_masks, mask_and_count
from corpusmill.corpus.schemas.verdicts import PRECHECK_REASON, combine_chunks, get_reason_prefix
from corpusmill.corpus.text.patterns import match_pattern
from corpusmill.corpus.text.words import get_utf8_buffers

_NOT_BLANK = r"[^\s\pZ\v\x1c-\x1f\x85\x{200B}\x{FEFF}]"


def apply_filters(
    texts: pa.Array,
    urls: pa.Array,
    chain: Sequence[settings.Filter],
    languages: tuple[str, ...] | None,
    language_id: settings.LanguageSettings,
    blocklist: settings.Blocklist | None = None,
    keep_short_texts: bool = False,
    keep_newlines: bool = False,
    is_sample: np.ndarray | None = None,
) -> pa.Table:
    """Applies the blocklist, the language check and then the filters of `chain` to each text.

    Args:
        texts: The documents.
        urls: The URL of each document, or null.
        chain: The filters, in running order.
        languages: The languages to keep, each with an optional script subtag, or None to keep all.
        language_id: The language model and its minimum score.
        blocklist: The recipe's blocklist.
        keep_short_texts: Whether a text that is too short to identify passes the language check.
        keep_newlines: Whether CR and CRLF are kept. Otherwise they become LF.
        is_sample: Which texts are only samples of pages that failed the language precheck. They are dropped.

    Returns:
        A row for each text, with `text`, `language`, `language_score` and `script`; `reason`, `value` and `threshold`
        if it was dropped; `checks`, the thresholds that were applied to it; `edits`, the rules that changed a kept
        text; and `is_blocked`, whether any blocklist holds its URL, even if an earlier rule dropped it. A dropped row
        has its original text, masked if `chain` has `pii`.
    """
    texts = combine_chunks(texts.cast(pa.large_string())).fill_null("")
    texts = texts if keep_newlines else _normalize_newlines(texts)
    urls = combine_chunks(urls.cast(pa.large_string()))
    verdicts, rows = VerdictRecorder(len(texts)), np.arange(len(texts))
    verdicts.record_rule(rows, _check_blank(texts))

    is_blocked = np.zeros(len(texts), bool)
    url_rules = {
        step: match_urls(urls, step) for step in (blocklist, *chain) if isinstance(step, settings.UrlBlocklist)
    }
    for step, rules in url_rules.items():
        for rule in rules:
            is_blocked |= rule.failed
            if step is blocklist:
                verdicts.record_rule(rows, rule, get_reason_prefix(step.name))

    codes, scores, scripts, language_rules = check_languages(texts, languages, language_id, keep_short_texts)
    if is_sample is not None:
        verdicts.record_rule(rows, RuleResult(PRECHECK_REASON, is_sample))
    for rule in language_rules:
        verdicts.record_rule(rows, rule)

    kept_texts = _run_chain(DocumentBatch(texts, urls, codes), chain, url_rules, verdicts)
    dropped_texts = apply_masks(
        texts.filter(~verdicts.kept), [step for step in chain if isinstance(step, settings.Pii)]
    )
    original_order = np.argsort(np.argsort(~verdicts.kept, kind="stable"))
    return pa.table(
        {
            "text": pa.concat_arrays([kept_texts, dropped_texts]).take(original_order),
            "language": pa.array(codes, pa.string()),
            "language_score": scores,
            "script": pa.array(scripts, pa.string()),
            **verdicts.to_columns(),
            "is_blocked": is_blocked,
        }
    )


def _run_chain(
    batch: DocumentBatch,
    chain: Sequence[settings.Filter],
    url_rules: Mapping[Any, list[RuleResult]],
    verdicts: VerdictRecorder,
) -> pa.Array:
    """Returns the edited texts of the kept documents. `url_rules` has each blocklist's results for all of `batch`."""
    rows = np.arange(len(batch.texts))
    for step in chain:
        remaining = np.flatnonzero(verdicts.kept[rows])
        if not len(remaining):
            break
        # Dropped documents stay in the batch only while removing them would discard measurements that `step` uses.
        if len(remaining) < len(rows) and _MEASUREMENTS.get(type(step)) not in vars(batch):
            batch, rows = batch.select_rows(remaining), rows[remaining]
        if isinstance(step, settings.UrlBlocklist):
            result = FilterResult([replace(rule, failed=rule.failed[rows]) for rule in url_rules[step]])
        else:
            result = FILTER_FUNCTIONS[type(step)](batch, step)
        prefix = "" if isinstance(step, settings.ClassifierFilter) else get_reason_prefix(step.name)
        for rule in result.rules:
            verdicts.record_rule(rows, rule, prefix)
        if result.texts is not None:
            verdicts.record_rule(rows, _check_blank(result.texts), prefix)
            is_edited = pc.not_equal(result.texts, batch.texts).to_numpy(zero_copy_only=False)
            for rule_name, counts in (result.edit_counts or {"text": is_edited}).items():
                verdicts.record_edits(rows, prefix + rule_name, counts * is_edited)
            if is_edited.any():
                batch = replace(batch, texts=result.texts)
    return batch.texts.filter(verdicts.kept[rows])


def _normalize_newlines(texts: pa.Array) -> pa.Array:
    if not (get_utf8_buffers(texts)[0] == ord("\r")).any():  # much faster than the regex below
        return texts
    return pc.replace_substring_regex(texts, r"\r\r?\n|\r", "\n")


def _check_blank(texts: pa.Array) -> RuleResult:
    return RuleResult("empty", ~match_pattern(texts, _NOT_BLANK))


def _mask_pii(batch: DocumentBatch, step: settings.Pii) -> FilterResult:
    return FilterResult([], *mask_and_count(batch.texts, step))


def _check_classifier_score(batch: DocumentBatch, step: settings.ClassifierFilter) -> FilterResult:
    if step.max_score is None:
        return FilterResult()
    scores = batch.spam_scores[:, REASONS.index(step.name)]
    return FilterResult([check_maximum(step.name, scores, step.max_score, np.where(np.isnan(scores), np.nan, 1))])


def _clean_books(batch: DocumentBatch, step: settings.Books) -> FilterResult:
    return FilterResult(texts=pa.array([clean_book(text.as_py()) for text in batch.texts], pa.large_string()))


def _call_user_function(batch: DocumentBatch, step: settings.UserFunction) -> FilterResult:
    function, texts = load_function(step.code, step.arguments), batch.texts.to_pylist()
    is_rejected = np.zeros(len(texts), bool)
    for row, (url, language) in enumerate(zip(batch.urls.to_pylist(), batch.languages, strict=True)):
        result = function(texts[row], url, language)
        if isinstance(result, str):
            texts[row] = result.encode(errors="replace")
        elif isinstance(result, bool | np.bool_):
            is_rejected[row] = not result
        else:
            raise UserError(f"{step.name} returned {result!r:.60}; return True to keep, False to drop, or the new text")
    return FilterResult([RuleResult("rejected", is_rejected)], _normalize_newlines(pa.array(texts, pa.large_string())))


FILTER_FUNCTIONS: dict[type[settings.Filter], Callable[[DocumentBatch, Any], FilterResult]] = {
    settings.Garbled: check_garbled,
    settings.Boilerplate: remove_boilerplate,
    settings.Content: check_content,
    settings.Adult: _check_classifier_score,
    settings.Spam: _check_classifier_score,
    settings.PlainText: remove_markup,
    settings.GopherRepetition: check_repetition,
    settings.GopherQuality: check_quality,
    settings.C4: clean_c4,
    settings.FineWeb: check_fineweb,
    settings.WordList: check_words,
    settings.Pii: _mask_pii,
    settings.Books: _clean_books,
    settings.UserFunction: _call_user_function,
}
# The cached property of a batch that a filter shares with the one before it.
_MEASUREMENTS: dict[type[settings.Filter], str] = {
    **dict.fromkeys((settings.GopherRepetition, settings.GopherQuality, settings.C4, settings.FineWeb), "lines"),
    **dict.fromkeys((settings.Adult, settings.Spam), "spam_scores"),
}
