"""The base class and field types of all settings."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from corpusmill.corpus.errors import UserError, suggest_choice
from corpusmill.corpus.storage.files import InputFile
from corpusmill.corpus.storage.inputs import find_files


class Settings(BaseModel):
    """A frozen pydantic model that rejects unknown keys. Validators raise ValueError; the caller adds the key path."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, raw_value: Any) -> Any:
        for key in raw_value if isinstance(raw_value, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'; {suggest_choice(str(key), cls.model_fields)}")
        return raw_value

    @model_validator(mode="wrap")
    @classmethod
    def _reject_booleans_as_numbers(cls, raw_value: Any, validate: Callable[[Any], Self]) -> Self:
        settings = validate(raw_value)
        for key, value in raw_value.items() if isinstance(raw_value, dict) else ():
            if isinstance(value, bool) and type(getattr(settings, key, None)) in (int, float):
                raise ValueError(f"{key} should be a decimal number, but found {str(value).lower()}")
        return settings


def describe_validation_error(error: ValidationError) -> str:
    """Returns the first error in `error` as "key.path: message", without pydantic's terminology."""
    first_error = error.errors()[0]
    key_path = ".".join(
        str(step) for step in first_error["loc"] if "[" not in str(step)
    )  # not pydantic's own type names
    match first_error["type"]:
        case "value_error":
            message = first_error["msg"].removeprefix("Value error, ")
        case "missing":
            message = "is missing; `corpusmill init` prints a recipe to start from"
        case "model_type" | "dict_type":
            message = f"expected `key: value` settings, but found {first_error['input']!r:.60}"
        case _:
            message = f"{first_error['msg'].replace('Input should', 'should')}, but found {first_error['input']!r:.60}"
    return f"{key_path}: {message}" if key_path else message


def get_base_directory(info: ValidationInfo) -> Path:
    """Returns the directory that relative paths are resolved against: the recipe's, or the current one."""
    return (info.context or {}).get("base", Path.cwd())


def wrap_in_list(value: Any) -> Any:
    """Returns a list of `value` if it is one string or path, and otherwise `value` itself."""
    return [value] if isinstance(value, str | Path) else value


def _expand_patterns(raw_value: Any, info: ValidationInfo) -> Any:
    patterns = wrap_in_list(raw_value)
    if not isinstance(patterns, list | tuple) or not all(isinstance(pattern, str) for pattern in patterns):
        raise ValueError("expected a path or a list of paths")
    try:
        return find_files(patterns, get_base_directory(info))
    except UserError as error:
        raise ValueError(str(error)) from None


Names = Annotated[tuple[str, ...], BeforeValidator(wrap_in_list)]
"""A list of strings, where one may be written without brackets."""

Files = Annotated[
    tuple[InputFile, ...],
    BeforeValidator(_expand_patterns),
    PlainSerializer(lambda files: [file.name for file in files]),
]
"""Paths, globs or URLs, expanded when the recipe loads, so that editing a file invalidates the tasks that read it."""
