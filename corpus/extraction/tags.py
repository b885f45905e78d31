"""HTML tag ids and tag flags, as lookup tables that numba kernels can read."""

import numpy as np

# Flags that determine how an element is parsed.
BLOCK = 1 << 0  # starts and ends a line
STRUCTURE = 1 << 1  # a block with parsing rules of its own, which closes an open paragraph
VOID = 1 << 2  # has no end tag
RAW = 1 << 3  # contains raw text, not markup
SKIPPED = 1 << 4  # the element and its content are removed
IGNORED = 1 << 5  # the tag is removed, but not its content
TABLE_PART = 1 << 6
CELL = 1 << 7
LIST = 1 << 8

# Flags that an element's descendants inherit. LINK and HIDDEN come from attributes.
LINK = 1 << 9
HIDDEN = 1 << 10
BOLD = 1 << 11
ITALIC = 1 << 12
PREFORMATTED = 1 << 13
HEADING = 1 << 14
ITEM = 1 << 15
QUOTE = 1 << 16
FIGURE = 1 << 17
ARTICLE = 1 << 18
MAIN = 1 << 19
NAVIGATION = 1 << 20
ASIDE = 1 << 21
HEADER = 1 << 22
FOOTER = 1 << 23
FORM = 1 << 24
CONTROL = 1 << 25
FALLBACK = 1 << 26
TIME = 1 << 27
CODE = 1 << 28  # <code> or a similar element
MONOSPACE = 1 << 29
STRUCK = 1 << 30

# Flags that describe only the element itself. Most come from attributes.
SUPERSCRIPT = 1 << 31
SUBSCRIPT = 1 << 32
FOOTNOTE = 1 << 33
CODE_CLASS = 1 << 34  # has the class of a syntax highlighter or a code container
LINE = 1 << 35  # has the class of a single line
GUTTER = 1 << 36  # has the class or style of line numbers
MATH_CLASS = 1 << 37  # may contain TeX without delimiters
FORMULA = 1 << 38  # represents one formula
SPANNING = 1 << 39  # has a colspan or rowspan attribute
LAYOUT = 1 << 40  # is declared not to be a data table
COMMENT = 1 << 41  # has the class of a reader's comment
FORUM = 1 << 42  # has the class of a forum thread or a question
TABULAR = 1 << 43  # is a <table>, or has the role of one
HAS_ID = 1 << 44
FORMULA_INDEX_SHIFT = 45  # the flags of a formula's placeholder tag hold its formula index from this bit up

# Flags of tags other than placeholders, which share the bits of the formula index.
NUMBERING = 1 << 45  # has an attribute that changes the numbers of list items
FRAGMENT_LINK = 1 << 46  # links to an element of the same page
ARIA_HIDDEN = 1 << 47
COPY_CLASS = 1 << 48  # has the class of a button that copies text
TYPE_CLASS = 1 << 49  # has the class of the type after a defined term

_STRUCTURE = BLOCK | STRUCTURE
_FLAGS_BY_NAMES = {
    "implied": BLOCK,  # an element that the page omits, such as a tbody
    "unknown span u font ruby rb": 0,
    "code tt kbd samp": CODE,
    "s del strike": STRUCK,
    "sup": SUPERSCRIPT,
    "sub": SUBSCRIPT,
    "math m:math mml:math mjx-container": FORMULA,
    "d-math tex-math math-renderer": MATH_CLASS,
    "a": 0,
    "b strong": BOLD,
    "i em small cite": ITALIC,
    "time": TIME,
    "p div section center address details summary hgroup dl": _STRUCTURE,
    "h1 h2 h3 h4 h5 h6": _STRUCTURE | HEADING,
    "ul ol menu": _STRUCTURE | LIST,
    "li dt dd": _STRUCTURE | ITEM,
    "pre": _STRUCTURE | PREFORMATTED,
    "blockquote": _STRUCTURE | QUOTE,
    "figure figcaption": _STRUCTURE | FIGURE,
    "article": _STRUCTURE | ARTICLE,
    "main": _STRUCTURE | MAIN,
    "nav": _STRUCTURE | NAVIGATION,
    "aside dialog": _STRUCTURE | ASIDE,
    "header": _STRUCTURE | HEADER,
    "footer": _STRUCTURE | FOOTER,
    "fieldset": _STRUCTURE | FORM,
    "table": _STRUCTURE | TABLE_PART | TABULAR,
    "thead tbody tfoot tr": _STRUCTURE | TABLE_PART,
    "td th caption": _STRUCTURE | TABLE_PART | CELL,
    "form": BLOCK | FORM,
    "legend option": BLOCK | CONTROL,
    "button label": CONTROL,
    "noscript video audio canvas object": FALLBACK,
    "br": BLOCK | VOID,
    "hr": _STRUCTURE | VOID,
    "img input": VOID,
    "script style title textarea iframe noembed noframes": RAW,
    "xmp": RAW | BLOCK | PREFORMATTED,
    "svg select datalist template rt rtc rp annotation annotation-xml": SKIPPED,
    "html head body meta link base basefont area col colgroup embed frame frameset param source track wbr": IGNORED,
}
NAMES = [name for names in _FLAGS_BY_NAMES for name in names.split()]
TAG_FLAGS = np.array([flags for names, flags in _FLAGS_BY_NAMES.items() for _ in names.split()])

IMPLIED, UNKNOWN, A, P, DIV, ADDRESS, H1, LI, DT, DD = map(
    NAMES.index, ["implied", "unknown", "a", "p", "div", "address", "h1", "li", "dt", "dd"]
)
TABLE, TR, BR, IMG, INPUT, SCRIPT, TITLE, XMP, META, TEMPLATE, RUBY, RB = map(
    NAMES.index, ["table", "tr", "br", "img", "input", "script", "title", "xmp", "meta", "template", "ruby", "rb"]
)
OL, TH, CAPTION, TBODY, PRE = map(NAMES.index, ["ol", "th", "caption", "tbody", "pre"])

HASH_MASK = (1 << 40) - 1


def hash_name(name: str) -> int:
    """Returns the case-insensitive hash that `html_scanner.read_name` computes for `name`."""
    value = 0
    for byte in name.encode():
        value = (value * 131 + (byte | 32)) & HASH_MASK
    return value


def find_slot_count(keys: np.ndarray) -> int:
    """Returns a table size at which `keys % size` has no collision."""
    return next(size for size in range(2048, 1 << 16) if len(set((keys % size).tolist())) == len(keys))


NAME_HASHES = np.array([hash_name(name) for name in NAMES])
SLOT_COUNT = find_slot_count(NAME_HASHES)
TAG_ID_BY_SLOT = np.full(SLOT_COUNT, UNKNOWN, np.int16)
TAG_ID_BY_SLOT[NAME_HASHES % SLOT_COUNT] = np.arange(len(NAMES))
