import bz2
import codecs
import gzip
import io
import random
import zlib
from itertools import accumulate

import brotlicffi
import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from warcio.archiveiterator import ArchiveIterator

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.readers import gzip_members, responses
from corpusmill.corpus.readers.byte_buffers import StreamBuffer
from corpusmill.corpus.readers.formats import is_web_archive, read_file, read_records, split_file
from corpusmill.corpus.readers.settings import ReadSettings
from corpusmill.corpus.schemas.records import DAMAGED, Record
from corpusmill.corpus.storage.inputs import find_files
from support.warcs import compress_records, create_response_record, create_warc_record

DEFAULTS = ReadSettings()
PAGE = b"<html><body><p>Tide tables for the estuary.</p></body></html>"
HTML = "Content-Type: text/html\r\n"


def create_pages(count, noise=8):
    return [
        create_response_record(f"http://site.test/{n}", b"<p>%s</p>" % random.Random(n).randbytes(noise).hex().encode())
        for n in range(count)
    ]


def read_all_records(file, **options):
    return list(read_file(file, ReadSettings(**options)))


def read_outcomes(file, **options):
    return [record.drop or record.url.removeprefix("http://site.test/") for record in read_all_records(file, **options)]


def compress_zstd(data, **options):
    return zstandard.ZstdCompressor(write_checksum=True, **options).compress(data)


def compress_gzip_blocks(records):
    data = b"".join(records)
    return compress_records(data[start : start + 97] for start in range(0, len(data), 97))


def compress_zstd_with_dictionary(records):
    dictionary = zstandard.train_dictionary(1024, create_pages(60))
    compressed = compress_zstd(dictionary.as_bytes())
    frames = b"".join(compress_zstd(record, dict_data=dictionary) for record in records)
    return b"\x5d\x2a\x4d\x18" + len(compressed).to_bytes(4, "little") + compressed + frames


COMPRESSORS = {
    "plain": b"".join,
    "gzip each": compress_records,
    "gzip whole": lambda records: gzip.compress(b"".join(records), mtime=0),
    "gzip blocks": compress_gzip_blocks,
    "zstd each": lambda records: b"".join(map(compress_zstd, records)),
    "zstd whole": lambda records: compress_zstd(b"".join(records)),
    "zstd dictionary": compress_zstd_with_dictionary,
    "bzip2": lambda records: bz2.compress(b"".join(records)),
}
every_compressor = pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)


def test_warc_reader_yields_one_record_per_document(save_file):
    records = [
        create_warc_record("warcinfo", "", b"software: test"),
        create_warc_record("request", "http://site.test/a", b"GET /a HTTP/1.1\r\n\r\n"),
        create_response_record("<http://site.test/a>", PAGE),
        create_response_record("http://site.test/b", PAGE, status=404),
        create_response_record("http://site.test/c", b"{}", headers="Content-Type: application/json\r\n"),
        create_warc_record("resource", "http://site.test/d", PAGE, "text/html"),
        create_warc_record("resource", "metadata://log", b"fetched", "text/plain"),
        create_warc_record("conversion", "http://site.test/e", "潮汐表".encode(), "text/plain"),
        create_warc_record("revisit", "http://site.test/a", b"HTTP/1.1 200 OK\r\n\r\n"),
        create_warc_record("response", "dns:site.test", b"site.test. 60 IN A 192.0.2.1", "text/dns"),
        create_response_record("http://site.test/f", PAGE[:30], extra="WARC-Truncated: length\r\n"),
    ]
    actual = read_all_records(save_file("a.warc.gz", compress_records(records)), keep_fields=["WARC-Truncated"])
    assert [(record.url, record.drop or record.kind, record.body) for record in actual] == [
        ("http://site.test/a", "html", PAGE),
        ("http://site.test/b", "http_status", ""),
        ("http://site.test/c", "not_html", ""),
        ("http://site.test/d", "html", PAGE),
        ("http://site.test/e", "text", "潮汐表"),
        ("dns:site.test", "not_html", ""),
        ("http://site.test/f", "html", PAGE[:30]),
    ]
    assert (actual[0].date, actual[0].content_type) == ("2024-05-18T01:58:10Z", "text/html; charset=utf-8")
    assert actual[0].offset == len(compress_records(records[:2]))
    assert actual[-1].fields == {"WARC-Truncated": "length"}


@every_compressor
def test_every_compression_yields_same_pages(save_file, compress):
    actual = read_all_records(save_file("A.WARC", compress(create_pages(5))))
    assert [(r.url, r.body) for r in actual] == [
        (r.url, r.body) for r in read_all_records(save_file("b.warc", b"".join(create_pages(5))))
    ]
    assert len({record.offset for record in actual}) == 5


@pytest.mark.parametrize(
    "dictionary", [b"x", b"\x37\xa4\x30\xec" + b"\xff" * 60, compress_zstd(PAGE)[:12] + bytes(30)], ids=len
)
def test_corrupt_zstd_dictionary_is_reported_as_damage(save_file, dictionary):
    data = compress_zstd_with_dictionary(create_pages(2))
    frames = data[8 + int.from_bytes(data[4:8], "little") :]
    file = save_file("a.warc.zst", data[:4] + len(dictionary).to_bytes(4, "little") + dictionary + frames)
    assert read_outcomes(file) == [DAMAGED]


def test_single_member_offsets_match_uncompressed_file(save_file):
    data = b"".join(create_pages(5))
    assert read_all_records(save_file("a.warc.gz", gzip.compress(data))) == read_all_records(save_file("a.warc", data))


@pytest.mark.parametrize("compress", [bytes, gzip.compress, compress_zstd], ids=["plain", "gzip", "zstd"])
def test_truncation_at_every_byte_keeps_complete_records(save_file, compress, capfd):
    members = [compress(record) for record in create_pages(3)]
    data, ends = b"".join(members), list(accumulate(map(len, members)))
    closing = 4 if compress is bytes else 0  # the line ends after a plain record hold nothing
    for length in range(1, len(data) + 1):
        expected = [str(n) for n, end in enumerate(ends) if end - closing <= length]
        is_clean = any(end - closing <= length <= end for end in ends)
        actual = read_all_records(save_file("a.warc", data[:length]))
        assert [record.drop or record.url[-1] for record in actual] == expected + [DAMAGED] * (not is_clean), length
        assert is_clean or actual[-1].offset == [0, *ends][len(expected)]
    assert capfd.readouterr().err == ""


def test_truncated_single_member_archive_is_reported(save_file):
    data = gzip.compress(b"".join(create_pages(3)))
    for length in range(1, len(data)):
        *kept, last = read_outcomes(save_file("a.warc.gz", data[:length]))
        assert last == DAMAGED and kept == ["0", "1", "2"][: len(kept)]
    assert len(kept) == 3


MALFORMED = {
    "no version": create_response_record("http://site.test/x", PAGE).replace(b"WARC/1.0", b"WARX"),
    "no length": create_response_record("http://site.test/x", PAGE, length="many"),
    "short length": create_response_record("http://site.test/x", PAGE, length=20),
    "long length": create_response_record("http://site.test/x", PAGE, length=200),
    "huge length": create_response_record("http://site.test/x", PAGE, length=10**14),
    "cut header": create_response_record("http://site.test/x", PAGE)[:60],
    "cut body": create_response_record("http://site.test/x", PAGE)[:-30],
    "zeros": bytes(9000),
    "noise": random.Random(0).randbytes(50_000),
    "many openings": b"WARC/1.0\r\n" * 2000,
}


@pytest.mark.parametrize("compression", ["plain", "gzip each", "gzip whole", "zstd each"])
@pytest.mark.parametrize("malformed", MALFORMED.values(), ids=MALFORMED)
def test_malformed_record_does_not_affect_neighbors(save_file, compression, malformed):
    first, last = create_pages(2)
    assert read_outcomes(save_file("a.warc", COMPRESSORS[compression]([first, malformed, last]))) == ["0", DAMAGED, "1"]


@pytest.mark.parametrize("compress", [gzip.compress, compress_zstd], ids=["gzip", "zstd"])
def test_flipped_byte_affects_only_its_own_record(save_file, compress):
    first, middle, last = map(compress, create_pages(3))
    expected = read_all_records(save_file("a.warc", first + middle + last))
    for offset in range(len(middle)):
        corrupt = middle[:offset] + bytes([middle[offset] ^ 0x55]) + middle[offset + 1 :]
        actual = read_all_records(save_file("a.warc", first + corrupt + last))
        assert [actual[0], actual[2]] == [expected[0], expected[2]] and len(actual) == 3, offset
        assert actual[1] == expected[1] or actual[1].drop == DAMAGED


def test_corrupt_magic_bytes_lose_one_record(save_file):
    assert read_outcomes(save_file("a.warc.gz", compress_records(create_pages(3))[5:])) == [DAMAGED, "1", "2"]
    assert read_outcomes(save_file("inflated by a browser.warc.gz", b"".join(create_pages(2)))) == ["0", "1"]
    assert read_outcomes(save_file("a.warc.gz", b"<html>503 Slow Down</html>")) == [DAMAGED]


@pytest.mark.parametrize("error", [-2, 2])
def test_content_length_off_by_crlf_is_tolerated(save_file, error):
    block = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n\r\n" + PAGE
    record = create_warc_record("response", "http://site.test/a", block, length=len(block) + error)
    assert [r.body.strip() for r in read_all_records(save_file("a.warc.gz", compress_records([record] * 2)))] == [
        PAGE
    ] * 2


def encode_chunked(data):
    return b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (data[:9], data[9:], b""))


@pytest.mark.parametrize(
    ("header", "body"),
    [
        ("Content-Encoding: gzip", gzip.compress(PAGE)),
        ("content-encoding: GZIP", gzip.compress(PAGE)[:-8]),
        ("Content-Encoding: br", brotlicffi.compress(PAGE)),
        ("Content-Encoding: zstd", compress_zstd(PAGE)),
        ("Content-Encoding: zstd", compress_zstd(PAGE[:20]) + compress_zstd(PAGE[20:])[:-4]),
        ("Content-Encoding: deflate", zlib.compress(PAGE)),
        ("Content-Encoding: deflate", zlib.compress(PAGE)[2:-4]),
        ("Content-Encoding: gzip, br", brotlicffi.compress(gzip.compress(PAGE))),
        ("Transfer-Encoding: chunked", encode_chunked(PAGE)),
        ("Transfer-Encoding: chunked\r\nContent-Encoding: gzip", encode_chunked(gzip.compress(PAGE))),
        ("X-Crawler-Content-Encoding: gzip", PAGE),
        ("Content-Encoding: gzip\r\nTransfer-Encoding: chunked", PAGE),
        ("Content-Encoding: br", PAGE),
        ("Content-Encoding: UTF-8", PAGE),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_transfer_and_content_codings_are_decoded(save_file, header, body):
    [record] = read_all_records(
        save_file("a.warc", create_response_record("http://site.test/", body, headers=f"{HTML}{header}\r\n"))
    )
    assert record.body == PAGE


@pytest.mark.parametrize(
    ("headers", "identified", "body", "drop"),
    [
        ("", "", PAGE, None),
        ("", "", b"plain words", "not_html"),
        ("Content-Type: Application/XHTML+xml\r\n", "", PAGE, None),
        ("Content-Type: text/plain\r\n", "text/html", PAGE, None),
        (HTML, "text/plain", b"Few tags<br>", None),
        (HTML, "application/rss+xml", b"<rss>", "not_html"),
        (HTML, "", b"%PDF-1.4", "not_html"),
        (HTML + "Content-Encoding: gzip\r\n", "", b"\x1f\x8b\x08" + b"\xff" * 40, "bad_response"),
    ],
)
def test_html_is_detected_from_headers_and_body(save_file, headers, identified, body, drop):
    extra = f"WARC-Identified-Payload-Type: {identified}\r\n" if identified else ""
    [record] = read_all_records(
        save_file("a.warc", create_response_record("http://site.test/", body, headers=headers, extra=extra))
    )
    assert record.drop == drop


@pytest.mark.parametrize(
    ("heads", "drop"),
    [
        (["103 Early Hints\r\nLink: </a.css>", "200 OK"], None),
        (["100 Continue", "103 Early Hints", "200 OK"], None),
        (["100 Continue", "404 Not Found"], "http_status"),
        (["101 Switching Protocols"], "http_status"),
    ],
)
def test_interim_http_headers_are_skipped(save_file, heads, drop):
    block = "\r\n\r\n".join(f"HTTP/1.1 {head}" for head in heads) + f"\r\n{HTML}\r\n"
    [record] = read_all_records(
        save_file("a.warc", create_warc_record("response", "http://site.test/", block.encode() + PAGE))
    )
    assert (record.drop, record.body) == (drop, "" if drop else PAGE)


def test_segmented_record_is_dropped_with_reason(save_file):
    first_segment = "WARC-Segment-Number: 1\r\n"
    records = [
        create_response_record("http://site.test/a", PAGE[:30], extra=first_segment),
        create_warc_record("continuation", "http://site.test/a", PAGE[30:], extra="WARC-Segment-Number: 2\r\n"),
        create_warc_record("conversion", "http://site.test/b", b"Half a", "text/plain", extra=first_segment),
        create_response_record("http://site.test/c", PAGE),
    ]
    assert read_outcomes(save_file("a.warc", b"".join(records))) == ["segmented", "segmented", "c"]


@pytest.mark.parametrize("coding", ["gzip", "br", "zstd"])
def test_body_decompression_is_bounded(save_file, monkeypatch, coding):
    compressors = {
        "gzip": gzip.compress,
        "br": lambda data: brotlicffi.compress(data, quality=2),
        "zstd": compress_zstd,
    }
    # Decompressing the whole body would reach its corrupt end, and give bad_response.
    body = compressors[coding](bytes(40 << 20))[:-4] + b"\xff" * 4
    bomb = create_response_record("http://site.test/x", body, headers=f"{HTML}Content-Encoding: {coding}\r\n")
    decompress, output_sizes = responses._decompress, []

    def record_output_size(*arguments):
        output_sizes.append(len(output := decompress(*arguments)))
        return output

    monkeypatch.setattr(responses, "_decompress", record_output_size)
    assert read_outcomes(save_file("a.warc", bomb + create_pages(1)[0]), max_record_bytes=1 << 20) == ["too_large", "0"]
    assert max(output_sizes) < 2 << 20


def test_oversized_record_is_skipped_without_buffering(save_file, monkeypatch):
    huge = gzip.compress(create_response_record("http://site.test/x", bytes(80 << 20)), 1)
    file = save_file("a.warc.gz", huge + compress_records(create_pages(1)))
    read_chunk, buffer_sizes = StreamBuffer._read_chunk, []

    def record_buffer_size(buffer):
        chunk = read_chunk(buffer)
        buffer_sizes.append(len(buffer._data) + len(chunk))
        return chunk

    monkeypatch.setattr(StreamBuffer, "_read_chunk", record_buffer_size)
    assert read_outcomes(file, max_record_bytes=1 << 20) == ["too_large", "0"]
    assert max(buffer_sizes) < 20 << 20


def test_arc_reader_resumes_after_garbage(save_file):
    def create_arc_record(url, block, kind="text/html"):
        return b"%s 192.0.2.1 20080430204825 %s %d\n%s\n" % (url.encode(), kind.encode(), len(block), block)

    block = b"HTTP/1.0 200 OK\nContent-Type: text/html\n\n" + PAGE
    entries = [
        create_arc_record("filedesc://a.arc", b"1 0 Test\nURL IP-address Archive-date Content-type Archive-length\n")
    ]
    entries += [
        create_arc_record("http://site.test/a b", block),
        b"rubbish\n",
        create_arc_record("http://site.test/c", block),
    ]
    for data in (b"".join(entries), compress_records(entries)):
        assert read_outcomes(save_file("a.arc", data)) == ["a b", DAMAGED, "c"]
    assert read_all_records(save_file("a.arc", b"".join(entries[:2]))) == [
        Record(len(entries[0]), "html", PAGE, "text/html", "http://site.test/a b", "2008-04-30T20:48:25Z")
    ]


def read_in_spans(file, span_bytes):
    return [record for span in split_file(file, DEFAULTS, span_bytes) for record in read_records(span, DEFAULTS)]


def create_nested_archives():
    inner = [record.replace(b"site.test", b"nest.test") for record in create_pages(12, noise=12_000)]
    nested = [
        create_response_record(
            f"http://site.test/{compression}",
            COMPRESSORS[compression](inner),
            headers="Content-Type: application/warc\r\n",
        )
        for compression in ("plain", "gzip each", "zstd each")
    ]
    outer = create_pages(24, noise=9000)
    return outer[:6] + nested[:2] + outer[6:12] + nested[2:] + outer[12:]


@pytest.fixture(scope="module")
def compressed_archives():
    records = create_nested_archives()
    files = {name: COMPRESSORS[name](records) for name in ("plain", "gzip each", "zstd each", "gzip whole")}
    files["gzip stored"] = b"".join(gzip.compress(record, 0, mtime=0) for record in records)
    files["gzip mixed"] = compress_records([*records[:4], b"".join(records[4:9]), *records[9:]])
    return files


def test_spans_cover_archive_and_skip_nested_records(save_file, compressed_archives):
    for name, data in compressed_archives.items():
        file = save_file("a.warc", data)
        actual = read_in_spans(file, 30_000)
        assert actual == read_all_records(file) and len(actual) == 27
        assert all("site.test" in record.url for record in actual)
        assert (len(split_file(file, DEFAULTS, 30_000)) > 5) == (name != "gzip whole")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 10**6))
def test_records_of_corrupt_archive_are_independent_of_spans(save_file, compressed_archives, seed):
    rng = random.Random(seed)
    data = bytearray(rng.choice(list(compressed_archives.values())))
    for _ in range(rng.randint(1, 4)):
        offset = rng.randrange(len(data))
        data[offset : offset + rng.choice([0, 1, 500, 40_000, 10**7])] = rng.randbytes(rng.choice([0, 1, 300]))
    file = save_file("a.warc", data)
    expected = read_all_records(file)
    assert read_in_spans(file, rng.randint(10_000, 200_000)) == expected
    assert [record.offset for record in expected] == sorted({record.offset for record in expected})


@pytest.mark.parametrize(
    ("name", "is_web"),
    [
        ("a.WARC.GZ", True),
        ("a.warc.wet.gz", True),
        ("a.warc (1).gz", True),
        ("a.warc.gz.open", True),
        ("a.jsonl.zst", False),
        ("enwiki-pages-articles1.xml-p1p41242.bz2", False),
    ],
)
def test_web_archive_is_detected_from_file_name(save_file, name, is_web):
    assert is_web_archive(save_file(name, b""), DEFAULTS) == is_web


def test_wat_and_unknown_formats_are_rejected(save_file):
    with pytest.raises(UserError, match=r"a\.warc\.wat\.gz is a WAT file"):
        read_all_records(save_file("a.warc.wat.gz", b""))
    with pytest.raises(UserError, match=r"format of a\.bin.*`format`"):
        read_all_records(save_file("a.bin", b""))
    assert read_outcomes(save_file("a.bin", create_pages(1)[0]), format="WARC") == ["0"]


REAL_ARCHIVES = [
    "archiveweb-page-1.1.warc.gz", "cc-2008.arc", "cc-2015-11-b.warc.gz", "cc-2016-50.warc.wet.gz",
    "cc-2018-17.warc.gz", "cc-2020-34.warc.gz", "cc-2020-50.warc.wet.gz", "cc-2025-51-robotstxt.warc.gz",
    "cc-2026-12.warc.wet.gz", "heritrix-0.17.warc.gz", "heritrix.arc.gz", "iipc-20130729-heritrix-original.warc.gz",
    "iipc-20130729-heritrix-revisit-with-http-headers.warc.gz", "warcio-example-iana.org-chunked.warc",
    "warcio-example-resource.warc.gz", "warcio-example.warc.gz", "wget-1.21-dolma-0.warc.gz",
    "wget-content-brotli.warc.gz", "wget-content-gzip.warc.gz", "wget-content-none.warc.gz", "whirlwind.warc.gz",
    "whirlwind.warc.wet.gz",
]  # fmt: skip


def test_real_archives_agree_with_warcio(shared_data):
    for file in find_files([f"archives/{name}" for name in REAL_ARCHIVES], shared_data):
        actual = read_all_records(file)
        assert read_in_spans(file, file.size // 7) == actual
        assert not {DAMAGED, "bad_response"} & {record.drop for record in actual}
        if file.name.endswith("cc-2008.arc"):  # warcio cannot read it
            assert len(actual) == 145
            continue
        data = (shared_data / file.name).read_bytes()
        if data[0] == 0x1F and ".arc" not in file.name:  # warcio refuses a file that is gzipped as a whole
            data = gzip.decompress(data)
        expected = []
        for record in ArchiveIterator(io.BytesIO(data), arc2warc=True):
            http = record.http_headers or record.rec_headers
            is_ok = not record.http_headers or http.get_statuscode() == "200"
            is_page = record.rec_type in ("response", "resource") and "html" in http.get("Content-Type", "")
            if record.rec_type == "conversion" or (is_page and is_ok):
                body = record.content_stream().read()
                if record.rec_type == "conversion":  # decoding a text removes its BOM and NULs; a page stays bytes
                    body = body.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"")
                expected.append((record.rec_headers["WARC-Target-URI"], body))
        kept = [(r.url, r.body if r.kind == "html" else r.body.encode()) for r in actual if not r.drop]
        assert kept == expected, file.name


def test_headers_keep_url_spaces_and_last_repeated_field(save_file, caplog):
    headers = "Content-Type: text/plain\r\n \r\nX-Folded: a\r\n\tb\r\ncontent-type : text/html\r\n"
    extra = "WARC-Title:\r\n two\r\n words\r\n"
    data = create_response_record("http://site.test/a b", PAGE, headers=headers, extra=extra).replace(
        b"1.0", b"0.10", 1
    )
    [record] = read_all_records(save_file("a.warc", data), keep_fields=["WARC-Title"])
    assert (record.url, record.content_type, record.body) == ("http://site.test/a b", "text/html", PAGE)
    assert record.fields == {"WARC-Title": "two words"} and not caplog.records


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"\r\n", b"\n"),
        (b": ", b":"),
        (b": ", b":\r\n\t"),
        (b"\r\nWARC-Date", b" \r\nwarc-date "),
        (b"conversion", b"Conversion"),
    ],
)
def test_header_spelling_does_not_change_record(save_file, old, new):
    data = create_warc_record("conversion", "http://site.test/", b"text", "text/plain")
    [expected] = read_all_records(save_file("a.wet.gz", gzip.compress(data)))
    assert (expected.url, expected.body) == ("http://site.test/", "text") and expected.date and expected.record_id
    assert read_all_records(save_file("a.wet.gz", gzip.compress(data.replace(old, new)))) == [expected]


def test_members_of_any_size_keep_their_offsets(save_file, monkeypatch):
    monkeypatch.setattr(gzip_members, "_BLOCK_BYTES", 701)
    monkeypatch.setattr(gzip_members, "_MAX_MEMBER_BYTES", 1500)
    rng = random.Random(0)
    texts = [rng.randbytes(rng.randrange(1, 800)).hex() for _ in range(200)]
    members = [
        gzip.compress(create_warc_record("conversion", "http://a.test/", text.encode(), "text/plain")) for text in texts
    ]
    records = read_all_records(save_file("a.wet", b"".join(members)))
    offsets = accumulate(map(len, members[:-1]), initial=0)
    assert [(record.offset, record.body) for record in records] == list(zip(offsets, texts, strict=True))


def test_member_with_corrupt_magic_is_not_hidden_by_member_of_equal_size(save_file):
    first, middle, last = (gzip.compress(create_response_record(f"http://site.test/{n}", PAGE)) for n in range(3))
    assert read_outcomes(save_file("a.warc.gz", first + b"?" + middle[1:] + last)) == ["0", DAMAGED, "2"]


def test_wet_text_has_no_nuls(save_file):
    data = create_warc_record("conversion", "http://site.test/", b"a\0b", "text/plain")
    assert read_all_records(save_file("a.wet", data))[0].body == "ab"
