import bz2
import gzip
import json
import lzma
import subprocess
import sys

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.readers import json_files
from corpusmill.corpus.readers.formats import read_file
from corpusmill.corpus.readers.rows import read_rows
from corpusmill.corpus.readers.settings import ReadSettings
from corpusmill.corpus.schemas.records import Record
from support.curated import read_file_records, read_outcomes, write_input_file

TEXTS = ['Café ]}, "so"', "two\nlines\u2028here", "日本語"]
ROWS = [{"text": text, "tags": [{"n": 1}]} for text in TEXTS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.rstrip(),
        "\n" + LINES.replace("\n", "\r\n\r\n"),
        LINES.replace("\n", "\r"),
        LINES.replace('"text"', '" Text "'),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        *(module.compress(LINES.encode()) for module in (gzip, bz2, lzma, zstandard)),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        json.dumps(TEXTS, indent=2),
        json.dumps({"version": [1], "data": ROWS, "more": {}}, indent=1),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
    ],
    ids=lambda _: "",
)
def test_json_reader_yields_same_texts_for_every_serialization(tmp_path, name, content):
    assert read_outcomes(tmp_path / name, content) == TEXTS


def test_single_json_object_is_one_row(tmp_path):
    assert read_outcomes(tmp_path / "a.json", '{"authors": [{"text": "no"}], "text": "yes"}') == ["yes"]


def test_dotted_field_is_resolved_and_sanitized(tmp_path):
    line = '{"Doc": {"Body": "a\\u0000b\\ud800"}, "id": 7, "url": "u", "m": {"s": NaN, "big": 1%s}}' % ("0" * 30)
    kept = {"m": {"s": None, "big": str(10**30)}}
    expected = Record(2, body="ab\ufffd", url="u", record_id="7", fields=kept)
    assert read_file_records(tmp_path / "a.jsonl", "\n" + line, text_field="doc.body", keep_fields=["m"]) == [expected]


@pytest.mark.parametrize(
    "value",
    [
        "-0",
        "-0.0",
        "1E400",
        "0.30000000000000004",
        "1" * 30,
        "-Infinity",
        "NaN",
        r'"\ud83d\ude00"',
        r'"\ud83d"',
        '"\t"',
        '1, "a": 2',
    ],
)
def test_jsonl_values_match_json_module(tmp_path, value):
    line = f'{{"a": {value}}}'
    [row] = read_rows(write_input_file(tmp_path / "a.jsonl", line), ReadSettings())
    assert repr(row) == repr(json.loads(line, strict=False))


def test_escaped_nuls_are_removed_from_strict_json(tmp_path):
    line = json.dumps({"text": "a\0b", "url": "c\0"})
    assert read_file_records(tmp_path / "a.jsonl", line) == [Record(1, body="ab", url="c")]


def test_missing_text_field_error_lists_fields(tmp_path):
    with pytest.raises(UserError, match=r"a.jsonl has no field 'text'.*: id, doc.body\. .*`text_field: doc.body`"):
        read_file_records(tmp_path / "a.jsonl", '{"id": "1", "doc": {"body": "Long words"}}')


@pytest.mark.parametrize("settings", [{"keep_fields": ["topic"]}, {"url_field": "topic"}])
def test_explicit_field_must_occur_in_some_row(tmp_path, settings):
    with pytest.raises(UserError, match="has no field 'topic'"):
        read_file_records(tmp_path / "a.jsonl", LINES, **settings)
    assert len(read_file_records(tmp_path / "a.jsonl", LINES + '{"text": "x", "topic": "y"}', **settings)) == 4


def test_invalid_lines_are_dropped_and_valid_lines_kept(tmp_path):
    lines = ['{"other": 1}', '{"text": "a"}', '{"text": "b', "[" * 5000, '{"text": null}', "1" * 9000, "2", '"c"']
    actual = read_outcomes(tmp_path / "a.jsonl", "\n".join(lines), max_record_bytes=8000)
    assert actual == ["<no_text>", "a", "<damaged>", "<too_deep>", "<no_text>", "<too_large>", "<damaged>", "c"]
    assert read_file_records(tmp_path / "a.jsonl")[2].detail.startswith("line 3:")


@pytest.mark.parametrize(
    ("invalid_item", "reason"),
    [
        ('{"text": oops}', "<damaged>"),
        ('{"text": "a 5" nail"}', "<damaged>"),
        ("[" * 5000 + "]" * 5000, "<too_deep>"),
        (json.dumps({"text": 'x"]\\' * 20_000}), "<too_large>"),
    ],
    ids=lambda value: value[:12],
)
@pytest.mark.parametrize("template", ["[%s]", '{"data": [%s]}'])
def test_invalid_json_item_does_not_affect_neighbors(tmp_path, monkeypatch, template, invalid_item, reason):
    monkeypatch.setattr(json_files, "CHUNK_CHARS", 1)
    content = template % f'{{"text": "a"}}, {invalid_item}, {{"text": "b"}}'
    assert read_outcomes(tmp_path / "a.json", content, max_record_bytes=20_000) == ["a", reason, "b"]


@pytest.mark.parametrize("content", [json.dumps(ROWS), json.dumps({"data": ROWS})], ids=["array", "wrapped"])
def test_truncated_json_keeps_complete_rows_at_every_length(tmp_path, content):
    for length in range(1, len(content)):
        complete_texts = [row["text"] for row in ROWS if json.dumps(row) in content[:length]]
        assert read_outcomes(tmp_path / "a.json", content[:length]) == [*complete_texts, "<damaged>"]


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.json.gz"])
def test_truncated_gzip_json_keeps_leading_rows(tmp_path, name):
    rows = [{"text": f"row {index**3}"} for index in range(3000)]
    content = "\n".join(map(json.dumps, rows)) if "jsonl" in name else json.dumps(rows)
    *kept, last = read_outcomes(tmp_path / name, gzip.compress(content.encode())[:-1000])
    assert (kept, last) == ([row["text"] for row in rows[: max(len(kept), 2000)]], "<damaged>")


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.txt"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_wrong_encoding_is_reported_and_not_decoded(tmp_path, name, encoding):
    [record] = read_file_records(tmp_path / name, '{"text": "Café"}'.encode(encoding))
    assert record.drop == "damaged" and "`encoding`" in record.detail
    assert "Café" in read_outcomes(tmp_path / name, encoding=encoding)[0]


def test_large_wrapped_array_is_streamed(tmp_path, monkeypatch):
    file = write_input_file(tmp_path / "a.json", json.dumps({"data": [{"text": "x" * 10_000}] * 4000}))
    read_more, buffer_lengths, record_count, last_read_record_count = json_files._Cursor.read_more, [], 0, 0

    def record_read(cursor):
        nonlocal last_read_record_count
        if has_read := read_more(cursor):
            buffer_lengths.append(len(cursor.text))
            last_read_record_count = record_count
        return has_read

    monkeypatch.setattr(json_files._Cursor, "read_more", record_read)
    for record in read_file(file, ReadSettings(max_record_bytes=100_000)):
        record_count += not record.drop
    assert record_count == 4000 and max(buffer_lengths) < file.size / 10
    assert last_read_record_count > 3600  # so the rows were yielded as they were read


_VALUES = st.recursive(st.none() | st.integers() | st.text(), lambda inner: st.lists(inner, max_size=3), max_leaves=5)


@given(rows=st.lists(st.dictionaries(st.text(), _VALUES, max_size=3), max_size=4), indent=st.sampled_from([None, 0, 2]))
def test_read_rows_round_trips_json(tmp_path_factory, rows, indent):
    file = write_input_file(
        tmp_path_factory.getbasetemp() / "rows.json", json.dumps(rows, indent=indent, ensure_ascii=False)
    )
    assert list(read_rows(file, ReadSettings())) == rows


def test_read_rows_reads_text_lines_and_rejects_invalid_json(tmp_path):
    assert list(read_rows(write_input_file(tmp_path / "a.txt", "a\r\n \nb"), ReadSettings())) == [
        {"text": "a"},
        {"text": "b"},
    ]
    with pytest.raises(UserError, match=r"a\.jsonl, line 4: not valid JSON"):
        list(read_rows(write_input_file(tmp_path / "a.jsonl", LINES + "{"), ReadSettings()))


@pytest.mark.parametrize("template", ["%s\n%s\n", "[%s, %s]", '{"data": [%s, %s]}'])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_json_depth_limit_is_500(tmp_path, template, opening, closing):
    rows = tuple(f'{{"text": "a", "tree": {opening * depth}1{closing * depth}}}' for depth in (499, 500))
    assert read_outcomes(tmp_path / "a.json", template % rows) == ["a", "<too_deep>"]


def test_json_depth_ignores_strings_and_siblings(tmp_path):
    text = '"[{\\' * 2000
    assert read_outcomes(tmp_path / "a.jsonl", json.dumps({"text": text, "spans": [[1, 2]] * 2000})) == [text]


def test_uncompressed_rows_are_read_without_codec_libraries(tmp_path):
    paths = [
        write_input_file(tmp_path / "a.jsonl", '{"text": "a"}').url,
        write_input_file(tmp_path / "b.csv", "text\nb").url,
    ]
    program = """
import pathlib, sys
sys.modules.update(dict.fromkeys(["isal", "brotlicffi", "zstandard", "corpusmill.corpus.readers.zstd"]))
from corpusmill.corpus.storage.inputs import find_files
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.readers.rows import read_rows
print(*(row["text"] for file in find_files(sys.argv[1:], pathlib.Path()) for row in read_rows(file, ReadOptions())))
"""
    assert subprocess.check_output([sys.executable, "-c", program, *paths], text=True) == "a b\n"


@pytest.mark.parametrize("value", ["NaN", "Infinity", "-Infinity"])
def test_non_finite_text_is_no_text(tmp_path, value):
    assert read_outcomes(tmp_path / "a.jsonl", f'{{"text": {value}}}\n{{"text": 2.5}}') == ["<no_text>", "2.5"]


def test_omitted_null_text_is_no_text(tmp_path):
    lines = '{"id": "1"}\n{"id": "2", "text": "a"}\n{"id": "3"}\n{"id": "4", "TEXT": "b", "note": "c"}'
    assert read_outcomes(tmp_path / "a.jsonl", lines) == ["<no_text>", "a", "<no_text>", "b"]


def test_document_beside_empty_text_or_inside_container_is_counted_as_lost(tmp_path):
    document = "word " * 30
    rows = f"text,content\na,\n,{document}\n,a note\n"
    assert read_outcomes(tmp_path / "a.csv", rows) == ["a", "<damaged>", "<no_text>"]
    lines = '{"text": "a"}\n{"text": {"en": "b"}}\n{"text": ["c"]}\n{"text": []}'
    assert read_outcomes(tmp_path / "a.jsonl", lines) == ["a", "<damaged>", "<damaged>", "<no_text>"]


@pytest.mark.parametrize(("name", "size"), [("a.jsonl", 1), ("a.txt", 10**12), ("a.warc.gz", 12345)])
def test_git_lfs_pointer_is_rejected(tmp_path, name, size):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize {size}\n"
    with pytest.raises(UserError, match=f"{name} is a Git LFS pointer"):
        read_file_records(tmp_path / name, pointer)
