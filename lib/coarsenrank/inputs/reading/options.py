"""Formatting of layout fields as shell-quoted `layout.FIELD=VALUE` options for messages."""

from __future__ import annotations

import json
import re
import shlex
from typing import Any

import yaml


def format_option(field: str, value: Any) -> str:
    return shlex.quote(f"layout.{field}={format_yaml(value)}")


def format_yaml(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_yaml, value))}]"
    if isinstance(value, dict):
        entries = (f"{format_yaml(key)}: {format_yaml(entry)}" for key, entry in value.items())
        return f"{{{', '.join(entries)}}}"
    is_plain = isinstance(value, str) and re.fullmatch(r"\w([\w .-]*\w)?", value)
    if is_plain and isinstance(yaml.safe_load(value), str):
        return str(value)
    return json.dumps(value, ensure_ascii=False)
