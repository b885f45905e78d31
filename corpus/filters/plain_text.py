"""The `plain_text` filter, which removes Markdown's markup. The published rules were tuned on text without it."""

import re

import pyarrow.compute as pc

from corpusmill.corpus.filters.batch import DocumentBatch, FilterResult
from corpusmill.corpus.filters.settings import PlainText
from corpusmill.corpus.text.typed_spans import CODE, TABLE

_LINE_MARKER = r"(?:#{1,6} | *- )"
_FENCED_CODE = re.compile(
    r" *(?P<fence>`{3,}+|~{3,}+)[^\n]*+\n(?:(?P<code>.*)\n *(?P=fence)[`~ ]*|(?P<unclosed_code>.*))", re.DOTALL
)
_DELIMITER_ROW = re.compile(r"[ :|-]*")
_CELL_SEPARATOR = re.compile(r"(?<!\\)\|")


def remove_markup(batch: DocumentBatch, settings: PlainText) -> FilterResult:
    """Applies the `plain_text` filter. Formulas and the numbers of list items are kept."""
    # Twice as fast as one pass with "(?m)^", because RE2 finds a literal prefix with memchr.
    prose = pc.replace_substring_regex(batch.spans.prose, f"^{_LINE_MARKER}", "")
    prose = pc.replace_substring_regex(prose, f"\n{_LINE_MARKER}", "\n")
    return FilterResult(texts=batch.spans.replace_prose(prose, _remove_span_markup))


def _remove_span_markup(content: str, span_type: int) -> str:
    if span_type == TABLE:
        rows = (_CELL_SEPARATOR.split(row) for row in content.split("\n") if not _DELIMITER_ROW.fullmatch(row))
        return "\n".join(" ".join(" ".join(cells).split()).replace("\\|", "|") for cells in rows)
    if span_type == CODE:
        fenced = _FENCED_CODE.fullmatch(content)
        return (fenced["code"] or fenced["unclosed_code"] or "") if fenced else content.strip("`")
    return content
