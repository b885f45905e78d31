"""Prompt templates: text with {column} fields. Fields are only substituted, so a template cannot run code.

A column's role is the attribute of TaskExample that it fills, such as `question` or `label`.
"""

import re
from dataclasses import dataclass

from corpusmill.corpus.errors import UserError, suggest_choice
from corpusmill.corpus.readers.fields import MISSING, get_field, normalize_field_name
from corpusmill.corpus.suites.templates import get_item, split_template
from corpusmill.trainer.labelled.cells import parse_container, to_text
from corpusmill.trainer.labelled.examples import TaskFile
from corpusmill.trainer.labelled.records import TaskExample

_INPUT_ROLES = ("text", "text2", "question", "context", "choices")
_ANSWER_ROLES = ("label", "answers", "answer")


@dataclass(frozen=True)
class _Field:
    name: str  # a role, or a column that has none
    is_role: bool
    key_path: tuple[str, ...]  # into a list or an object

    def read(self, example: TaskExample) -> str:
        value = getattr(example, self.name) if self.is_role else get_field(example.row.values, self.name)
        for key in self.key_path:
            value = get_item(parse_container(value), key)
        if value is MISSING or isinstance(value, dict):
            path = ".".join((self.name, *self.key_path))
            raise UserError(f"{example.row.location}: no text for {{{path}}}, which the template names")
        return ", ".join(map(to_text, value)) if isinstance(value, list | tuple) else to_text(value).strip()


class PromptTemplate:
    """A parsed template. The answer goes at its end or at the answer's field; only shots show the text after that."""

    def __init__(self, source: str, task: TaskFile) -> None:
        self.source = source
        self.prompt_parts: list[str | _Field] = []
        self.suffix_parts: list[str | _Field] = []
        parts = self.prompt_parts
        for index, text in enumerate(split_template(source)):
            if not index % 2:
                parts.append(text)
            elif (field := _parse_field(text, task)).is_role and field.name in _ANSWER_ROLES:
                parts = self.suffix_parts
            else:
                parts.append(field)
        if not any(isinstance(part, _Field) for part in self.prompt_parts):
            column = task.columns.text or task.columns.question
            raise UserError(f"the template shows nothing of the example before its answer; add {{{column}}} to it")

    def render_prompt(self, example: TaskExample) -> str:
        """Renders the text before the answer."""
        return _render_parts(self.prompt_parts, example)

    def render_suffix(self, example: TaskExample) -> str:
        """Renders the text after the answer."""
        return _render_parts(self.suffix_parts, example)

    @property
    def answer_prefix(self) -> str:
        """The last line before the answer, without the example, such as "Answer:"."""
        last_field_index = max(index for index, part in enumerate(self.prompt_parts) if isinstance(part, _Field))
        line = "".join(map(str, self.prompt_parts[last_field_index + 1 :])).strip().rpartition("\n")[2]
        return line if re.search(r"\w", line) else "Answer:"


def list_field_names(source: str) -> list[str]:
    """Returns the names of the fields in the template `source`."""
    return [name.strip() for name in split_template(source)[1::2]]


def _parse_field(expression: str, task: TaskFile) -> _Field:
    """Resolves a field to its role if it has one, so that the file of shots may use another column name."""
    roles = {normalize_field_name(column): role for role, column in task.columns.to_dict().items()}
    columns = {normalize_field_name(name) for example in task.examples[:1000] for name in example.row.values}
    for name, *key_path in ([expression], re.findall(r"[^.\[\]]+", expression) or [expression]):
        name = normalize_field_name(name)
        if roles.get(name) in _INPUT_ROLES + _ANSWER_ROLES:
            return _Field(roles[name], True, tuple(key_path))
        if name in columns:
            return _Field(name, False, tuple(key_path))
        if name in _ANSWER_ROLES or (name in _INPUT_ROLES and name in roles.values()):
            return _Field(name, True, tuple(key_path))
    raise UserError(
        f"the template has {{{expression}}}, but {task.name} has no such column; {suggest_choice(expression, columns)}"
    )


def _render_parts(parts: list[str | _Field], example: TaskExample) -> str:
    return "".join(part if isinstance(part, str) else part.read(example) for part in parts)
