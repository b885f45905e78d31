"""The options of an evaluation."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from corpusmill.corpus.config.settings import wrap_in_list
from corpusmill.corpus.errors import UserError, suggest_choice
from corpusmill.trainer.config.validation import NonNegativeInt, PositiveInt, Seed
from corpusmill.trainer.inference.sampling import CommandOptions, StopStrings
from corpusmill.trainer.labelled.names import normalize_name
from corpusmill.trainer.labelled.roles import TASK_TYPES, parse_task_type

_TEXT_TASK_ALIASES = {"perplexity": "perplexity ppl bpb bitsperbyte text lm", "last-word": "lastword lambada cloze"}
_NORMALIZATION_ALIASES = {
    "token": "token tokens pertoken length mean",
    "character": "character characters percharacter char chars",
    "none": "none sum raw",
    "unconditional": "unconditional pmi",
}
_SUITE_OPTIONS = ("suite", "task_data", "shots", "limit", "seed", "language", "precision")
_PROMPT_OPTIONS = ("shots", "train", "instruction")
_OPTIONS_BY_METHOD = {
    "perplexity": (),
    "last-word": _PROMPT_OPTIONS,
    "choice": (*_PROMPT_OPTIONS, "template", "label_words", "normalize", "answer_cue"),
    "generation": (*_PROMPT_OPTIONS, "template", "max_tokens", "stop"),
}


class EvalSettings(CommandOptions):
    """The keyword arguments of `evaluate`, which are the options of `corpusmill eval`."""

    suite: tuple[str | Path, ...] = ()  # suites, tasks or task definitions, in place of a file
    task_data: str | Path | None = None  # a local directory of their data, in place of the Hugging Face Hub
    task: str | None = None  # perplexity, last-word or a task type; by default it is inferred from the file
    shots: NonNegativeInt = 0
    train: str | Path | None = None  # the file of shots; by default a training split beside the file, or its other rows
    instruction: str = ""
    template: str | None = None
    label_words: dict[Any, str] | list[str] | None = None
    normalize: str = "token"
    answer_cue: str | None = None  # the prompt for `unconditional`; by default the template's last line
    max_tokens: PositiveInt | None = None  # by default twice the length of the file's longest answer
    stop: StopStrings | None = None  # by default a line break or, for worked answers, a blank line
    limit: PositiveInt | None = None
    seed: Seed = 0
    language: str | None = None  # for XLM
    precision: str | None = None  # bf16 or float32; the default is bf16 on CUDA and float32 elsewhere
    columns: dict[str, Any] = Field(default_factory=dict)
    format: str | None = None
    encoding: str = "utf-8"
    choice_style: str | None = None  # see `read_task`

    @field_validator("suite", mode="before")
    @classmethod
    def _parse_task_names(cls, names: Any) -> Any:
        return () if names is None else wrap_in_list(names)

    @field_validator("task")
    @classmethod
    def _parse_task(cls, name: str | None) -> str | None:
        try:
            return name and (_resolve_alias(name, _TEXT_TASK_ALIASES) or parse_task_type(name))
        except UserError:
            valid_names = [*_TEXT_TASK_ALIASES, *sorted({*TASK_TYPES} - {"text", "tagging", "regression"})]
            raise UserError(f"unknown --task '{name}'; {suggest_choice(str(name), valid_names)}") from None

    @field_validator("normalize")
    @classmethod
    def _parse_normalization(cls, name: str) -> str:
        if normalization := _resolve_alias(name, _NORMALIZATION_ALIASES):
            return normalization
        raise UserError(f"unknown --normalize '{name}'; {suggest_choice(name, _NORMALIZATION_ALIASES)}")

    def list_unused_options(self, method: str) -> list[str]:
        """Returns the options that differ from their defaults although `method` does not use them."""
        unused = {name for names in _OPTIONS_BY_METHOD.values() for name in names} - set(_OPTIONS_BY_METHOD[method])
        return [name for name in self._list_changed_options() if name in unused]

    def list_file_options(self) -> list[str]:
        """Returns the options that differ from their defaults although a named task does not use them."""
        return [name for name in self._list_changed_options() if name not in _SUITE_OPTIONS]

    def _list_changed_options(self) -> list[str]:
        defaults = EvalSettings()
        return [name for name, value in self if value != getattr(defaults, name)]


def _resolve_alias(name: str, aliases_by_name: Mapping[str, str]) -> str | None:
    return next((key for key, aliases in aliases_by_name.items() if normalize_name(name) in aliases.split()), None)
