"""Keeps credentials out of run records, messages and Spark's logs."""

from __future__ import annotations

import re

from coarsenrank.errors import ConfigError

_SECRET_WORD = r"(?:secret|passw(?:or)?d|pwd|token|credential|signature|\bsig|[._-]key|apikey)s?"
_URL_PATTERNS = (
    # A password in the userinfo may contain slashes. Userinfo without a password is a token,
    # except on Azure, where it is the container name.
    re.compile(r"(?P<keep>\w://)(?!\d)[^\s/:@]+:(?!\d+/)[^\s@]+(?=@)"),
    re.compile(r"(?P<keep>\b(?:https?|s3[an]?|s?ftp|gs)://)[^\s/@]+(?=@)", re.IGNORECASE),
    re.compile(r"(?P<keep>\w://[^\s?]*\?)[\w.-]+=[^\s'\"`]+"),
)
_ASSIGNMENT_PATTERN = re.compile(
    rf"(?P<keep>{_SECRET_WORD}(?:[._-][\w.-]*)?['\"]?(?:\s*=\s*|(?<=['\"]):\s*))"
    r"(?:'[^']*'|\"[^\"]*\"|[^\s&;,'\"]+)",
    re.IGNORECASE,
)


def redact_credentials(text: str) -> str:
    """Replace everything in `text` that matches a credential pattern with asterisks."""
    for pattern in (*_URL_PATTERNS, _ASSIGNMENT_PATTERN):
        text = pattern.sub(r"\g<keep>***", text)
    return text


def is_secret_key(key: object) -> bool:
    """Return whether an option named `key` holds a credential."""
    return re.search(_SECRET_WORD + "|privatekey|accesskey", str(key), re.IGNORECASE) is not None


def reject_credentials(key: str, path: str) -> None:
    """Raise if `path` contains a credential: Spark prints paths in its logs and plans."""
    if any(pattern.search(path) for pattern in _URL_PATTERNS):
        raise ConfigError(
            f"{key} contains a credential, which Spark would log; remove it and "
            "give Spark an instance role or a spark.hadoop.fs.* setting instead"
        )
