"""The record that a reader yields."""

from dataclasses import dataclass, field
from typing import Any, Literal

DAMAGED = "damaged"


@dataclass(frozen=True, slots=True)
class Loss:
    """The extent of the input that one `damaged` record stands for."""

    row_count: int = 1
    stored_range: tuple[int, int | None] | None = None  # (start, stop) in the stored file; None stops at its end
    decoded_bytes: int = 0  # of decompressed content, where `stored_range` is unknown
    is_truncated: bool = False  # the file ends early, so an unknown amount is missing


ONE_ROW = Loss()
WHOLE_FILE = Loss(stored_range=(0, None))
TRUNCATION = Loss(is_truncated=True)


@dataclass(slots=True)  # a frozen one takes five times as long to make
class Record:
    """One page or text as its file stores it, or an unusable one with the reason in `drop`."""

    offset: int  # unique in its file, however the file is split: a byte offset, or a row index in a table
    kind: Literal["html", "text", "wikitext"] = "text"
    body: bytes | str = ""  # bytes for html, whose encoding is still unknown
    content_type: str | None = None
    url: str | None = None
    date: str | None = None
    record_id: str | None = None  # the file's own name for it
    fields: dict[str, Any] = field(default_factory=dict)  # the user's `keep_fields`, as JSON values
    http_header: bytes = field(default=b"", compare=False, repr=False)  # of a page in a web archive, unparsed
    license: str | None = None  # the SPDX identifier of the licence that the page declares
    is_sample: bool = False  # `body` is only a sample of a page that failed the language precheck
    drop: str | None = None
    detail: str | None = None  # what was wrong with a dropped record
    loss: Loss = ONE_ROW  # read only if `drop` is DAMAGED
