"""Detects API keys, access tokens, private keys, and the passwords and tokens in URLs."""

import re
from collections.abc import Iterator
from typing import Any

from corpusmill.corpus.redaction.spans import Span

REDACTED = "REDACTED"  # also valid inside a URL

_FLAGS = re.ASCII | re.IGNORECASE
_PREFIXED_TOKEN = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b"  # AWS
    r"|AIza[\w-]{35,}|GOCSPX-[\w-]{20,}"  # Google
    r"|(?:LTAI|AKID)[A-Za-z0-9]{16,}"  # Alibaba Cloud, Tencent Cloud
    r"|do[opr]_v1_[0-9a-f]{64}"  # DigitalOcean
    r"|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|gl(?:pat|ptt|rt|dt)-[\w-]{20,}"  # GitHub, GitLab
    r"|(?:hf|npm)_[A-Za-z0-9]{30,}\b|pypi-AgE[\w-]{30,}|dckr_pat_[\w-]{20,}"  # package registries
    r"|xox[abeoprs]-\d[\w-]{15,}|(?<=hooks\.slack\.com/services/)[\w/]{30,}"  # Slack
    r"|[rs]k_(?:live|test)_[A-Za-z0-9]{20,}"  # Stripe
    r"|sk-(?:(?:proj|ant|svcacct)-[\w-]{20,}|[A-Za-z0-9]{32,})"  # OpenAI, Anthropic
    r"|(?<=SG\.)[\w-]{22}\.[\w-]{43}|(?<=ya29\.)[\w-]{30,}"  # SendGrid, Google OAuth
    r"|(?<![_-])eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}"  # JSON Web Token
    r")",
    re.ASCII,
)
_DOTTED_TOKEN = re.compile(r"[\w+/-]+(?:\.[\w-]+){0,2}", re.ASCII)
_SECRET_NAME = (
    r"(?:secret|passw(?:or)?d|passphrase|credentials?|token"
    r"|(?:api|access|secret|private|account|auth|subscription)[ _-]?key)"
)
_ASSIGNMENT = re.compile(
    rf"(?:{_SECRET_NAME}[\"']?(?: is)?[ \t]*(?:[:=]>?|(?<=is))[ \t]*[\"']?|\b(?:Bearer|Basic) )\Z", _FLAGS
)
_RANDOM_VALUE = re.compile(r"(?=[^\d\s]*\d)(?=[^a-z\s]*[a-z])[\w+][\w+/-]{19,}={0,2}", _FLAGS)
_LABEL_LENGTH = 40

_USER_INFO = re.compile(r"(?P<scheme>[a-z]+)://(?P<user_info>[^\s/?#\"<>]+)\Z", _FLAGS)
_SECRET_PARAMETER = re.compile(
    rf"[?&;#](?:[\w.-]{{0,30}}(?:{_SECRET_NAME}|signature|sess(?:ion)?[_-]?id)|pwd|pass|jwt"
    r"|(?P<ambiguous>key|code|auth|sig|sid|session|ticket))\Z",
    _FLAGS,
)
_PARAMETER_VALUE = re.compile(r"[\w%+/=~!$*@.-]*[\w%+/=~]", re.ASCII)
_MIN_AMBIGUOUS_LENGTH = 16
# What documentation and code write where a credential would be.
_PLACEHOLDER = re.compile(r"[$%{<\[*].*|[A-Z]+(?:_[A-Z]+)+|TOKEN|KEY|SECRET|(?i:x+|(?:your|my)[a-z_-]*|pass(?:word)?)")

_PRIVATE_KEY = re.compile(
    r"-BEGIN (?:[A-Z0-9]+ ){0,3}PRIVATE KEY(?: BLOCK)?-+(?:\s|\\[rn])*"
    # Header lines, and then base64 on lines of its own, or with the line breaks escaped or turned into spaces.
    r"(?P<body>(?:(?:Proc-Type|DEK-Info): \S++\s*+|(?:Version|Comment): .*+\s*+)*+"
    r"(?:[A-Za-z0-9+/=]{16,}+(?:[\s\"'>#]|\\[rn])*+)*"
    r"(?:[A-Za-z0-9+/=]{16,}|(?:[A-Za-z0-9+/=]{1,15}+(?:\s|\\[rn])*+){1,2}(?=-+END)))"
)


def find_tokens(text: str, start: int, stop: int) -> Iterator[Span]:
    """Yields the keys that begin in `text[start:stop]`: by an issuer's prefix, or by the name that is assigned to."""
    dotted_token = _DOTTED_TOKEN.match(text, start)  # the candidate ends at the first dot of a JSON Web Token
    for match in _PREFIXED_TOKEN.finditer(text, start, dotted_token.end() if dotted_token else stop):
        yield Span(*match.span(), "secret")
    value = _RANDOM_VALUE.match(text, start)
    if not value or _PLACEHOLDER.fullmatch(value[0]) or text.startswith("(", value.end()):
        return
    if _ASSIGNMENT.search(text, max(0, start - _LABEL_LENGTH), start):
        yield Span(*value.span(), "secret")


def find_url_credentials(text: str, start: int, stop: int) -> Iterator[Span]:
    """Yields the user name and password of the URL whose "@" is `text[start:stop]`."""
    scheme_stop = text.rfind("://", 0, start)
    match = scheme_stop > 0 and _USER_INFO.search(text, max(0, scheme_stop - len("https")), start)
    if match and text[start] == "@":
        _, colon, password = match["user_info"].partition(":")
        is_web = match["scheme"].lower().startswith("http")  # where a token may be the user; `ssh://git@` is none
        if not re.match(r"[$%]?[{(]|\$[A-Z_]+$", password or match["user_info"]) and (colon or is_web):
            yield Span(*match.span("user_info"), "secret")


def find_url_parameter(text: str, start: int, stop: int) -> Iterator[Span]:
    """Yields the value after the "=" at `start`, if the name of the URL's parameter says that it is a credential."""
    name = _SECRET_PARAMETER.search(text, max(0, start - _LABEL_LENGTH - 20), start)
    value = name and _PARAMETER_VALUE.match(text, stop)
    if not name or not value or _PLACEHOLDER.fullmatch(value[0]):
        return
    if not name["ambiguous"] or (len(value[0]) >= _MIN_AMBIGUOUS_LENGTH and re.search(r"\d", value[0])):
        yield Span(*value.span(), "secret")


def find_private_key(text: str, start: int, stop: int) -> Iterator[Span]:
    """Yields the body of the PEM private key whose header has "-BEGIN" at `start`, even if its end is missing."""
    if (match := _PRIVATE_KEY.match(text, start)) and len(match["body"]) >= 16:
        yield Span(*match.span("body"), "secret")


def redact_arguments(value: Any, name: str = "") -> Any:
    """Returns the JSON `value` without the strings that are credentials, by their key `name` or an issuer's prefix."""
    if isinstance(value, dict):
        return {key: redact_arguments(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_arguments(item, name) for item in value]
    if not isinstance(value, str):
        return value
    return REDACTED if re.search(rf"(?:{_SECRET_NAME}|^key)s?$", name, _FLAGS) else _PREFIXED_TOKEN.sub(REDACTED, value)
