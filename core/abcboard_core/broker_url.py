"""Converts a Redis URL as a user writes it into one that kombu parses correctly and securely."""

import re
from contextlib import suppress
from urllib.parse import parse_qsl, quote, unquote, urlencode

from abcboard_core.errors import InputError

CELERY_URL_VARIABLES = ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL")
"""Another project's settings, which Celery would prefer to the configured broker."""

# The credentials end at the last "@" that a valid address follows, so they may hold any character.
_QUERY = r"(?:\?(?P<query>\w+=[^#;]*))?"
_TCP_URL = re.compile(
    r"(?P<scheme>rediss?)://(?:(?P<credentials>.*)@)?"
    r"(?P<address>(?:[\w.-]*|\[[\w:.%]+\])(?::(?P<port>\d+))?(?:/\d*)?)" + _QUERY,
    re.DOTALL | re.IGNORECASE,
)
_SOCKET_URL = re.compile(
    r"(?P<scheme>redis\+socket)://(?:(?P<credentials>(?!/).*)@)?(?P<address>[^:?#;]+)" + _QUERY,
    re.DOTALL | re.IGNORECASE,
)
_CERTIFICATE_MODES = ("required", "optional", "none", "CERT_REQUIRED", "CERT_OPTIONAL", "CERT_NONE")


def normalize_broker_url(url: str) -> str:
    """Percent-encode the credentials, and make rediss:// verify the server's certificate.

    The function is idempotent. Its errors quote no part of url, which may be a password.
    """
    match = _TCP_URL.fullmatch(url.strip()) or _SOCKET_URL.fullmatch(url.strip())
    if match is None or int(match.groupdict().get("port") or 0) > 65535:
        raise InputError("give a Redis address, such as redis://:PASSWORD@host:6379/0")
    scheme, options = match["scheme"].lower(), dict(parse_qsl(match["query"] or ""))
    if "password" in options:
        raise InputError("give the password before the host, as in redis://:PASSWORD@host:6379/0")
    # kombu disables verification if ssl_cert_reqs is missing or misspelled.
    if scheme == "rediss":
        options.setdefault("ssl_cert_reqs", "required")
    if options.get("ssl_cert_reqs", "required") not in _CERTIFICATE_MODES:
        raise InputError(f"ssl_cert_reqs must be one of {', '.join(_CERTIFICATE_MODES)}")
    credentials = _encode_credentials(match["credentials"]) if match["credentials"] else ""
    query = f"?{urlencode(options)}" if options else ""
    return f"{scheme}://{credentials}{match['address']}{query}"


def _encode_credentials(credentials: str) -> str:
    """Encode "user:password". A single value is the password, as in redis-cli.

    kombu would treat it as a username, and log it.
    """
    username, password = credentials.split(":", 1) if ":" in credentials else ("", credentials)
    return f"{_encode_component(username)}:{_encode_component(password)}@"


def _encode_component(text: str) -> str:
    with suppress(UnicodeDecodeError):  # Escapes that are not UTF-8 are literal text.
        text = unquote(text, errors="strict")
    return quote(text, safe="", errors="surrogateescape")
