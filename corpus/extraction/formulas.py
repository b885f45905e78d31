"""Converts formulas to TeX between dollar signs, from their markup or from TeX that a page delimits itself."""

import re
from collections.abc import Callable
from functools import cache, cached_property
from urllib.parse import unquote, unquote_plus

from corpusmill.corpus.extraction import characters
from corpusmill.corpus.extraction.attributes import TEX_ATTRIBUTES, parse_attributes, unescape_entities
from corpusmill.corpus.extraction.blocks import ParsedPage
from corpusmill.corpus.extraction.mathml import convert_to_tex, parse_markup
from corpusmill.corpus.extraction.typeset_math import recover_mathml
from corpusmill.corpus.text.character_references import decode_references

LINE_BREAK = "\x0f"  # a line break that merges with adjacent whitespace
_MAX_DELIMITED_LENGTH = 5000  # a longer match pairs two unrelated delimiters
_MAX_CONVERTED_BYTES = 1 << 20  # larger markup without a TeX source is omitted
_PLACEHOLDER = f"[{chr(characters.FIRST_PLACEHOLDER)}-\U0010ffff]"
_PLACEHOLDERS = re.compile(f"({_PLACEHOLDER}{_PLACEHOLDER}*)( ?)")  # re searches for a leading class faster without +

# Elements whose text is TeX. Each pattern stops at the next "<" that it does not need, so a search takes linear time.
_SCRIPT = re.compile(rb"""<script\b[^<>]{0,300}?type=["']?math/(tex|asciimath)([^<>]*+)>(.*)""", re.I | re.S)
_ANNOTATION = re.compile(
    rb"<(?:\w+:)?annotation\s[^<>]{0,200}?tex\b[^<>]*+>((?:[^<]++|<(?!/|\w*:?annotation))*+)", re.I
)
_FLATTENED_KATEX = re.compile(rb"""katex-mathml["']?>([^<]++)</span""")  # a sanitizer has removed the MathML tags
_SOURCE_TAG = re.compile(rb"<(?:img|(?:\w+:)?math|mjx-math)\b", re.I)
# The value of a TeX attribute that is an option, or a spreadsheet's formula.
_NON_TEX_VALUE = re.compile(r"(?i:true|false|katex|mathjax|inline|display|block)\Z|=[A-Z]{2,}\(|=[A-Z][0-9]+[-+*/]")
_TEXT_ONLY = re.compile(rb"<[^<>]*+>([^<]*+)")
_DISPLAY = re.compile(rb"""display=["']?(?:block|true)|[-_ "]display(?:math|ed)?(?:ed-equation)?["' ]|^<div""", re.I)
_DISPLAY_WRAPPER = re.compile(rb"""-display["' ][^<>]*+>\s*$""")

_TEX_URL = re.compile(
    r"[?&](?:latex|tex|math|formula|chl)=([^&]+)|(?:tex(?:\.cgi|\.exe)?|\.image|\.download)\?(.+)", re.S
)
_RENDERING_OPTIONS = re.compile(r"^(?:\s*\\(?:dpi\{\d+\}|bg[_{]\w+\}?|fn_\w+|(?:inline|small|large|huge)\b))+", re.I)
_MATH_IMAGE_CLASS = re.compile(r"(?<![a-z])(?:latex|tex|math|equation|formula)", re.I)
_FILE_NAME = re.compile(r"\b[A-Za-z]:\\[\w ]{3,}\\|\.(?:png|gif|jpe?g|svg|webp)\s*$", re.I)
_GENERIC_ALT = re.compile(r"[^\W\d_]{4,}(?:[ :-]+\w+)*\.?|\[.*\]|(?=.*[^\W\d_]{5})[\w ,.:'-]+")
_TEX_SYNTAX = re.compile(r"\\[a-zA-Z][a-z]|(?:[^\W_]|[)}])\^(?!_)[-\w{\\]|\w_[{\\]")
_DELIMITED = re.compile(r"\$\$(.+)\$\$|\\\[(.+)\\\]|\$(.+)\$|\\\((.+)\\\)", re.S)

_ENVIRONMENT = r"(?:equation|align|alignat|eqnarray|gather|multline|displaymath)\*?"
# Each alternative stops at its own opening delimiter, so unmatched delimiters cost linear time. Tabs separate cells.
_DELIMITED_TEX = re.compile(
    rf"""{chr(characters.CODE_START)}[^{chr(characters.CODE_END)}]*+|\\[$\\]
    |\$\$(?P<display>(?:[^$\\\t\x0e]++|\\[^\t\x0e]|\$(?!\$))++)\$\$
    |\\\[(?P<display_brackets>(?:[^\\\t\x0e]++|\\[^][\t\x0e])++)\\\]
    |\\\((?P<parentheses>(?:[^\\\t\x0e]++|\\[^()\t\x0e])++)\\\)
    |\$latex[ ](?P<wordpress>[^$\n\t]++)\$
    |\$(?P<dollars>(?:[^$\\\n\t]++|\\[^\n\t])++)\$(?![0-9])
    |\[(?:i?tex|latex|math)\](?P<bbcode>(?:[^[\t\x0e]|\[(?!/?(?:i?tex|latex|math)\]))++)\[/(?:i?tex|latex|math)\]
    |\\(?P<display_environment>begin\{{{_ENVIRONMENT}\}}
        (?:[^\\\t\x0e]++|\\(?!(?:begin|end)\{{{_ENVIRONMENT}\}}))*+\\end\{{{_ENVIRONMENT}\}})""",
    re.X,
)
_CONSECUTIVE_WORDS = re.compile(r"\b[a-z]{3,}+ [a-z]{3,}")  # TeX would run them together
_WORD_OR_REGEX = re.compile(r"[a-zA-Z]{3}|[].][*+]|\\[+?|]")  # as in `\(abc\)` or `\(.*\)`, which are groups in sed
_TYPESETTERS = (b"mathjax", b"katex")
_NO_OUTPUT = {r"\begingroup", r"\endgroup"}  # hidden around each post, to scope its macros


class FormulaRenderer:
    """Converts the formulas of one page on demand, so that those in boilerplate cost nothing."""

    def __init__(self, page: ParsedPage) -> None:
        self._source, self._spans, self._text = page.markup.source, page.markup.formula_spans, page.text

    @cached_property
    def is_math_page(self) -> bool:
        """Whether the page has formulas or loads a typesetter, or its text has delimited TeX commands."""
        if len(self._spans) or any(map(self._source.lower().__contains__, _TYPESETTERS)):
            return True
        matches = _DELIMITED_TEX.finditer(characters.from_code_points(self._text))
        return any(match.lastgroup and _TEX_SYNTAX.search(match[0]) for match in matches)

    def replace_placeholders(self, text: str, is_single_line: bool) -> str:
        """Replaces the placeholders in `text`. Display formulas get their own line unless `is_single_line`."""
        if not len(self._spans):
            return text

        def replace(match: re.Match[str]) -> str:
            formulas = [self._render(ord(placeholder), is_single_line) for placeholder in match[1]]
            formula = " ".join(filter(None, formulas))
            if not formula:  # only spacing, or an ordinary image
                return "" if text[match.start() - 1] in " \n\t" else " "
            return _insert_formula(formula, match[2], match, is_single_line)

        return _PLACEHOLDERS.sub(replace, text)

    def _render(self, placeholder: int, is_inline: bool) -> str:
        start, end = self._spans[placeholder - characters.FIRST_PLACEHOLDER].tolist()
        tex, is_display = _extract_tex(self._source[start:end])
        tex = re.sub(r"[\x00-\x08\x0b-\x1f]", "", tex).strip()
        if match := _DELIMITED.fullmatch(tex):
            tex, is_display = match[match.lastindex or 0], is_display or match.lastindex in (1, 2)
        is_display = is_display or bool(_DISPLAY_WRAPPER.search(self._source, max(start - 100, 0), start))
        return _delimit_tex(tex, is_display and not is_inline)


def _extract_tex(markup: bytes) -> tuple[str, bool]:
    """Returns the TeX of a formula, from the most exact source in `markup`, and whether it is a display formula."""
    if b"math/" in markup and (match := _SCRIPT.search(markup)):
        tex = match[3].decode(errors="replace").strip()
        if "<![CDATA[" in tex:
            tex = tex.partition("<![CDATA[")[2].rpartition("]]>")[0].strip().removesuffix("%")
        return tex, b"display" in match[2]
    is_display = bool(_DISPLAY.search(markup, 0, 400))
    if b"annotation" in markup and (match := _ANNOTATION.search(markup)) and match[1].strip():
        return decode_references(match[1].decode(errors="replace")), is_display
    for offset in dict.fromkeys([0, *(match.start() for match in _SOURCE_TAG.finditer(markup, 0, 1000))][:4]):
        attributes = parse_attributes(markup, offset)
        tex = next(filter(None, map(attributes.get, TEX_ATTRIBUTES)), "")
        if markup[offset : offset + 4].lower() == b"<img":
            tex = tex or _extract_image_tex(attributes)
        elif _TEX_SYNTAX.search(alternative := attributes.get("alttext", "")) or " " not in alternative:
            tex = tex or alternative  # some publishers put speech text or a notice here
        if tex and not _NON_TEX_VALUE.match(tex):
            return tex, is_display
    if match := _FLATTENED_KATEX.search(markup):
        paragraphs = re.split(r"\n[ \t\r]*+\n", decode_references(match[1].decode(errors="replace")).strip())
        if len(paragraphs) > 1:
            return paragraphs[-1], is_display
    if (match := _TEXT_ONLY.fullmatch(markup)) and match[1]:
        return unescape_entities(match[1].decode(errors="replace")), is_display
    if len(markup) > _MAX_CONVERTED_BYTES:
        return "", False
    return convert_to_tex(recover_mathml(parse_markup(markup.decode(errors="replace")))), is_display


def _extract_image_tex(attributes: dict[str, str]) -> str:
    """Returns the TeX in the alternative text or the URL of an image, or "" if the image is not a formula."""
    alt, url = attributes.get("alt", "").strip(), attributes.get("src", "")
    url_match = _TEX_URL.search(url)
    is_formula = url_match or _MATH_IMAGE_CLASS.search(attributes.get("class", ""))
    if alt and not _FILE_NAME.search(alt):
        has_tex = _DELIMITED.fullmatch(alt) or _TEX_SYNTAX.search(alt)
        if has_tex or (is_formula and not _GENERIC_ALT.fullmatch(alt)):
            return alt
    if not url_match:
        return ""
    tex = unquote_plus(url_match[1]) if url_match[1] else unquote(url_match[2]).replace("&space;", " ")
    return _RENDERING_OPTIONS.sub("", tex.replace("&plus;", "+"))


def _delimit_tex(tex: str, is_display: bool) -> str:
    """Returns `tex` between dollar signs. Inline TeX is joined into one line, which requires removing its comments."""
    tex = tex.replace("\t", " ").replace("\xa0", " ").strip()
    if "\n" in tex:
        lines = [line for line in tex.split("\n") if line.strip()]
        tex = "\n".join(lines) if is_display else " ".join(re.sub(r"(?<!\\)%.*", "", line).strip() for line in lines)
    if (len(tex) - len(tex.rstrip("\\"))) % 2:  # the remainder of a control space would escape the closing dollar
        tex = tex[:-1]
    tex = tex.strip()
    if not tex or tex in _NO_OUTPUT:
        return ""
    return f"$${tex}$$" if is_display else f"${tex}$"


def _insert_formula(formula: str, after: str, match: re.Match[str], is_single_line: bool) -> str:
    """Returns `formula` followed by the space `after`, or on its own line if it is a display formula."""
    if not formula.startswith("$$") or is_single_line:
        is_before_digit = match.string[match.end() : match.end() + 1].isdigit()  # "$x$2" would be read as a price
        return formula and formula + (after or " " * is_before_digit)
    return f"{LINE_BREAK}{formula}{LINE_BREAK}"


def _get_delimited_tex(match: re.Match[str]) -> str:
    """Returns the TeX in a match of `_DELIMITED_TEX`. An environment's delimiters are part of its TeX."""
    return match[0] if match.lastgroup in (None, "display_environment") else match[match.lastindex or 0]


def normalize_delimiters(
    text: str, is_single_line: bool, read_source: Callable[[], str], formulas: FormulaRenderer
) -> str:
    """Rewrites the TeX that `text` delimits itself, as with `\\(...\\)`, to use dollar signs.

    `read_source` returns the same text with its original whitespace, which matters in TeX that has comments.
    `formulas.is_math_page` decides the ambiguous cases.
    """
    if "\\" not in text and "$$" not in text and "[/" not in text and "$latex" not in text:
        return text
    if "group$" in text:
        text = re.sub(r"\$\\begingroup\$ ?| \$\\endgroup\$", "", text)

    @cache
    def index_sources() -> dict[str, str]:
        matches = _DELIMITED_TEX.finditer(read_source().replace("\t", " "))
        return {" ".join(tex.split()): tex for tex in map(_get_delimited_tex, matches)}

    def replace(match: re.Match[str]) -> str:
        if not (delimiter := match.lastgroup):
            return match[0]
        tex = " ".join(_get_delimited_tex(match).split())
        if len(tex) > _MAX_DELIMITED_LENGTH:
            return match[0]
        if delimiter in ("dollars", "display", "display_brackets") and not _TEX_SYNTAX.search(tex):
            is_equation = delimiter != "dollars" and tex.count(" ") < 30 and re.search(r"[=<>^_+]|\w\(", tex)
            if not is_equation or _CONSECUTIVE_WORDS.search(tex):  # prices, or escaped brackets
                return match[0]
        if delimiter == "parentheses" and _WORD_OR_REGEX.search(tex) and not formulas.is_math_page:
            return match[0]
        is_display = delimiter.startswith("display") and not is_single_line
        formula = _delimit_tex(index_sources().get(tex, _get_delimited_tex(match)) if " " in tex else tex, is_display)
        return _insert_formula(formula, "", match, is_single_line)

    return _DELIMITED_TEX.sub(replace, text)
