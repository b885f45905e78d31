"""Finds what in a finished build is likely to be a mistake, such as a rule that drops most of a source."""

from collections.abc import Iterator, Mapping
from itertools import groupby, zip_longest
from typing import Any

from corpusmill.corpus.config.token_budget import list_repetition_warnings
from corpusmill.corpus.inspection.models import CorpusWarning, Drop, Funnel, MixtureEntry, SourceStatistics
from corpusmill.corpus.inspection.stages import (
    BLOCKLIST,
    EXTRACT,
    get_requested_languages,
    list_stages,
    select_reports,
)
from corpusmill.corpus.manifest import Manifest
from corpusmill.corpus.schemas.records import DAMAGED

MIN_AUC = 0.8
_MIN_DOCUMENTS = 10  # a fraction of fewer documents is not significant
_MAX_LANGUAGE_WARNINGS = 5  # for each source
_RECOMPUTED_KINDS = ("damaged", "repeated_source")  # the latter depends on the run's length, which the caller chooses


def list_warnings(
    manifest: Manifest, sources: Mapping[str, SourceStatistics], mixture: Mapping[str, MixtureEntry], tokens: int | None
) -> list[CorpusWarning]:
    """Returns the warnings about a corpus: those about lost input first, and the manifest's own last."""
    warnings = [warning for name, source in sources.items() for warning in _find_corruption(name, source)]
    for name, source in sources.items():
        warnings += _find_harsh_rules(name, source, manifest.recipe)
    for label, report in select_reports(manifest.reports, "auc").items():
        warnings += _find_weak_languages(label, report)
    for name, entry in mixture.items():
        messages = list_repetition_warnings({name: entry.epochs}, tokens)
        warnings += (CorpusWarning("repeated_source", message, name) for message in messages)
    for name, source in sources.items():
        if source.is_web and not {BLOCKLIST, "url_blocklist"} & set(list_stages(manifest, name)):
            message = (
                f"sources.{name} is a web crawl with no blocklist, so it keeps every adult or spam page that its "
                "filters miss. Add `blocklist` at the top level of the recipe"
            )
            warnings.append(CorpusWarning("no_blocklist", message, name))
    warnings += _find_short_vocabulary(manifest)
    seen_messages = {warning.message for warning in warnings}
    return warnings + [
        CorpusWarning(kind, message)
        for message, kind in zip_longest(manifest.warnings, manifest.warning_kinds, fillvalue="warning")
        if kind not in _RECOMPUTED_KINDS and message not in seen_messages
    ]


def _find_short_vocabulary(manifest: Manifest) -> Iterator[CorpusWarning]:
    block = manifest.recipe.get("tokenizer", {})
    if manifest.vocabulary and not block.get("pretrained") and manifest.vocabulary.size < block.get("vocab_size", 0):
        message = (
            f"the vocabulary has only {manifest.vocabulary.size:,} of the {block['vocab_size']:,} ids in "
            "`tokenizer.vocab_size`, because the text that it was trained on repeats no more tokens. "
            "Lower `vocab_size`, or train on more text"
        )
        yield CorpusWarning("short_vocabulary", message)


def _find_corruption(name: str, source: SourceStatistics) -> Iterator[CorpusWarning]:
    if count := sum(drop.documents for drop in source.funnel.drops if drop.reason == DAMAGED):
        files = "".join(f"; {file.records:,} in {file.file} ({file.detail})" for file in source.damaged[:3])
        records = "1 damaged record was" if count == 1 else f"{count:,} damaged records were"
        message = f"sources.{name}: {records} skipped{files}. Repair or replace the file"
        yield CorpusWarning("damaged", message, name, DAMAGED)


def _find_harsh_rules(name: str, source: SourceStatistics, recipe: Mapping[str, Any]) -> Iterator[CorpusWarning]:
    """Yields the rules that drop most of the source, and then those that drop most of one requested language."""
    command = f"corpusmill sample DIR --source {name}"
    source_drops = _find_majority_drops(source.funnel)
    for drop, amount in source_drops:
        message = f"sources.{name}: `{drop.reason}` removes {amount}. Read some with `{command} --reason {drop.reason}`"
        yield CorpusWarning("harsh_rule", message, name, drop.reason)
    seen_reasons, requested_languages = {drop.reason for drop, _ in source_drops}, get_requested_languages(recipe, name)
    requested_languages = [tag.partition("-")[0] for tag in requested_languages]
    language_drops = [
        (language, drop, amount)
        for language, funnel in source.languages.items()
        if funnel.read.documents >= _MIN_DOCUMENTS and (not requested_languages or language in requested_languages)
        for drop, amount in _find_majority_drops(funnel)
        if drop.reason not in seen_reasons and drop.stage != EXTRACT
    ]
    for language, drop, amount in language_drops[:_MAX_LANGUAGE_WARNINGS]:
        advice = f"Read some with `{command} --language {language} --reason {drop.reason}`"
        message = f"sources.{name}: in language '{language}', `{drop.reason}` removes {amount}. {advice}"
        yield CorpusWarning("harsh_on_language", message, name, drop.reason)


def _find_majority_drops(funnel: Funnel) -> list[tuple[Drop, str]]:
    """Returns the drops that take over half of their stage's input, each with a description of the amount."""
    majority_drops, input_count = [], funnel.read.documents
    for _, group in groupby(funnel.drops, lambda drop: drop.stage):
        drops, is_significant = list(group), input_count >= min(_MIN_DOCUMENTS, funnel.read.documents)
        for drop in drops:
            if is_significant and (fraction := drop.documents / input_count) > 0.5 and drop.reason != DAMAGED:
                amount = f"{drop.documents:,} of the {input_count:,} documents that reach it ({fraction:.0%})"
                majority_drops.append((drop, amount))
        input_count -= sum(drop.documents for drop in drops)
    return majority_drops


def _find_weak_languages(label: str, report: Mapping[str, Any]) -> Iterator[CorpusWarning]:
    for language, metrics in report.get("languages", {}).items():
        if metrics["auc"] < MIN_AUC:
            message = (
                f"{label}: the classifier is weak in language '{language}': its held-out AUC is {metrics['auc']:.2f}, "
                "where 0.5 is chance. Give it more positives, or ones that differ more from the crawl"
            )
            yield CorpusWarning("weak_classifier", message)
