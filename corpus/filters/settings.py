"""The settings of a recipe's `filters`, `blocklist` and `language_id`. A threshold of None disables its rule.

In `content`, a page that is half code, maths or tables needs only `min_words`, and a page with 8 words of prose and a
fence or a display formula needs 0.3 of it. A Han character counts as 5/8 of a word, and a letter of another unsegmented
script as 5/16. `min_function_word_share` applies to de, en, es, fr, hi, it, ja, nl, pt, ru and zh. `adult` and `spam`
match their term lists in code, maths and tables if those are a fifth of the text.
The published rules ignore blank lines, and count a phrase as repetition only if it occurs twice. Outside English, word
lengths have twice the range, punctuation has half the weight, a CJK character is 2.5 letters long, and each language
has its own sentence terminators. Thai, Lao, Khmer, Burmese and Tibetan need none.
"""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from corpusmill.corpus.config.settings import Files, Names, Settings, get_base_directory
from corpusmill.corpus.errors import UserError, suggest_choice
from corpusmill.corpus.filters.user_code import UserCode, find_user_code, load_function
from corpusmill.corpus.redaction.credentials import redact_arguments
from corpusmill.corpus.redaction.settings import Replacements
from corpusmill.corpus.storage.files import InputFile

Fraction = Annotated[float, Field(ge=0, le=1)]
Ratio = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=0)]
PhraseLength = Annotated[int, Field(ge=1, le=50)]
Phrase = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Filter(Settings):
    """The settings of one filter in a chain. `key` is its name in a recipe."""

    key: ClassVar[str]

    @property
    def name(self) -> str:
        """The filter's name in recipes, and the prefix of its drop reasons."""
        return self.key

    def to_recipe_item(self) -> Any:
        """Returns the filter as an item of `filters`: its name, with any settings that differ from the defaults."""
        changed = self.model_dump(mode="json", exclude_defaults=True)
        return {self.name: changed} if changed else self.name


class Garbled(Filter):
    """Drops text that was decoded with the wrong character encoding."""

    key = "garbled"
    max_marks_per_character: Fraction | None = 0.002
    max_rare_han_share: Fraction | None = 0.3


class Boilerplate(Filter):
    """Removes a site's notices, menus and citation marks from prose."""

    key = "boilerplate"
    remove_notices: bool = True
    remove_citations: bool = True
    remove_menus: bool | None = None  # None: only in a source of WET files, whose text has the whole page

    def enable_menu_removal(self) -> Self:
        """Returns a copy that removes menus, unless the recipe has said not to."""
        return self.model_copy(update={"remove_menus": self.remove_menus is not False})


class Content(Filter):
    """Drops pages whose prose is not running text."""

    key = "content"
    min_words: Count | None = 50
    min_letter_share: Fraction | None = 0.45
    min_mean_word_length: Ratio | None = 2
    max_mean_word_length: Ratio | None = 16
    min_sentence_share: Fraction | None = 0.5
    max_teaser_share: Fraction | None = 0.3
    max_repeated_share: Fraction | None = 0.5
    max_top_phrase_share: Fraction | None = 0.2
    min_function_word_share: Fraction | None = 0.1
    min_recurring_word_share: Fraction | None = 0.01
    max_lorem_ipsum_share: Fraction | None = 0.3


class ClassifierFilter(Filter):
    """Drops pages by one score of the built-in classifier. The drop reason is the filter's name."""

    max_score: Fraction | None = 0.5


class Adult(ClassifierFilter):
    """Drops pornography and advertisements for sexual services."""

    key = "adult"


class Spam(ClassifierFilter):
    """Drops spam, such as spun articles and casino or pharmacy advertisements."""

    key = "spam"


class PlainText(Filter):
    """Removes Markdown's heading and bullet markers, fences, backticks and table pipes."""

    key = "plain_text"


class GopherRepetition(Filter):
    """The repetition rules in table A1 of arXiv 2112.11446. Lines serve as its paragraphs."""

    key = "gopher_repetition"
    max_duplicate_line_share: Fraction | None = 0.3
    max_duplicate_line_character_share: Fraction | None = 0.2
    max_top_ngram_share: dict[PhraseLength, Fraction | None] = Field(default={2: 0.2, 3: 0.18, 4: 0.16})
    max_duplicate_ngram_share: dict[PhraseLength, Fraction | None] = Field(
        default={5: 0.15, 6: 0.14, 7: 0.13, 8: 0.12, 9: 0.11, 10: 0.1}
    )

    @field_validator("max_top_ngram_share", "max_duplicate_ngram_share", mode="wrap")
    @classmethod
    def _merge_with_defaults(cls, raw_value: Any, validate: Any, info: ValidationInfo) -> Any:
        default = cls.model_fields[str(info.field_name)].default
        return dict.fromkeys(default) if raw_value is None else dict(sorted((default | validate(raw_value)).items()))


class GopherQuality(Filter):
    """The quality rules of arXiv 2112.11446."""

    key = "gopher_quality"
    min_words: Count | None = 50
    max_words: Count | None = 100_000
    min_mean_word_length: Ratio | None = 3
    max_mean_word_length: Ratio | None = 10
    max_hashes_per_word: Ratio | None = 0.1
    max_ellipses_per_word: Ratio | None = 0.1
    max_bullet_line_share: Fraction | None = 0.9
    max_ellipsis_line_share: Fraction | None = 0.3
    min_alphabetic_share: Fraction | None = 0.8
    min_stop_words: Annotated[int, Field(ge=0, le=8)] | None = 2

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for measure in ("words", "mean_word_length"):
            low, high = getattr(self, f"min_{measure}"), getattr(self, f"max_{measure}")
            if low is not None and high is not None and low > high:
                raise ValueError(
                    f"min_{measure} ({low}) exceeds max_{measure} ({high}), so every document would be dropped"
                )
        return self


class C4(Filter):
    """The rules of arXiv 1910.10683, with FineWeb's defaults: 5 sentences, 3 words a line, and no required end mark."""

    key = "c4"
    min_sentences: Count | None = 5
    min_words_per_line: Count | None = 3
    max_word_length: Count | None = 1000
    require_end_mark: bool = False
    remove_citations: bool = True
    drop_curly_bracket: bool = True
    drop_lorem_ipsum: bool = True
    line_phrases: tuple[Phrase, ...] = (
        *("javascript", "terms of use", "privacy policy", "cookie policy"),
        *("uses cookies", "use of cookies", "use cookies"),
        *("使用条款", "使用條款", "隐私政策", "隱私權政策", "利用規約", "プライバシーポリシー"),
        *("verwendet cookies", "utilise des cookies", "utiliza cookies", "использует cookie"),
    )


class FineWeb(Filter):
    """The three line-based rules of arXiv 2406.17557, and its limit on line breaks."""

    key = "fineweb"
    min_end_mark_line_share: Fraction | None = 0.12
    max_short_line_share: Fraction | None = 0.67
    short_line_length: Count = 30
    max_duplicate_line_character_share: Fraction | None = 0.01
    max_lines_per_word: Ratio | None = 0.3


class Pii(Filter, Replacements):
    """Redacts personal data and credentials. A source's `redact` has the same keys."""

    key = "pii"


class Books(Filter):
    """Strips the markup of Project Gutenberg and Aozora Bunko, and unwraps hard-wrapped lines."""

    key = "books"


class ListFilter(Filter):
    """A filter that reads list files. `name: FILE` is short for `name: {paths: [FILE]}`."""

    inline_field: ClassVar[str]
    paths: Files = ()

    @property
    def inline_entries(self) -> tuple[str, ...]:
        """The entries that are written in the recipe itself."""
        return getattr(self, self.inline_field)

    @model_validator(mode="after")
    def _check_entries(self) -> Self:
        if not self.paths and not self.inline_entries:
            raise ValueError(f"give `paths` to list files, or the entries themselves as `{self.inline_field}`")
        return self


class UrlBlocklist(ListFilter):
    """Drops pages by domain or by URL prefix."""

    key, inline_field = "url_blocklist", "domains"
    domains: Names = ()
    urls: Names = ()

    @property
    def inline_entries(self) -> tuple[str, ...]:
        return (*self.domains, *self.urls)


class Blocklist(UrlBlocklist):
    """The recipe's top-level `blocklist`, which applies to every source before its filters."""

    key = "blocklist"

    @model_validator(mode="before")
    @classmethod
    def _merge_items(cls, raw_value: Any) -> Any:
        """Accepts a list whose items are paths, or mappings with `paths`, `domains` or `urls`."""
        if isinstance(raw_value, dict | cls):
            return raw_value
        merged: dict[str, list[Any]] = {}
        for item in raw_value if isinstance(raw_value, list | tuple) else [raw_value]:
            for key, entries in (item if isinstance(item, dict) else {"paths": item}).items():
                merged.setdefault(key, []).extend(entries if isinstance(entries, list | tuple) else [entries])
        return merged


class WordList(ListFilter):
    """Drops documents that contain listed words or phrases."""

    key, inline_field = "word_list", "words"
    words: Names = ()
    max_matches: Count | None = 0
    max_matches_per_word: Ratio | None = None

    @model_validator(mode="before")
    @classmethod
    def _disable_count_if_rate_is_set(cls, raw_value: Any) -> Any:
        if isinstance(raw_value, dict) and raw_value.get("max_matches_per_word") is not None:
            return {"max_matches": None, **raw_value}
        return raw_value

    def to_recipe_item(self) -> Any:
        return {self.name: {**super().to_recipe_item()[self.name], "max_matches": self.max_matches}}


class UserFunction(Filter):
    """A user's function, written `module:function`, with its keyword arguments."""

    code: UserCode
    arguments: dict[str, JsonValue]

    @property
    def name(self) -> str:
        return self.code.import_path

    def add_data_files(self, data_files: tuple[InputFile, ...]) -> Self:
        """Returns a copy whose tasks are redone, and whose module is imported again, when `data_files` change."""
        return self.model_copy(update={"code": replace(self.code, data_files=data_files)})

    def to_recipe_item(self) -> Any:
        return {self.name: redact_arguments(self.arguments)} if self.arguments else self.name


WEB_CHAIN: tuple[Filter, ...] = (Garbled(), Boilerplate(), Content(), Adult(), Spam(), Pii())
PUBLISHED_FILTERS: tuple[Filter, ...] = (GopherRepetition(), GopherQuality(), C4(), FineWeb())
_FILTER_TYPES: dict[str, type[Filter]] = {step.name: type(step) for step in (*WEB_CHAIN, *PUBLISHED_FILTERS)}
_FILTER_TYPES |= {filter_type.key: filter_type for filter_type in (PlainText, Books, UrlBlocklist, WordList)}


def _parse_function(import_path: str, arguments: Any, info: ValidationInfo) -> UserFunction:
    try:
        step = UserFunction(code=find_user_code(import_path, get_base_directory(info)), arguments=arguments)
        load_function(step.code, step.arguments)  # reports an import or signature error before the build starts
    except UserError as error:
        raise ValueError(str(error)) from None
    return step


def _parse_filter(item: Any, info: ValidationInfo) -> Filter:
    if isinstance(item, Filter):
        return item
    if not isinstance(item, str) and not (isinstance(item, dict) and len(item) == 1):
        raise ValueError(f"expected a name, or one name with its settings like {{c4: {{min_sentences: 3}}}}: {item}")
    name, raw_value = (item, None) if isinstance(item, str) else next(iter(item.items()))
    name, raw_value = str(name), {} if raw_value is None else raw_value
    filter_type = _FILTER_TYPES.get(name)
    if filter_type is None and ":" not in name:
        hint = "a function of your own is written module:function" if "." in name else None
        raise ValueError(
            f"unknown filter '{name}'; {hint or suggest_choice(name, [*_FILTER_TYPES.keys() | {'default'} - {name}])}"
        )
    if filter_type and issubclass(filter_type, ListFilter) and not isinstance(raw_value, dict):
        raw_value = {"paths": raw_value}
    if not isinstance(raw_value, dict):
        raise ValueError(f"{name}: expected a mapping of settings, not {raw_value!r}")
    try:
        return (
            filter_type.model_validate(raw_value, context=info.context)
            if filter_type
            else _parse_function(name, raw_value, info)
        )
    except ValidationError as error:
        first_error = error.errors()[0]
        key_path = ".".join([name, *map(str, first_error["loc"])])
        raise ValueError(f"{key_path}: {first_error['msg'].removeprefix('Value error, ')}") from None


def _select_default_chain(listed_names: set[str]) -> list[Filter]:
    """Returns what `default` stands for, beside the filters `listed_names`.

    The published filters are one rule set, so adjusting any of them selects all four in place of our rules. They
    count Markdown's markup as punctuation, so it is removed first.
    """
    if listed_names.isdisjoint(step.name for step in PUBLISHED_FILTERS):
        return list(WEB_CHAIN)
    garbled, boilerplate, content, *later_filters = WEB_CHAIN
    listed_rules = [step for step in (boilerplate, content) if step.name in listed_names]
    return [garbled, *listed_rules, PlainText(), *PUBLISHED_FILTERS, *later_filters]


def _parse_chain(raw_value: Any, info: ValidationInfo) -> tuple[Filter, ...]:
    items = raw_value if isinstance(raw_value, list | tuple) else [raw_value]
    steps = [None if item == "default" else _parse_filter(item, info) for item in items]
    if None not in steps:
        return tuple(filter(None, steps))
    # A filter that ran twice would apply its stricter setting, so one listed beside `default` replaces that entry.
    default = {step.name: step for step in _select_default_chain({step.name for step in steps if step})}
    default |= {step.name: step for step in steps if step and step.name in default}
    chain: list[Filter] = []
    for step in steps:
        if step is None:
            chain += default.values()
        elif step.name not in default:
            chain.append(step)
    return tuple(chain)


def _parse_redact(raw_value: Any) -> Pii | bool | None:
    if raw_value is False or raw_value == "no":
        return False
    if raw_value is not None and not isinstance(raw_value, bool | dict | Pii):
        raise ValueError(f"expected true, false or replacements such as {{phone: null}}, but found {raw_value!r:.60}")
    return None if raw_value is None else Pii.model_validate({} if raw_value is True else raw_value)


Redact = Annotated[
    Pii | Literal[False] | None,
    PlainValidator(_parse_redact),
    PlainSerializer(lambda redact: redact and (redact.model_dump(exclude_defaults=True) or True)),
]
FilterChain = Annotated[
    tuple[Filter, ...],
    PlainValidator(_parse_chain),
    PlainSerializer(lambda chain: [step.to_recipe_item() for step in chain]),
]


class LanguageSettings(Settings):
    """The recipe's `language_id` block."""

    min_score: Fraction = 0.65  # applies only where `languages` is set
    model: Files = ()  # a fastText language model that replaces the built-in one
    precheck: bool = True  # whether a page whose visible text is in other languages is dropped before extraction

    @field_validator("model", mode="wrap")
    @classmethod
    def _validate_single_file(cls, raw_value: Any, validate: Any) -> Any:
        files = validate(raw_value) if raw_value else ()
        if len(files) > 1:
            raise ValueError(f"expected one model file, but {len(files)} match")
        return files
