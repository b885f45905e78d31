import csv
import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.readers import delimited, text_stream
from corpusmill.corpus.readers.rows import read_rows
from corpusmill.corpus.readers.settings import ReadSettings
from corpusmill.corpus.schemas.records import Record
from support.curated import read_file_records, read_outcomes, write_input_file

TEXTS = ["Café, au lait", 'He said "no";\n\nthen\tleft', "日本語"]


def format_csv(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows(rows)
    return stream.getvalue()


def write_table(path, table, rows=100):
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=rows)
    else:
        with (pa.ipc.new_file if path.stem == "file" else pa.ipc.new_stream)(path, table.schema) as writer:
            writer.write_table(table, rows)
    return path


@pytest.mark.parametrize("name", ["a.parquet", "file.arrow", "stream.arrow"])
def test_typed_columns_become_json_values(tmp_path, name):
    columns = {
        "Text": ["é", None],
        "date": pa.array([1_000_000_001, None], pa.timestamp("ns")),
        "meta": [{"tags": ["x"], "raw": b"\xff"}, None],
    }
    path = write_table(tmp_path / name, pa.table(columns))
    first, second = read_file_records(path, keep_fields=["meta.tags", "meta.raw"])
    assert first == Record(1, body="é", date="1970-01-01T00:00:01", fields={"meta.tags": ["x"], "meta.raw": "/w=="})
    assert second.drop == "no_text"
    with pytest.raises(UserError, match=r"its fields are: Text, date, meta\.tags"):
        read_file_records(path, text_field="body")


def test_corrupt_row_group_does_not_affect_others(tmp_path):
    texts = [f"row {index}" for index in range(300)]
    path = write_table(tmp_path / "a.parquet", pa.table({"text": texts}))
    content, start = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(1).column(0).dictionary_page_offset
    content[start : start + 40] = b"\xff" * 40
    assert read_outcomes(path, content) == [*texts[:100], "<damaged>", *texts[200:]]
    assert read_outcomes(path, content[:-20]) == ["<damaged>"]


@pytest.mark.parametrize("name", ["file.arrow", "stream.arrow"])
def test_truncated_arrow_file_keeps_complete_batches(tmp_path, name):
    texts = [f"row {index}" for index in range(300)]
    path = write_table(tmp_path / name, pa.table({"text": texts}))
    assert read_outcomes(path, path.read_bytes()[:-500]) == [*texts[:200], "<damaged>"]


def test_invalid_utf8_string_is_one_damaged_row(tmp_path):
    column = pa.array([b"a", b"\xff", b"b"]).view(pa.string())
    assert read_outcomes(write_table(tmp_path / "file.arrow", pa.table({"text": column}))) == ["a", "<damaged>", "b"]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("titles", [[], [["Exported today"], []], [["sep=;"]], [["Report, 2024", "", ""]]])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_csv_reader_skips_titles_and_detects_delimiter(tmp_path, separator, titles, encoding):
    rows = [*titles, ["", " TEXT", "id"], *([1, text, 2] for text in TEXTS), ["", "", ""]]
    file = write_input_file(tmp_path / "a.csv", format_csv(rows, delimiter=separator).encode(encoding))
    assert read_outcomes(tmp_path / "a.csv") == TEXTS
    assert [row["TEXT"] for row in read_rows(file, ReadSettings(text_field="absent"))] == TEXTS


@given(
    rows=st.lists(st.tuples(*[st.text('a ,;"\n\t語').map(lambda text: f"x{text}y")] * 2), max_size=5),
    separator=st.sampled_from(",;\t"),
)
@example(rows=[("xy", "x\n\ty")], separator="\t")
@example(rows=[("x;\n;\ny", "xy")], separator=";")
def test_csv_reader_matches_csv_module(tmp_path_factory, rows, separator):
    for lines in (separator.join(row).split("\n") for row in rows):
        # These very bytes are also a TSV file of several rows with unpaired quotes, and are read as that.
        is_ambiguous = len(lines) > 1 and all(line.count("\t") == 1 and line[0] != "\t" for line in lines)
        assume(separator != "\t" or not is_ambiguous)
    file = write_input_file(
        tmp_path_factory.getbasetemp() / "rows.csv", format_csv([("text", "b"), *rows], delimiter=separator)
    )
    if separator != "\t" and any(is_also_several_rows(row, separator) for row in rows):
        with pytest.raises(UserError, match="a quote is not closed on this line"):
            list(read_rows(file, ReadSettings()))
    else:
        assert [tuple(row.values()) for row in read_rows(file, ReadSettings())] == rows


@pytest.mark.parametrize("block_bytes", [1, 50, 1 << 17])
def test_csv_rows_after_head_keep_cells_and_line_numbers(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(text_stream, "_BLOCK_BYTES", block_bytes)
    rows = [(text, f"{index}") for index, text in enumerate(TEXTS * 40)]
    line_numbers = [2 + index + 2 * ((index + 1) // 3) for index in range(len(rows))]
    records = read_file_records(tmp_path / "a.csv", format_csv([("text", "id"), *rows]).encode())
    assert [(record.body, record.record_id) for record in records] == rows
    assert [record.offset for record in records] == line_numbers


@pytest.mark.parametrize("separator", ",\t")
def test_row_pattern_agrees_with_line_parser_on_malformed_rows(tmp_path, monkeypatch, separator):
    rng, cell_separator = random.Random(0), separator.encode()
    tokens = [b"a", b" ", b'""', b'"', b"\n", b"\r", b"\0", b"\xff", "\ufeff".encode(), "語".encode(), cell_separator]
    cells = [rng.choice([b"%s", b'"%s"']) % b"".join(rng.choices(tokens, k=rng.randrange(4))) for _ in range(3000)]
    rows = [(b"text", b"id"), *[(b"a", b"1")] * 60, (b"text", b"id"), (b'"a', b"1"), (b"b", b"2"), (b'c"', b"3")]
    content = b"\n".join(map(cell_separator.join, [*rows, *zip(cells[::2], cells[1::2], strict=True)]))
    actual = read_file_records(tmp_path / "a.csv", content)
    monkeypatch.setattr(delimited, "_MAX_PATTERN_CELLS", 0)
    assert actual == read_file_records(tmp_path / "a.csv")
    assert {record.drop for record in actual} == {None, "damaged", "no_text"}


def is_also_several_rows(row, separator):
    """Returns whether the bytes of `row` are also three or more rows of two cells between two stray quotes."""
    lines = separator.join(row).split("\n")
    cell_counts = {line.replace(", ", "").count(separator) + 1 for line in lines}
    return len(lines) >= 3 and cell_counts == {2} and not any(line.startswith("\t") for line in lines[1:])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text\nOne, two\nthree; four, five\n", ["One, two", "three; four, five"]),
        ('id,text\n1,"open\n2,b\n3,c\n', ["<damaged>", "b", "c"]),
        ('id,text\n1,"open\n2,b\n3,"c, d"\n', ["<damaged>", "b", "c, d"]),
        ('id,text\n1,"open\n2,b\n3,5 by 7"\n', ["<damaged>", "b", '5 by 7"']),
        ("id,text\n1,a, b\n2,c,,\n", ["<damaged>", "c"]),
        ('id\ttext\n1\t"No," he said\n2\t"open\n3\tshut"\n', ['"No," he said', '"open', 'shut"']),
        ("text,id\na,1\ntext,id\nb\n", ["a", "b"]),
        ('id,text\n1,"' + "long line\n" * 50 + '"\n2,b\n', ["<too_large>", "b"]),
        ("id,text\n1,caf\udce9\n2,b\n", ["<damaged>", "b"]),
    ],
)
def test_csv_reader_recovers_after_malformed_row(tmp_path, content, expected):
    assert read_outcomes(tmp_path / "a.csv", content.encode(errors="surrogateescape"), max_record_bytes=200) == expected


def test_large_cell_is_read_completely(tmp_path):
    text = 'A line, "quoted".\n' * 20_000
    assert read_outcomes(tmp_path / "a.csv", format_csv([["id", "text"], [1, text], [2, "b"]])) == [text, "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("kind,body\ntext,Some long words\nimage,b\n", "its fields are: kind, body.*`text_field: body`"),
        ('id,text\n1,"open\n' + "2,b\n" * 100, "line 2: a quote opens here"),
        ("text,text\na,b\n", "two columns"),
    ],
)
def test_ambiguous_csv_is_rejected(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_file_records(tmp_path / "a.csv", content, max_record_bytes=200)


@pytest.mark.parametrize("name", ["a.parquet", "file.arrow"])
def test_repeated_text_column_is_rejected(tmp_path, name):
    path = write_table(tmp_path / name, pa.table([["a"], ["b"]], names=["text", "text"]))
    with pytest.raises(UserError, match="two columns are named 'text'"):
        read_file_records(path)


def test_concatenated_parquet_files_are_rejected(tmp_path):
    parts = [write_table(tmp_path / "a.parquet", pa.table({"text": [text]})).read_bytes() for text in ("a", "b")]
    with pytest.raises(UserError, match="several Parquet files concatenated"):
        read_file_records(tmp_path / "a.parquet", b"".join(parts))


@pytest.mark.parametrize("create_list_type", [pa.list_, pa.large_list, lambda item: pa.list_(item, 1)])
def test_nanosecond_times_in_lists_are_read(tmp_path, create_list_type):
    times = pa.array([[1_000_000_001]], create_list_type(pa.timestamp("ns")))
    path = write_table(tmp_path / "file.arrow", pa.table({"text": ["a"], "edits": times}))
    assert read_file_records(path, keep_fields=["edits"])[0].fields == {"edits": ["1970-01-01T00:00:01"]}
