"""The recipe: everything that decides what a corpus holds."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from corpusmill.corpus.annotations.settings import AnnotationSettings
from corpusmill.corpus.config.languages import LanguageTags
from corpusmill.corpus.config.settings import Files, Settings
from corpusmill.corpus.config.token_budget import parse_token_count
from corpusmill.corpus.errors import suggest_choice
from corpusmill.corpus.filters.settings import (
    WEB_CHAIN,
    Blocklist,
    Boilerplate,
    FilterChain,
    LanguageSettings,
    Pii,
    Redact,
    UserFunction,
)
from corpusmill.corpus.readers.settings import InputSettings, ReadSettings
from corpusmill.corpus.recipe.validation_split import ValidationSettings
from corpusmill.corpus.redaction.settings import Redaction, Replacements
from corpusmill.corpus.storage.files import is_remote, redact_url
from corpusmill.corpus.text.language_codes import ALL_LANGUAGES
from corpusmill.corpus.vocabulary.settings import TokenizerSettings

_SOURCE_NAME = re.compile(r"\w[\w.-]{0,79}")  # it becomes a directory's name


def is_off(raw_value: Any) -> bool:
    """Returns whether a block's value in the recipe turns it off."""
    return raw_value is False or raw_value == "no"


def _parse_switch(raw_value: Any) -> Any:
    """Returns a block's defaults for `true` or the key alone, and None for `false`."""
    if is_off(raw_value):
        return None
    return {} if raw_value is True or raw_value is None else raw_value


def _parse_no_filters(raw_value: Any) -> Any:
    return [] if str(raw_value).lower() in ("none", "no", "false") and raw_value is not None else raw_value


def _parse_block(raw_value: Any) -> Any:
    """Returns the defaults for a key without a value."""
    return {} if raw_value is None else raw_value


def _parse_tokenizer(raw_value: Any) -> Any:
    if isinstance(raw_value, str):
        raise ValueError(f"write {{pretrained: {raw_value}}} to use an existing one, or {{kind: bpe}} to train one")
    return _parse_block(raw_value)


def _check_percentages(sources: Any) -> Any:
    """Rejects a mix of weights with and without `%`: they are normalised, so 60% beside 0.4 is ambiguous."""
    blocks = list(sources.values()) if isinstance(sources, dict) else []
    buckets = [
        block["buckets"] for block in blocks if isinstance(block, dict) and isinstance(block.get("buckets"), dict)
    ]
    blocks = [*blocks, *(block for by_name in buckets for block in by_name.values())]
    weights = [block["weight"] for block in blocks if isinstance(block, dict) and block.get("weight")]
    if 0 < sum(str(weight).endswith("%") for weight in weights) < len(weights):
        raise ValueError("some weights have a % and some do not; write them all alike")
    return sources


def _parse_weight(raw_value: Any) -> Any:
    return raw_value.removesuffix("%").strip() if isinstance(raw_value, str) else raw_value


_Weight = Annotated[Annotated[float, Field(ge=0)] | None, BeforeValidator(_parse_weight)]


class QualityBucket(Settings):
    """The documents of a source whose score is at least `min_score`, and below that of any higher bucket."""

    min_score: float
    weight: _Weight = None


class Source(InputSettings, ReadSettings):
    """One entry of the recipe's `sources`. docs/recipe.md describes each key."""

    weight: _Weight = None  # with `buckets`, of the documents that are in none
    buckets: dict[str, QualityBucket] = Field(default_factory=dict)
    # None: the web chain for web archives, and no filter for text
    filters: Annotated[FilterChain | None, BeforeValidator(_parse_no_filters)] = None
    languages: LanguageTags | None = None  # None: the recipe's
    keep_short_texts: bool | None = (
        None  # those too short for language identification; None: unless it is a web archive
    )
    data_files: Files = ()  # what the user's functions in `filters` read
    redact: Redact = None  # None: on for web archives, for a chain with `pii`, and for other records with a web URL
    max_damaged_share: float = Field(0.05, ge=0, le=1)

    @model_validator(mode="after")
    def _check_buckets(self) -> Self:
        if len({bucket.min_score for bucket in self.buckets.values()}) < len(self.buckets):
            raise ValueError("two buckets have the same min_score")
        if dotted_names := [name for name in self.buckets if "." in name or not name]:
            raise ValueError(f"'{dotted_names[0]}' cannot name a bucket; use letters, digits, '_' and '-'")
        return self

    def get_bucket_scores(self, name: str) -> dict[str, float]:
        """Returns each bucket's `min_score` by its full name, in ascending order. `name` is this source's."""
        ordered = sorted(self.buckets.items(), key=lambda pair: pair[1].min_score)
        return {f"{name}.{key}": bucket.min_score for key, bucket in ordered}

    def merge_buckets(self) -> Self:
        """Returns a copy without buckets, whose weight includes theirs."""
        weight = (
            None if self.weight is None else self.weight + sum(bucket.weight or 0 for bucket in self.buckets.values())
        )
        return self.model_copy(update={"weight": weight, "buckets": {}})

    def resolve_defaults(self, is_web: bool, is_wet: bool = False) -> Self:
        """Returns a copy with the defaults filled in that depend on whether the files are web archives, WET or code."""
        chain, redact = (WEB_CHAIN if is_web else ()) if self.filters is None else self.filters, self.redact
        is_code = self.format == "code"
        if redact is None:
            # Addresses and numbers in code are mostly constants and attributions, which must stay exact.
            secrets_only = Pii.model_validate({name: None for name in Replacements.model_fields if name != "secret"})
            default = Pii() if is_web else secrets_only if is_code else None
            redact = next((step for step in chain if isinstance(step, Pii)), default)
        else:  # the `pii` step of `default` follows `redact`, and one that the recipe names stays as it is
            default_pii = next(step for step in WEB_CHAIN if isinstance(step, Pii))
            chain = tuple(filter(None, (redact or None if step is default_pii else step for step in chain)))
        chain = tuple(
            step.add_data_files(self.data_files) if isinstance(step, UserFunction) else step for step in chain
        )
        if is_wet:
            chain = tuple(step.enable_menu_removal() if isinstance(step, Boilerplate) else step for step in chain)
        keep_short_texts = not is_web if self.keep_short_texts is None else self.keep_short_texts
        languages = self.languages or ((ALL_LANGUAGES,) if is_code else None)
        defaults = {"filters": chain, "redact": redact, "keep_short_texts": keep_short_texts, "languages": languages}
        return self.model_copy(update=defaults)

    def get_redaction(self) -> Redaction:
        """Returns what is redacted in this source, whose defaults must be resolved."""
        masks = tuple(dict.fromkeys(step for step in (*(self.filters or ()), self.redact) if isinstance(step, Pii)))
        return Redaction(masks) if masks or self.redact is False else Redaction((Pii(),), web_records_only=True)

    def get_read_settings(self) -> ReadSettings:
        """Returns only the settings that change the records, so that a new weight or filter repeats no reading."""
        return ReadSettings.model_construct(**{key: getattr(self, key) for key in ReadSettings.model_fields})


class BucketSource(Source):
    """A quality bucket, as the stages after the steps see it."""

    bucket_of: str


class Recipe(Settings):
    """The recipe apart from its steps. docs/recipe.md describes each key."""

    base: str | None = None  # the path or URL of a finished corpus to extend
    seed: int = Field(0, ge=0, lt=2**32)
    tokens: Annotated[int, BeforeValidator(parse_token_count)] | None = (
        None  # the planned training run, to count epochs
    )
    languages: LanguageTags | None = None
    language_id: LanguageSettings = Field(default_factory=LanguageSettings)
    blocklist: Annotated[
        Blocklist | None, BeforeValidator(lambda raw_value: None if is_off(raw_value) else raw_value or None)
    ] = None
    robots: Files = ()  # WARC files with captures of robots.txt
    sources: Annotated[dict[str, Source], BeforeValidator(_check_percentages)] = Field(min_length=1)
    validation: Annotated[ValidationSettings, BeforeValidator(_parse_block)] = Field(default_factory=ValidationSettings)
    tokenizer: Annotated[TokenizerSettings, BeforeValidator(_parse_tokenizer)] = Field(
        default_factory=TokenizerSettings
    )
    annotations: Annotated[AnnotationSettings | None, BeforeValidator(_parse_switch)] = Field(
        default_factory=AnnotationSettings
    )

    @model_validator(mode="after")
    def _check_source_names(self) -> Self:
        names = self.include_buckets(self.sources)
        for name in names:
            if not _SOURCE_NAME.fullmatch(name):
                raise ValueError(f"sources: '{name}' cannot name a directory; use letters, digits, '_', '-' and '.'")
        if len({name.casefold() for name in names}) < len(names):
            raise ValueError("sources: two names are equal or differ only in letter case, and would share a directory")
        self.check_source_names("tokenizer", self.tokenizer.get_named_sources())
        return self

    def check_source_names(self, block: str, names_by_key: Mapping[str, Sequence[str]]) -> None:
        """Raises ValueError if a setting of `block` names a source that the recipe lacks."""
        for key, names in names_by_key.items():
            if unknown_names := [name for name in names if name not in self.sources]:
                hint = suggest_choice(unknown_names[0], self.sources)
                raise ValueError(f"{block}.{key}: no source is called '{unknown_names[0]}'; {hint}")

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        sources = self.expand_buckets().sources
        unweighted = [name for name, source in sources.items() if source.weight is None]
        if 0 < len(unweighted) < len(sources):
            raise ValueError(f"sources.{unweighted[0]} has no weight; give every source one, or none to mix by size")
        if all(source.weight == 0 for source in sources.values()):
            raise ValueError("sources: every weight is 0; make one of them positive")
        return self

    def include_buckets(self, names: Iterable[str]) -> tuple[str, ...]:
        """Returns the source `names`, each followed by the full names of its buckets."""
        buckets = {name: source.get_bucket_scores(name) for name, source in self.sources.items()}
        return tuple(source_name for name in names for source_name in (name, *buckets.get(name, ())))

    def expand_buckets(self) -> Self:
        """Returns a copy in which a `BucketSource` for each bucket, named SOURCE.BUCKET, follows its source."""
        sources: dict[str, Source] = {}
        for name, source in self.sources.items():
            sources[name] = source
            for full_name in source.get_bucket_scores(name):
                weight = source.buckets[full_name.rpartition(".")[2]].weight
                changes: dict[str, Any] = {"weight": weight, "buckets": {}}
                sources[full_name] = BucketSource.model_construct(**dict(source) | changes, bucket_of=name)
        return self.model_copy(update={"sources": sources})

    def expand_tokenizer_weights(self) -> TokenizerSettings:
        """Returns `tokenizer`, with each source's weight in it divided equally between that source and its buckets."""
        if self.tokenizer.weights is None:
            return self.tokenizer
        groups = [(self.include_buckets([name]), weight) for name, weight in self.tokenizer.weights.items()]
        weights = {name: weight / len(names) for names, weight in groups for name in names}
        return self.tokenizer.model_copy(update={"weights": weights})

    def get_languages(self, source_name: str) -> tuple[str, ...] | None:
        """Returns the languages that the source `source_name` keeps, or None if it keeps all."""
        languages = self.sources[source_name].languages or self.languages
        return None if languages == (ALL_LANGUAGES,) else languages

    def list_masks(self) -> list[Replacements]:
        """Returns the distinct redaction settings of all sources."""
        return list(dict.fromkeys(mask for source in self.sources.values() for mask in source.get_redaction().masks))

    def serialize(self) -> dict[str, Any]:
        """Returns the recipe as JSON values, with every default, and without the credentials in its URLs."""
        buckets = {name for name, source in self.sources.items() if isinstance(source, BucketSource)}
        return redact_urls(self.model_dump(mode="json", exclude={"sources": buckets})) | (
            {} if self.annotations else {"annotations": False}
        )


def redact_urls(value: Any) -> Any:
    """Returns the JSON `value` without the passwords and signatures of the URLs in it."""
    if isinstance(value, dict):
        return {key: redact_urls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_urls(item) for item in value]
    return redact_url(value) if isinstance(value, str) and is_remote(value) else value
