"""The `normalize` step, which converts documents to one Unicode form or one Chinese script."""

import functools
import unicodedata
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import pyarrow as pa
from pydantic import model_validator

from corpusmill.corpus.text.parallel import LANGUAGE_JOINER
from corpusmill.pipelines.core.step import BatchStep, StepContext
from corpusmill.pipelines.core.step_columns import StepResult

if TYPE_CHECKING:
    import opencc

_OPENCC_CONFIG_BY_SCRIPT = {"Hans": "t2s", "Hant": "s2t", "Hant-TW": "s2tw", "Hant-HK": "s2hk"}


class NormalizeStep(BatchStep):
    """Rewrites the text of documents. `tokenizer.normalization` changes only their tokens."""

    name: ClassVar[str] = "normalize"

    unicode: Literal["nfc", "nfkc"] | None = None
    script: Literal["Hans", "Hant", "Hant-TW", "Hant-HK"] | None = None  # for documents whose language is Chinese
    apply_to: tuple[str, ...] = ()  # source names; empty is every source

    @model_validator(mode="after")
    def _validate_conversion(self) -> Self:
        if not (self.unicode or self.script):
            raise ValueError("set 'unicode', 'script' or both")
        return self

    def get_named_sources(self) -> dict[str, tuple[str, ...]]:
        """Returns `apply_to`."""
        return {"apply_to": self.apply_to}

    def list_sources(self, context: StepContext) -> tuple[str, ...]:
        """Returns `apply_to`, or every source."""
        return self.apply_to or context.sources

    def process_batch(self, documents: pa.Table) -> StepResult:
        """Returns `text` with its prose converted. Code, formulas and tables keep their exact characters."""
        from corpusmill.corpus.text.typed_spans import find_typed_spans

        spans = find_typed_spans(documents["text"].combine_chunks())
        texts = spans.prose.to_pylist()
        if self.unicode:
            texts = [unicodedata.normalize("NFC" if self.unicode == "nfc" else "NFKC", text) for text in texts]
        if self.script:
            scripts = documents["script"].to_pylist()
            for row, language in enumerate(documents["language"].to_pylist()):
                if _is_chinese(language):
                    texts[row] = _convert_script(texts[row], scripts[row], self.script)
        return {"text": spans.replace_prose(pa.array(texts, spans.prose.type))}


def _is_chinese(language: str) -> bool:
    """Returns whether the Han characters of a document in `language`, which may be a parallel pair, are Chinese."""
    codes = language.split(LANGUAGE_JOINER)
    return "zh" in codes and "ja" not in codes


def _convert_script(text: str, source_script: str | None, target_script: str) -> str:
    # Only tw2s turns 看著 into 看着, but it would also turn the simplified 显著 into 显着.
    config = "tw2s" if (source_script, target_script) == ("Hant", "Hans") else _OPENCC_CONFIG_BY_SCRIPT[target_script]
    return "\0".join(map(_load_converter(config).convert, text.split("\0")))  # OpenCC may stop at a NUL


@functools.cache
def _load_converter(config: str) -> "opencc.OpenCC":
    import opencc

    return opencc.OpenCC(config)
