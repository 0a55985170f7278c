"""Normalize the case and punctuation of column names and labels."""

from __future__ import annotations

import re

# The null markers of spreadsheets, databases and chess programs.
NULL_LABELS = frozenset({"na", "n/a", "nan", "null", "\\n", "-", "*"})


def normalize_label(label: object) -> str:
    """Convert `Model A` to `model_a`, and 1.0 to `1`."""
    return "_".join(str(label).casefold().split()).removesuffix(".0")


def as_labels(labels: object) -> tuple | None:
    """Convert one label or a collection of labels to a tuple. None stays None."""
    if labels is None:
        return None
    return tuple(labels) if isinstance(labels, tuple | list | set) else (labels,)


def split_words(name: str) -> list[str]:
    """Split `homeTeam2`, `Home team 2` or `home.team_2` into home, team and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"\d+(?:st|nd|rd|th)\b|\d+|[^\W\d_]+", spaced.casefold().replace("_", " "))
