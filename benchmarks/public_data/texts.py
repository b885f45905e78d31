"""Converts repositories of plain text to rows. catalog.yaml names these functions."""

import csv
import io
import json
import re
import struct
from collections.abc import Iterator

import numpy as np
from tokenizers.decoders import ByteLevel

from public_data.downloads import Snapshot
from public_data.row_files import Row

BOOK_IDS = (
    "being_ernest", "dorian_gray", "dracula", "emma", "frankenstein", "great_expectations", "grimm", "huckleberry_finn",
    "moby_dick", "sherlock_holmes", "tale_of_two_cities", "tom_sawyer", "war_and_peace",
)  # fmt: skip
_BOOK_BODY = re.compile(
    r"^\*\*\* ?START OF [^*]*\*\*\*(.*?)^\s*(?:\*\*\* ?END OF |End of (?:the |this )?Project Gutenberg)",
    re.DOTALL | re.IGNORECASE | re.MULTILINE,
)
_WIKIEXTRACTOR_DOCUMENT = re.compile(r'<doc id="(\d+)" url="[^"]*" title="([^\n]*)">\n(.*?)</doc>', re.DOTALL)
_MIN_ARTICLE_CHARACTERS = 51  # after the title; redirects and stubs have fewer
_MAX_SST2_ROWS = 20_000
_MEGATRON_INDEX_HEADER = struct.Struct("<9sQBQQ")  # magic, version, type code, sequence count, document count + 1
_MEGATRON_UINT16_CODE = 8
# WebOrganizer's labels, in the order of their ids.
_TOPICS = (
    "Adult", "Art & Design", "Software Dev.", "Crime & Law", "Education & Jobs", "Hardware", "Entertainment",
    "Social Life", "Fashion & Beauty", "Finance & Business", "Food & Dining", "Games", "Health", "History",
    "Home & Hobbies", "Industrial", "Literature", "Politics", "Religion", "Science & Tech.", "Software",
    "Sports & Fitness", "Transportation", "Travel",
)  # fmt: skip
_FORMATS = (
    "Academic Writing", "Content Listing", "Creative Writing", "Support", "Comment Section", "FAQ", "Truncated",
    "Knowledge Article", "Legal", "Listicle", "News Article", "Nonfiction Writing", "About (Org.)", "News (Org.)",
    "About (Pers.)", "Personal Blog", "Product Page", "Q&A", "Spam / Ads", "Structured Data", "Docs.",
    "Audio Transcript", "Tutorial", "User Review",
)  # fmt: skip


def convert_openwebtext(snapshot: Snapshot) -> Iterator[Row]:
    """Yields the documents of a Megatron test corpus, decoded from their byte-level BPE ids."""
    prefix = "tests/data/gpt2/meg-gpt2-openwebtext_text_document"
    index = snapshot.read_file(f"{prefix}.idx")
    _, _, type_code, document_count, _ = _MEGATRON_INDEX_HEADER.unpack_from(index)
    if type_code != _MEGATRON_UINT16_CODE:
        raise ValueError(f"{prefix}.idx has type_code={type_code}, expected {_MEGATRON_UINT16_CODE}")
    token_counts = np.frombuffer(index, "<i4", document_count, _MEGATRON_INDEX_HEADER.size)
    token_ids = np.frombuffer(snapshot.read_file(f"{prefix}.bin"), "<u2")
    vocabulary = json.loads(snapshot.read_file("tests/data/gpt2/gpt2-tiny-vocab.json"))
    tokens_by_id = {token_id: token for token, token_id in vocabulary.items()}
    for document_index, document_ids in enumerate(np.split(token_ids, token_counts.cumsum()[:-1])):
        text = ByteLevel().decode([tokens_by_id[token_id] for token_id in document_ids.tolist()])
        yield {"id": str(document_index), "text": text.removesuffix("<|endoftext|>")}


def convert_gutenberg(snapshot: Snapshot) -> Iterator[Row]:
    """Yields whole books, without Project Gutenberg's header and footer."""
    for book_id in BOOK_IDS:
        path = f"src/main/pg-{book_id}.txt"
        match = _BOOK_BODY.search(snapshot.read_text(path))
        if not match:
            raise ValueError(f"{path} has no Project Gutenberg header and footer")
        yield {"id": book_id, "text": match[1].strip()}


def convert_wikiextractor(snapshot: Snapshot, directory: str, file_count: int) -> Iterator[Row]:
    """Yields the articles in the first `file_count` output files of WikiExtractor in `directory`."""
    for file_index in range(file_count):
        content = snapshot.read_text(f"{directory}/wiki_{file_index:02}")
        for article_id, title, text in _WIKIEXTRACTOR_DOCUMENT.findall(content):
            if len(text.strip()) - len(title) >= _MIN_ARTICLE_CHARACTERS:
                yield {"id": article_id, "title": title, "text": text.strip()}


def convert_cmrc(snapshot: Snapshot) -> Iterator[Row]:
    """Yields the Chinese Wikipedia passages of CMRC 2018, without their questions."""
    for split in "dev", "trial":
        for record in json.loads(snapshot.read_file(f"data/cmrc2018_{split}.json")):
            yield {"id": record["context_id"], "title": record["title"], "text": record["context_text"]}


def convert_drcd(snapshot: Snapshot) -> Iterator[Row]:
    """Yields the Traditional Chinese Wikipedia paragraphs of DRCD, joined for each article."""
    for split in "dev", "test":
        for article in json.loads(snapshot.read_file(f"DRCD_{split}.json"))["data"]:
            text = "\n\n".join(paragraph["context"] for paragraph in article["paragraphs"])
            yield {"id": f"{split}-{article['id']}", "title": article["title"], "text": text}


def convert_sst2(snapshot: Snapshot, split: str) -> Iterator[Row]:
    """Yields the first sentences of an SST-2 split, with their sentiment."""
    _, *lines = snapshot.read_text(f"data/SST-2/{split}.tsv").splitlines()
    for line in lines[:_MAX_SST2_ROWS]:
        text, label = line.split("\t")
        yield {"text": text.strip(), "label": int(label)}


def convert_json_lines(snapshot: Snapshot, path: str) -> Iterator[Row]:
    """Yields the rows of the JSON Lines file at `path`."""
    return map(json.loads, snapshot.read_file(path).splitlines())


def convert_fineweb_edu_scores(snapshot: Snapshot, paths_by_commit: dict[str, str]) -> Iterator[Row]:
    """Yields FineWeb documents with the FineWeb-Edu classifier's score. One of the two tables has no URLs."""
    content = snapshot.read_text(paths_by_commit[snapshot.commit])
    csv.field_size_limit(max(len(content), csv.field_size_limit()))
    for row in csv.DictReader(io.StringIO(content)):
        yield {"text": row["text"], "url": row.get("url"), "dump": row.get("dump"), "score": float(row["score"])}


def convert_weborganizer(snapshot: Snapshot) -> Iterator[Row]:
    """Yields the example pages of WebOrganizer's website, with their topic and format."""
    with snapshot.open_archive() as root:
        for path in root.glob("website/assets/data/examples/*.json"):
            for record in json.loads(path.read_bytes()):
                yield {
                    "url": record["url"],
                    "text": record["text"],
                    "topic": _TOPICS[record["topic_id"]],
                    "format": _FORMATS[record["format_id"]],
                    "truncated": record["text"].endswith("... (truncated)"),
                }
