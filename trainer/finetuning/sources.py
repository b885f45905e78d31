"""Builds a source for each task, from command-line arguments or from `tasks` in a config file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from corpusmill.corpus.config.settings import wrap_in_list
from corpusmill.corpus.errors import UserError, suggest_choice
from corpusmill.corpus.storage.files import is_remote
from corpusmill.trainer.config.validation import parse_settings
from corpusmill.trainer.finetuning.tasks import TaskSource

Paths = str | Path | Sequence[str | Path] | Mapping[str, str | Path] | None

_NAME_AND_VALUE = re.compile(r"([\w.-]+)=(.+)", re.DOTALL)
_SPLIT_NAME = re.compile(r"(^|[-_])train(ing)?($|[-_].*)|^(dev|valid|validation|test)$|\*", re.IGNORECASE)


def build_sources(train: Paths, validation: Paths, task_types: Paths, **options: Any) -> list[TaskSource]:
    """Matches `validation` and `task_types` to the `train` files by name or by order. A single type applies to all."""
    files = _split_names(train)
    names = _make_unique([name or _derive_task_name(path) for name, path in files])
    validation_files, requested_types = _split_names(validation), _split_names(task_types)
    if len(requested_types) == 1 and not requested_types[0][0]:
        requested_types *= len(names)
    validation_by_name, type_by_name = (
        _match_to_tasks(validation_files, names, "--validation"),
        _match_to_tasks(requested_types, names, "--task"),
    )
    return [
        TaskSource(
            name=name, train=path, validation=validation_by_name.get(name), task=type_by_name.get(name), **options
        )
        for name, (_, path) in zip(names, files, strict=True)
    ]


def parse_config_sources(tasks: Any, config: Path) -> list[TaskSource]:
    """Validates `tasks`, from the file `config`. Relative paths start at that file's directory."""
    entries = tasks.values() if isinstance(tasks, dict) else [None]
    if not all(isinstance(entry, dict) and entry.get("train") for entry in entries):
        raise UserError(f"{config}: each entry of `tasks` needs a name and a file, as in `sst2: {{train: train.csv}}`")
    sources = []
    for name, entry in tasks.items():
        if isinstance(entry.get("choice_style"), int):  # YAML parses 0 and 1 as numbers
            entry["choice_style"] = str(entry["choice_style"])
        try:
            source = parse_settings(entry, TaskSource(name=str(name), train=""), f"tasks.{name}.")
        except UserError as error:
            raise UserError(f"{config}: {error}") from None
        paths = {key: _resolve_path(config, entry[key]) for key in ("train", "validation") if entry.get(key)}
        sources.append(source.replace(**paths))
    return sources


def _resolve_path(config: Path, path: str) -> str:
    return path if is_remote(path) else str(config.expanduser().parent / Path(path).expanduser())


def _split_names(values: Paths) -> list[tuple[str | None, str]]:
    """Returns (name, value) for each of `values`. The name is what precedes "=", or None."""
    if isinstance(values, Mapping):
        return [(name, str(value)) for name, value in values.items()]
    texts = [str(value) for value in wrap_in_list(values) or []]
    return [
        (match[1], match[2]) if (match := _NAME_AND_VALUE.fullmatch(text)) and not Path(text).exists() else (None, text)
        for text in texts
    ]


def _derive_task_name(path: str) -> str:
    """Returns a task name for `path`: sst2 for both sst2_train.csv and sst2/train.csv."""
    file = Path(path).absolute()
    return _SPLIT_NAME.sub("", file.name.partition(".")[0]) or file.parent.name or "task"


def _make_unique(names: list[str]) -> list[str]:
    return [name if names.count(name) == 1 else f"{name}-{index}" for index, name in enumerate(names, 1)]


def _match_to_tasks(values: list[tuple[str | None, str]], names: list[str], option: str) -> dict[str, str]:
    for name, _ in values:
        if name and name not in names:
            raise UserError(f"{option} names a task '{name}', and there is none; {suggest_choice(name, names)}")
    if not all(name for name, _ in values) and len(values) != len(names):
        raise UserError(
            f"there are {len(names)} training files and {len(values)} of {option}; "
            f"give one for each, in the same order, or name their tasks, as in {option} {names[0]}={values[0][1]}"
        )
    return {name or names[index]: value for index, (name, value) in enumerate(values)}
