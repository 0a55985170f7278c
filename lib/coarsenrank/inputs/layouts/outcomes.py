"""Decode the outcome labels of votes.

Labels are decoded by style, since one can be ambiguous: `A` is left with `B`, and away with `H`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from coarsenrank.inputs.labels import normalize_label, split_words
from coarsenrank.numerics.arrays import Floats

# The left item's share of a win. SKIP marks a vote to drop.
LEFT, DRAW, RIGHT, SKIP = 1.0, 0.5, 0.0, -1.0

Style = Literal[
    "names", "left_right", "home_away", "white_black", "1x2", "win_loss", "score", "probability"
]


class StyleLabels(NamedTuple):
    """Space-separated labels of each result, and the words in column names for each side."""

    left: str
    right: str
    draw: str = ""
    left_words: str = ""
    right_words: str = ""


_HOME_AWAY = "home host", "away visitor visiting road guest"
STYLES: dict[Style, StyleLabels] = {
    "names": StyleLabels("left model_a", "right model_b"),
    "left_right": StyleLabels("left a model_a l first", "right b model_b r second"),
    "home_away": StyleLabels("h home home_win", "a away away_win", "d x", *_HOME_AWAY),
    "white_black": StyleLabels("white", "black", "", "white", "black"),
    "1x2": StyleLabels("1", "2", "x", *_HOME_AWAY),
    "win_loss": StyleLabels("w win won", "l loss lost lose", "d t"),
    "score": StyleLabels("", "", "", "home host white", f"{_HOME_AWAY[1]} black"),
    "probability": StyleLabels("true yes", "false no"),
}
# These styles give the result of one side: the left, unless the column's name says otherwise.
ONE_SIDED_STYLES = ("win_loss", "probability")
_DRAW = re.compile(r"(tie|tied|draw|drawn)([^a-z].*)?|both_?bad|both_?good")
_NUMBER = r"(\d+(?:\.\d+)?)"


def is_draw(label: str) -> bool:
    return _DRAW.fullmatch(label) is not None


@dataclass(frozen=True)
class OutcomeDecoder:
    """Decodes the labels of one `style`, and the user's `custom_labels`.

    Attributes:
        left, right, outcome: the names of the table's columns.
    """

    style: Style
    custom_labels: dict[str, float]
    left: str
    right: str
    outcome: str

    def decode_labels(self, labels: pd.Series) -> Floats:
        """Return the left item's share of a win for each label, or NaN if it is unknown."""
        if self.style != "probability":
            return np.array([self._decode_label(normalize_label(label)) for label in labels], float)
        # Probabilities may all be distinct, so they are parsed in one vectorized call.
        shares = self.decode_probabilities(pd.to_numeric(labels, errors="coerce").to_numpy(float))
        is_label = np.isnan(shares) | np.isin(shares, (LEFT, DRAW, RIGHT))
        shares[is_label] = [
            self._decode_label(normalize_label(label)) for label in labels[is_label]
        ]
        return shares

    def decode_probabilities(self, probabilities: Floats) -> Floats:
        return self._orient_share(
            np.where((probabilities >= 0) & (probabilities <= 1), probabilities, np.nan)
        )

    def is_named_after_side(self) -> bool:
        """Whether the outcome column's name, such as `home_win`, identifies one side."""
        return self._has_side_word(0) != self._has_side_word(1)

    def _decode_label(self, label: str) -> float:
        if label in self.custom_labels:
            return self.custom_labels[label]
        column_labels = {normalize_label(self.left): LEFT, normalize_label(self.right): RIGHT}
        default_share = column_labels.get(
            label, float(self._orient_share(self._decode_default_label(label)))
        )
        share = DRAW if is_draw(label) else default_share
        # Numbers have no fixed meaning, so a custom label for a side disables the default number.
        return np.nan if label.isdigit() and share in self.custom_labels.values() else share

    def _decode_default_label(self, label: str) -> float:
        style_labels = STYLES[self.style]
        for share, labels in {
            LEFT: style_labels.left,
            RIGHT: style_labels.right,
            DRAW: style_labels.draw,
        }.items():
            if label in labels.split():
                return share
        if (
            self.style == "probability"
            and 0 <= (probability := pd.to_numeric(label, "coerce")) <= 1
        ):
            return float(probability)
        score = re.sub("1/2|½", "0.5", label).replace("_", "")
        if self.style == "score" and (match := re.fullmatch(f"{_NUMBER}[-–:]{_NUMBER}", score)):
            return (1 + np.sign(float(match[1]) - float(match[2]))) / 2
        return np.nan

    def _orient_share(self, share: float | Floats) -> Floats:
        """Reverse `share` if the names show that `layout.left` is the away or black side."""
        style_labels = STYLES[self.style]
        if self.style in ONE_SIDED_STYLES:
            is_reversed = self._has_side_word(1) and not self._has_side_word(0)
        else:
            is_reversed = _has_any_word(self.left, style_labels.right_words) or _has_any_word(
                self.right, style_labels.left_words
            )
        return np.asarray(1 - share if is_reversed else share)

    def _has_side_word(self, side: int) -> bool:
        """Whether the outcome column's name has a word that is unique to this side's column."""
        columns = [set(split_words(name)) for name in (self.left, self.right)]
        return bool((columns[side] - columns[1 - side]) & set(split_words(self.outcome)))

    def matches_column_names(self) -> bool:
        return any(
            _has_any_word(name, STYLES[self.style].left_words) for name in (self.left, self.right)
        )


def _has_any_word(name: str, keywords: str) -> bool:
    return not set(split_words(name)).isdisjoint(keywords.split())
