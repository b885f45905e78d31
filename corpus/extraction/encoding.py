"""Detects a page's character encoding as a browser does, and converts the page to UTF-8."""

from w3lib.encoding import html_encoding, html_to_unicode

UTF8_CONTENT_TYPE = "text/html; charset=utf-8"


def convert_to_utf8(html: bytes, content_type: str | None) -> bytes:
    """Returns `html` as UTF-8. `content_type` is the HTTP header. A page that is already UTF-8 is not validated."""
    if html[-5:].lower() == b"<meta":  # w3lib 2.6 panics on a page that is truncated at this offset
        html += b" "
    encoding = html_encoding(content_type, html)
    if encoding == "utf-8" or (encoding == "cp1252" and html.isascii()):
        return html
    return html_to_unicode(content_type, html)[1].encode(errors="replace")
