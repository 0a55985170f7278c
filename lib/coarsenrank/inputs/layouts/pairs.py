"""Layouts in which a row compares two items."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.ids import as_text
from coarsenrank.inputs.labels import as_labels, normalize_label
from coarsenrank.inputs.layouts.base import EncodedLists, ListContext, RowBatch, RowLayout
from coarsenrank.inputs.layouts.columns import DefaultColumn, make_default
from coarsenrank.inputs.layouts.outcomes import (
    DRAW,
    LEFT,
    RIGHT,
    SKIP,
    STYLES,
    OutcomeDecoder,
    Style,
    is_draw,
)
from coarsenrank.inputs.sample import TableSample
from coarsenrank.inputs.values import (
    MISSING,
    encode_ids,
    get_value_type,
    is_text,
    map_values,
    parse_flags,
    parse_numbers,
)
from coarsenrank.likelihood.lists import ListBatch
from coarsenrank.numerics.arrays import Floats, Mask

SIDE_POSITION_CODES = np.array([[2], [3]], np.uint8)
LABEL_FIELDS = {"left_wins": LEFT, "right_wins": RIGHT, "draws": DRAW, "skipped": SKIP}


@dataclass(frozen=True)
class Pairs(RowLayout):
    """One row is a win of `winner` over `loser`, unless its flag `draw` is set."""

    winner: str = make_default("winner")
    loser: str = make_default("loser")
    draw: str | None = make_default("draw", optional=True)

    roles: ClassVar[tuple[str, ...]] = ("winner", "loser", "draw")
    item_roles = ("winner", "loser")
    sides = 2

    def _build_lists(self, batch: RowBatch) -> EncodedLists:
        pairs, items = _read_sides(self, batch)
        if self.draw is None:
            return EncodedLists(
                items, [_select_pairs(pairs, batch.context, batch.validator.is_kept)]
            )
        return EncodedLists(
            items, _split_by_outcome(pairs, np.where(_read_draws(self, batch), DRAW, LEFT), batch)
        )


@dataclass(frozen=True)
class Votes(RowLayout):
    """One row is a vote between `left` and `right`, which may be a draw.

    Attributes:
        outcome: a label, the winner's id, or the probability that the left wins.
        left_wins, right_wins, draws, skipped: custom labels, in addition to the defaults.
        labels: the style of the default labels. By default, the one that decodes most outcomes.
        scores: instead of an outcome, the left's and the right's score.
        best: whether the higher or the lower score wins.
        draw: a flag that makes the row a draw, whatever its outcome.
        position: "order" fits a side effect: the left is at position 1 and the right at 2.
    """

    left: str = make_default("left", "model_a")
    right: str = make_default("right", "model_b")
    outcome: str | None = make_default("outcome", "winner")
    left_wins: tuple[Any, ...] | None = None
    right_wins: tuple[Any, ...] | None = None
    draws: tuple[Any, ...] | None = None
    skipped: tuple[Any, ...] | None = None
    labels: Style | None = None
    scores: tuple[str, str] | None = None
    best: Literal["high", "low"] = "high"
    draw: str | None = make_default("draw", optional=True)
    position: Literal["order"] | None = None

    roles: ClassVar[tuple[str, ...]] = ("left", "right", "outcome", "scores", "draw")
    multi_column_roles = ("scores",)
    item_roles = ("left", "right")
    sides = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in LABEL_FIELDS:
            object.__setattr__(self, name, as_labels(getattr(self, name)))
        self._get_custom_labels()  # raises if a label has two meanings
        if self.scores is not None and len(self.get_column_names("scores")) != 2:
            raise ConfigError(
                "layout.scores must name two columns, the left's and the right's, not "
                f"{self.scores!r}"
            )
        if self.scores and isinstance(self.outcome, DefaultColumn):
            object.__setattr__(self, "outcome", None)
        if bool(self.scores) == bool(self.outcome):
            raise ConfigError("give exactly one of layout.outcome and layout.scores")

    def get_numeric_roles(self) -> Sequence[str]:
        return ("weight", "scores")

    def infer_options(self, sample: TableSample) -> Votes:
        if self.outcome is None or self.labels is not None:
            return self
        labels = sample.get_labels(self.outcome)
        is_left, is_right = (
            sample.compare_ids(self.outcome, side) for side in (self.left, self.right)
        )
        shares = self._decode_sample(sample, self.outcome)
        by_name = np.select([is_left, is_right], [LEFT, RIGHT], shares["names"])
        is_custom = labels.isin(list(self._get_custom_labels()))
        shares["names"] = np.where(is_custom, shares["names"], by_name)
        counts = {style: np.count_nonzero(values >= SKIP) for style, values in shares.items()}
        styles = [style for style in counts if counts[style] == max(counts.values())]
        if styles[0] == "names" and styles[1:]:
            if (conflicts := np.flatnonzero(np.abs(shares["names"] - shares[styles[1]]) > 0)).size:
                raise DataError(
                    f"the item {sample.get_text(self.outcome)[conflicts[0]].as_py()!r} in "
                    f"{self.describe_columns('outcome')} is both an item and an outcome label; set "
                    "layout.labels=names if it is the winner's id, "
                    f"or else layout.labels={styles[1]}"
                )
            # If no sampled outcome is an item id, the other rows probably hold labels too.
            styles = styles if (is_left | is_right).any() else styles[1:]
        matching = [style for style in styles if self._create_decoder(style).matches_column_names()]
        return replace(self, labels="names" if styles[0] == "names" else (matching + styles)[0])

    def _decode_sample(self, sample: TableSample, outcome: str) -> dict[Style, Floats]:
        """Return the left item's share of each sampled row, under each possible style."""
        codes, distinct = pd.factorize(sample.get_labels(outcome))
        shares = {
            style: np.append(
                self._create_decoder(style).decode_labels(pd.Series(distinct)), np.nan
            )[codes]
            for style in STYLES
        }
        values = sample.get_numbers(outcome)
        if self._are_probabilities(values):
            shares["probability"][(values > 0) & (values < 1)] = DRAW
        else:
            del shares["probability"]
        return shares

    def _are_probabilities(self, outcomes: Floats) -> bool:
        """Whether to read numbers as probabilities. 0 and 1 alone may index the winner."""
        custom_labels = self._get_custom_labels()
        return bool(
            ((outcomes > 0) & (outcomes < 1)).any()
            or self._create_decoder("probability").is_named_after_side()
            or LEFT in (custom_labels.get("1"), custom_labels.get("true"))
            or RIGHT in (custom_labels.get("0"), custom_labels.get("false"))
        )

    def _build_lists(self, batch: RowBatch) -> EncodedLists:
        pairs, items = _read_sides(self, batch)
        shares = (
            self._compare_scores(batch)
            if self.scores
            else self._decode_outcomes(batch, pairs, items)
        )
        if self.draw is not None:
            shares = np.where(_read_draws(self, batch), DRAW, shares)
        batch.validator.drop_masked(shares == SKIP, "skipped")
        is_unknown = np.isnan(shares)
        if self.outcome is not None:
            batch.validator.record_unknown_labels(batch.table["outcome"], is_unknown)
        batch.validator.drop_masked(is_unknown, "bad_outcome")
        if self.position is not None:
            pairs = replace(
                pairs, position_codes=np.broadcast_to(SIDE_POSITION_CODES, pairs.items.shape)
            )
        return EncodedLists(items, _split_by_outcome(replace(pairs, side=1), shares, batch))

    def _get_custom_labels(self) -> dict[str, float]:
        custom_labels: dict[str, float] = {}
        for field, share in LABEL_FIELDS.items():
            for label in getattr(self, field) or ():
                if custom_labels.setdefault(normalize_label(label), share) != share:
                    raise ConfigError(f"the outcome label {label!r} is given two meanings")
        return custom_labels

    def _create_decoder(self, style: Style) -> OutcomeDecoder:
        return OutcomeDecoder(
            style, self._get_custom_labels(), self.left, self.right, str(self.outcome)
        )

    def _compare_scores(self, batch: RowBatch) -> Floats:
        left, right = (
            parse_numbers(column, self.describe_columns("scores"))
            for column in batch.get_columns("scores")
        )
        return (1 + np.sign(left - right if self.best == "high" else right - left)) / 2

    def _decode_outcomes(self, batch: RowBatch, pairs: ListBatch, items: pa.Array) -> Floats:
        column, description = batch.table["outcome"], self.describe_columns("outcome")
        decoder = self._create_decoder(self.labels or "left_right")
        if (
            self.labels == "probability"
            and pa.types.is_floating(column.type)
            and not self._get_custom_labels()
        ):
            return decoder.decode_probabilities(parse_numbers(column, description))
        shares = map_values(column, decoder.decode_labels, np.nan, description)
        if not np.isnan(shares).any() and self.labels != "names":
            return shares
        codes = {item: code for code, item in enumerate(as_text(items.to_pylist()))}

        def encode_items(labels: pd.Series) -> list[int | None]:
            texts = as_text(labels)
            return [
                None if normalize_label(text) in decoder.custom_labels else codes.get(text)
                for text in texts
            ]

        winner_codes = map_values(column, encode_items, np.nan, description)
        by_name = np.select([winner_codes == side for side in pairs.items], [LEFT, RIGHT], np.nan)
        preferred, fallback = (by_name, shares) if self.labels == "names" else (shares, by_name)
        return np.where(np.isnan(preferred), fallback, preferred)


def _read_sides(layout: RowLayout, batch: RowBatch) -> tuple[ListBatch, pa.Array]:
    """Return each row as a win of its first item, and the distinct items."""
    roles, row_count = layout.item_roles, batch.table.num_rows
    codes, items = encode_ids(
        [batch.table[role] for role in roles], layout.describe_columns(*roles)
    )
    sides = codes.reshape(2, row_count)
    batch.validator.drop_masked((sides == MISSING).any(axis=0), "missing_item")
    batch.validator.drop_masked(sides[0] == sides[1], "self_comparison")
    if any(column.lengths is not None for column in batch.entry_values):
        raise DataError("the controls and scores of a side cannot be arrays")
    side_values = [np.broadcast_to(column.values, (2, row_count)) for column in batch.entry_values]
    values = np.array(side_values) if side_values else None
    return ListBatch(sides, depth=1, values=values), items


def _read_draws(layout: RowLayout, batch: RowBatch) -> Mask:
    """Return the mask of draws, from a flag or from a label in a column such as `method`."""
    column, description = batch.table["draw"], layout.describe_columns("draw")
    is_draw_row = parse_flags(column, description) > 0
    if is_text(get_value_type(column.type)):
        is_draw_row |= (
            map_values(column, lambda text: text.map(normalize_label).map(is_draw), 0, description)
            > 0
        )
    return is_draw_row


def _split_by_outcome(
    pairs: ListBatch, shares: Floats, batch: RowBatch
) -> list[tuple[ListBatch, ListContext]]:
    """Split into left wins, right wins and draws. A share of 0.8 is 0.6 wins + 0.4 draws."""
    is_kept, is_swapped = batch.validator.is_kept, shares < DRAW
    reversed_arrays: dict[str, Any] = {
        name: array[..., ::-1, :] for name, array in pairs.arrays.items()
    }
    one_tier = np.broadcast_to(np.array([[2], [0]], np.uint8), pairs.items.shape)
    draws, contexts = replace(pairs, depth=2, tier_sizes=one_tier), [batch.context] * 2
    is_win, is_draw_row = is_kept & (shares != DRAW), is_kept & (shares != LEFT) & (shares != RIGHT)
    if (is_win & is_draw_row).any():
        win_share = np.abs(2 * shares - 1)
        counts = 1 if batch.context.counts is None else batch.context.counts
        contexts = [
            batch.context._replace(counts=counts * share) for share in (win_share, 1 - win_share)
        ]
    return [
        _select_pairs(pairs, contexts[0], is_win & ~is_swapped),
        _select_pairs(
            replace(pairs, **reversed_arrays, side=-pairs.side), contexts[0], is_win & is_swapped
        ),
        _select_pairs(draws, contexts[1], is_draw_row),
    ]


def _select_pairs(
    pairs: ListBatch, context: ListContext, rows: Mask
) -> tuple[ListBatch, ListContext]:
    selection = slice(None) if rows.all() else np.flatnonzero(rows)
    return pairs.select_lists(selection), context.select_rows(selection)
