"""Decodes HTML character references in untrusted text."""

import html
import re

_MAX_DIGITS = 8  # a number with this many significant digits is above every code point
_LONG_DECIMAL_REFERENCE = re.compile(rf"&#([0-9]{{{_MAX_DIGITS},}})")


def decode_references(text: str) -> str:
    """As `html.unescape`, which raises ValueError for a decimal reference with more digits than `int` accepts."""
    return html.unescape(_LONG_DECIMAL_REFERENCE.sub(_shorten_reference, text)) if "&" in text else text


def _shorten_reference(match: re.Match[str]) -> str:
    return f"&#0{match[1].lstrip('0')[:_MAX_DIGITS]}"
