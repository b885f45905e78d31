"""The `boilerplate` filter, which removes from prose what a site adds to a text: notices, menus and citation marks.

A line is removed for what it says, never for being short. Only `remove_menus` goes by length, and it is meant for
text that had no main-text extraction.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.filters.batch import DocumentBatch, FilterResult
from corpusmill.corpus.filters.content import find_sentence_lines
from corpusmill.corpus.filters.language_conventions import (
    CLAUSE_END_MARKS,
    LANGUAGES_WITH_OPTIONAL_END_MARKS,
    to_code_points,
)
from corpusmill.corpus.filters.settings import Boilerplate
from corpusmill.corpus.text.patterns import match_pattern
from corpusmill.corpus.text.scripts import CJK
from corpusmill.corpus.text.typed_spans import PLACEHOLDER

_MAX_NOTICE_LENGTH = 500
_MIN_PARAGRAPH_WORDS, _MAX_LIST_LINES = 10, 8

_COOKIE_TERMS = "experience|consent|privacy|accept|agree|analy|brows|traffic|polic|personali[sz]|site"
# Each pattern matches a whole line, apart from Markdown's heading marker and any final punctuation.
_NOTICES = (
    rf"(?:(?:this|our) (?:web ?)?site|we(?: and our partners)?) uses? cookies\b.*(?:{_COOKIE_TERMS}).*",
    r"(?:this|our) (?:web ?)?site uses (?:cookies|akismet)\b.*",
    r"by (?:continuing|clicking|using (?:this|our)|posting your)\b.*\byou (?:agree|accept|consent)\b.*"
    r"(?:cookie|privacy policy).*",
    r"(?:please|you (?:need to|must)) (?:enable|turn on|activate) javascript\b.*",
    r"you must have javascript enabled\b.*|to [^.]{0,60}, please enable javascript\b.*",
    r"javascript (?:is|seems? to be) (?:currently )?(?:disabled|not enabled)(?: in your browser.*|\..*)?",
    r"your browser does not support (?:the )?(?:html5 )?(?:video|audio|iframes?)(?: tag| element)?",
    r"diese (?:web)?s(?:ei|i)te (?:verwendet|nutzt|benutzt) cookies.*|wir verwenden cookies.*",
    r"ce site (?:web )?utilise des cookies.*|nous utilisons des cookies.*",
    r"(?:este sitio(?: web)?|esta web|este site) (?:utiliza|usa) cookies.*|utilizamos cookies.*",
    r"questo sito (?:web )?(?:utilizza|usa) (?:i )?cookie.*|(?:этот |наш )?сайт использует (?:файлы )?cookie.*",
    r"(?:本|此|[这這][个個])[网網]站使用 ?cookie.*",
    r"(?:当|本|この)(?:ウェブ)?サイト(?:では|は)[^。]{0,40}(?:クッキー|cookie)[^。]{0,20}を(?:使用|利用).*",
    # Comment forms
    r"(?:leave|post|add) a (?:reply|comment)(?: cancel reply)?|cancel reply|reply with quote|comments are closed",
    r"your e-?mail address will not be published.*|required fields are marked|no comments(?: yet)?",
    r"you are commenting using your .*|fill in your details below or click an icon.*|connecting to %s",
    r"(?:twitter|facebook|google\+?|wordpress\.com) (?:picture|photo|logo)|%d bloggers like this",
    r"(?:blog )?comments powered by disqus|you must be logged in to post a comment",
    r"please enter your (?:comment|name here)",
    r"schreibe einen kommentar|laisser un commentaire|コメントを残す|[发發]表[评評][论論]",
    # Buttons and labels
    r"skip to (?:main )?(?:content|navigation)|jump to:? (?:content|navigation(?:, search)?|search)|back to top",
    r"(?:share|like) this(?: (?:article|post|page|story|entry))?:|bookmark and share|share\|improve this \w+",
    r"(?:click to )?share on (?:facebook|twitter|linkedin|pinterest|whatsapp)(?: \(opens in new window\))?",
    r"advertisement|sponsored links?|(?:story|article) continues below(?: (?:this )?ad(?:vertisement)?)?",
    r"スポンサー(?:ド)?リンク|read more|continue reading|loading(?:\.\.\.|…)|from wikipedia, the free encyclopedia",
)
_NOTICE = rf"^\s*(?:#+ )?(?:{'|'.join(_NOTICES)})[\s\pZ.:!*»→]*$"

_LABELLED_MARK = (
    r"\[ ?(?:edit(?: source| \| edit source)?|(?:citation|clarification|verification) needed|dead link|(?:note|nb) \d+"
    r"|(?:注釈?|註|注释|脚注) ?\d+|要出典|編集|[编編][辑輯]|[来來]源[请請]求|편집|출처 필요"
    r"|Bearbeiten(?: \| Quelltext bearbeiten)?|modifier(?: \| modifier le code)?|editar(?: \| editar código-fonte)?"
    r"|править(?: \| править код)?) ?\]"
)
_NUMBERS = r"(?:\[[1-9]\d{0,2}\])+"
# A number is a citation mark only where it touches the end of a clause: not in `p[1]`, "see [1]" or "[1],[2]".
_NUMBERED_MARK = (
    rf"""([^\]\s][.,;!?]["”’)]?|[。，、；！？」』）]){_NUMBERS}(\s|$|[{CJK}])"""
    rf"|(\p{{Hiragana}}){_NUMBERS}([。、])"
)
_FOOTNOTE_DEFINITION = r"(?m)^(?:- )?\[1\]"


def remove_boilerplate(batch: DocumentBatch, settings: Boilerplate) -> FilterResult:
    """Applies the `boilerplate` filter. The edits are counted in lines, and in citation marks."""
    prose, edit_counts = batch.spans.prose, {name: np.zeros(len(batch.texts)) for name in ("notices", "menus")}
    is_candidate = np.full(len(prose), bool(settings.remove_menus))
    if settings.remove_notices and not settings.remove_menus:
        is_candidate = match_pattern(prose, f"(?im){_NOTICE}")  # faster than measuring every document's lines
    if is_candidate.any():
        candidates = batch.prose.select_rows(np.flatnonzero(is_candidate))
        edited, *counts = _remove_lines(candidates, settings)
        edit_counts["notices"][is_candidate], edit_counts["menus"][is_candidate] = counts
        prose = pc.replace_with_mask(prose, is_candidate, edited)
    if settings.remove_citations:
        prose, edit_counts["citations"] = _remove_citation_marks(prose)
    return FilterResult(texts=batch.spans.replace_prose(prose), edit_counts=edit_counts)


def _remove_lines(prose: DocumentBatch, settings: Boilerplate) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Returns the texts without their notices and menus, and the number of lines of each that were removed."""
    lines = prose.lines
    is_removable = ~match_pattern(lines.texts, PLACEHOLDER)
    is_notice = is_removable & (lines.measures["length"] <= _MAX_NOTICE_LENGTH) & settings.remove_notices
    is_notice[is_notice] = match_pattern(lines.texts.filter(is_notice), f"(?i){_NOTICE}")
    is_menu = is_removable & ~is_notice & bool(settings.remove_menus)
    if settings.remove_menus:
        is_menu &= _find_menu_lines(prose, find_sentence_lines(prose) & ~is_notice)
    notice_counts, menu_counts = lines.sum_by_document(is_notice), lines.sum_by_document(is_menu)
    edited = pc.if_else(notice_counts + menu_counts > 0, lines.join_kept(~is_notice & ~is_menu), prose.texts)
    return edited, notice_counts, menu_counts


def _find_menu_lines(prose: DocumentBatch, is_sentence: np.ndarray) -> np.ndarray:
    """Returns the lines before a document's first paragraph, after its last, and in long lists between paragraphs.

    The line before a paragraph is kept as its heading, and so is any sentence between two paragraphs.
    """
    lines = prose.lines
    is_punctuated = np.isin(lines.measures["last"], to_code_points(CLAUSE_END_MARKS)) | (
        lines.measures["sentences"] > 1
    )
    is_punctuated |= lines.broadcast_to_lines(prose.has_language(*LANGUAGES_WITH_OPTIONAL_END_MARKS))
    is_paragraph = is_sentence & is_punctuated & (lines.measures["words"] >= _MIN_PARAGRAPH_WORDS)
    indices = np.arange(len(is_paragraph))
    previous = np.maximum.accumulate(np.where(is_paragraph, indices, -1))
    following = np.minimum.accumulate(np.where(is_paragraph, indices, len(indices))[::-1])[::-1]
    has_previous = previous >= lines.broadcast_to_lines(lines.offsets[:-1])
    has_following = following < lines.broadcast_to_lines(lines.offsets[1:])
    is_inner_text = has_previous & (is_sentence | (following - previous - 1 <= _MAX_LIST_LINES))
    return ~(has_following & (is_inner_text | (following - indices <= 1)))


def _remove_citation_marks(prose: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Returns `prose` without citation marks, and their number. A text that lists its footnotes keeps its numbers."""
    counts, has_mark = np.zeros(len(prose)), match_pattern(prose, r"\[")
    original = prose.filter(has_mark)
    edited = pc.replace_substring_regex(original, _LABELLED_MARK, "")
    without_numbers = pc.replace_substring_regex(edited, _NUMBERED_MARK, r"\1\2\3\4")
    edited = pc.if_else(match_pattern(edited, _FOOTNOTE_DEFINITION), edited, without_numbers)
    counts[has_mark] = pc.subtract(pc.count_substring(original, "["), pc.count_substring(edited, "["))
    return pc.replace_with_mask(prose, has_mark, edited), counts
