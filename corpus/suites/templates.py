"""The templates of a task definition: text with {column|filter} fields. Fields are only substituted, never run."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from corpusmill.corpus.errors import suggest_choice
from corpusmill.corpus.readers.fields import MISSING, get_field, sanitize_text

type Replacements = Sequence[tuple[str, str]]  # regular expressions and their replacements, applied in order

_FIELD_OR_ESCAPE = re.compile(r"\{\{ *([\w.\[\]-]+) *\}\}|\{\{|\}\}|\{([^{}\n]+)\}")  # {{column}} is Jinja's spelling
BUILT_IN_FILTERS: dict[str, Callable[[str], str]] = {
    "strip": str.strip,
    "lstrip": str.lstrip,
    "capitalize": str.capitalize,
    "uncapitalize": lambda text: text[:1].lower() + text[1:],
}


class TemplateField(NamedTuple):
    """A field of a template, such as {choices.0|strip}."""

    path: str  # a column, then any keys and list indices, joined by dots
    filters: tuple[str, ...]


def split_template(template: str) -> list[str]:
    """Returns the literal texts of `template` at even indices, and the expressions of its fields at odd ones."""
    parts, end = [""], 0
    for match in _FIELD_OR_ESCAPE.finditer(template):
        parts[-1] += template[end : match.start()]
        end = match.end()
        if expression := match[1] or match[2]:
            parts += [expression, ""]
        else:
            parts[-1] += match[0][0]
    parts[-1] += template[end:]
    return parts


@cache
def parse_template(template: str) -> tuple[str | TemplateField, ...]:
    """Returns the literal texts and the fields of `template`. Raises ValueError if a brace is unmatched."""
    if re.search("[{}]", _FIELD_OR_ESCAPE.sub("", template)):
        raise ValueError(
            f"the template {template!r} is invalid; a field is {{column}} or {{column|filter}}, and a brace is doubled"
        )
    parts = enumerate(split_template(template))
    return tuple(_parse_field(text) if index % 2 else text for index, text in parts if text)


def _parse_field(expression: str) -> TemplateField:
    path, *filters = map(str.strip, expression.split("|"))
    return TemplateField(path, tuple(filters))


def list_fields(*templates: str) -> list[TemplateField]:
    """Returns the fields of `templates`, in order."""
    return [part for template in templates for part in parse_template(template) if isinstance(part, TemplateField)]


def get_item(container: Any, key: str) -> Any:
    """Returns the item of a list or an object that `key` names, or MISSING."""
    if isinstance(container, list | tuple) and key.isdecimal() and int(key) < len(container):
        return container[int(key)]
    return get_field(container, key)


def get_cell(row: Mapping[str, Any], path: str) -> Any:
    """Returns the value at the dotted `path` in `row`, or MISSING."""
    if (value := get_field(row, path)) is not MISSING:
        return value
    parent, dot, key = path.rpartition(".")
    return get_item(get_cell(row, parent), key) if dot else MISSING


def apply_replacements(text: str, replacements: Replacements) -> str:
    """Returns `text` after each substitution of `replacements`."""
    for pattern, replacement in replacements:
        text = re.sub(pattern, replacement, text)
    return text


class RowRenderer(NamedTuple):
    """Renders templates for one row. Its methods raise ValueError if the row does not fit the template."""

    row: Mapping[str, Any]
    filters: Mapping[str, Replacements]  # in addition to BUILT_IN_FILTERS

    def render_text(self, template: str) -> str:
        """Returns `template` with each field replaced by its cell."""
        return "".join(
            part if isinstance(part, str) else self._format_cell(self._get_required_cell(part), part)
            for part in parse_template(template)
        )

    def render_list(self, templates: str | Sequence[str]) -> list[str]:
        """Returns a text for each of `templates` or, for one field such as "{endings}", for each item of its list."""
        if not isinstance(templates, str):
            return list(map(self.render_text, templates))
        [field] = list_fields(templates)
        if not isinstance(self._get_required_cell(field), list | tuple):
            raise ValueError(f'\'{field.path}\' is not a list; for several columns, write ["{{a}}", "{{b}}"]')
        return self.render_field(field)

    def render_field(self, field: TemplateField) -> list[str]:
        """Returns the text of the cell that `field` names, or the texts of its list."""
        cell = self._get_required_cell(field)
        return [self._format_cell(item, field) for item in (cell if isinstance(cell, list | tuple) else [cell])]

    def _get_required_cell(self, field: TemplateField) -> Any:
        if (cell := get_cell(self.row, field.path)) is MISSING:
            raise ValueError(f"no '{field.path}' in this row; {suggest_choice(field.path, map(str, self.row))}")
        return cell

    def _format_cell(self, cell: Any, field: TemplateField) -> str:
        if not isinstance(cell, str | int | float):
            raise ValueError(f"'{field.path}' must be a text or a number, but is {cell!r:.60}")
        text = sanitize_text(str(cell))
        for name in field.filters:
            text = (
                apply_replacements(text, self.filters[name]) if name in self.filters else BUILT_IN_FILTERS[name](text)
            )
        return text
