"""The page's tree and its decoded text, against lexbor, which implements the HTML standard's parser."""

import random
import re
from html.entities import html5

import pytest
from selectolax.lexbor import LexborHTMLParser

from corpusmill.corpus.extraction import tags
from corpusmill.corpus.extraction.markup import reduce_markup
from corpusmill.corpus.extraction.nesting import END_TAG, START_TAG

_IMPLIED_NAMES = re.compile(r"\b(?:body|tbody|tr|p)\b")


def list_text_paths(page):
    """Returns each visible character with the names of its ancestors, in document order."""
    markup, ancestors, paths = reduce_markup(page.encode()), [], []
    for token in markup.tree.tolist():
        if token >= 0:
            paths.append((chr(token), " ".join(ancestors)))
        elif token == END_TAG:
            ancestors.pop()
        elif not markup.flags[START_TAG - token] & tags.VOID:
            ancestors.append(tags.NAMES[markup.tag_ids[START_TAG - token]])
    assert not ancestors
    return [(character, _IMPLIED_NAMES.sub("implied", path)) for character, path in paths if character != " "]


def iterate_expected_paths(node, path):
    for child in node.iter(include_text=True):
        if child.tag == "-text":
            yield from ((character, _IMPLIED_NAMES.sub("implied", path)) for character in child.text())
        else:
            yield from iterate_expected_paths(child, f"{path} {child.tag}")


def assert_same_tree(page):
    body = LexborHTMLParser(f"<!doctype html><body>{page}").body
    assert list_text_paths(page) == list(iterate_expected_paths(body, "body")), page


def test_tree_of_random_tags_matches_standard():
    names = ["p", "div", "span", "ul", "li", "dl", "dt", "dd", "h1", "h2", "pre", "blockquote", "hr"]
    names += ["table", "table", "caption", "thead", "tbody", "tr", "td", "td", "th"]
    fragments = [f"<{name}>" for name in names] * 2 + [f"</{name}>" for name in names]
    rng = random.Random(0)
    for _ in range(3000):
        assert_same_tree("".join(rng.choice(fragments) + rng.choice(["", letter]) for letter in "abcdefghijklmn"))


@pytest.mark.parametrize(
    "page",
    [
        "<a href=/>a<a href=/>b</a>c",
        "<a href=/>a<p>b</a>c</p>d",
        "<a href=/>a<span>b<div>c<span>d<h2>e<span>f</a>g</h2>h</div>i",
        "<a name=top>a<div><p>b<a href=/>c</a>d</p></div>e",
        "<table><tr><a href=/>a<div>b</a>c</div><td>d</table>",
    ],
)
def test_misnested_link_ends_as_in_standard(page):
    assert_same_tree(page)


def test_text_is_decoded_as_in_standard():
    pieces = [b"&", b"#", b"x", b";", b"amp", b"not", b"in", b"150", b"d800", b"99999999999", b"0", b"\r", b"\n", b"\0"]
    pieces += [bytes([byte]) for byte in b"\x80\x90\xa0\xbf\xc0\xc3\xe0\xe2\xed\xf0\xf4\xf5"] + ["é字😀".encode()]
    rng = random.Random(0)
    texts = [b"".join(rng.choices(pieces, [8, 5] + [1] * (len(pieces) - 2), k=12)) for _ in range(3000)]
    for text in [*texts, *(f"&{name}x".encode() for name in html5)]:
        expected = LexborHTMLParser(f"<p>.{text.decode(errors='replace')}").body.text()
        assert "".join(map(chr, reduce_markup(b"<p>." + text).tree[2:-2].tolist())) == expected, text
