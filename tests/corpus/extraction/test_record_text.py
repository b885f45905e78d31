"""Converting records in batches."""

from corpusmill.corpus.extraction.record_text import extract_record_texts
from corpusmill.corpus.schemas.records import Record


def test_batches_keep_each_record_with_its_own_result():
    cases = [
        ({"kind": "html", "body": b"<p>page %d"}, ("page %d", None)),
        ({"kind": "html", "body": b"<!-- %d -->"}, ("", None)),
        ({"kind": "text", "body": "<p>text %d"}, ("<p>text %d", None)),
        ({"kind": "html", "body": b"%d" + b"<div>" * 6000}, ("", "page_too_deep")),
        ({"kind": "html", "body": "%d", "drop": "http_status"}, ("%d", "http_status")),
    ] * 30
    records = [Record(index, **fields | {"body": fields["body"] % index}) for index, (fields, _) in enumerate(cases)]
    expected = [(index, text and text % index, drop) for index, (_, (text, drop)) in enumerate(cases)]
    assert [(record.offset, record.body, record.drop) for record in extract_record_texts(records)] == expected
