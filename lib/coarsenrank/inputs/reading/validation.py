"""Validation of a resolved layout against the row counts of the full scan."""

from __future__ import annotations

from collections.abc import Iterator

from coarsenrank.errors import DataError, build_redactable_message
from coarsenrank.inputs.layouts import Alternatives, Impressions, Votes
from coarsenrank.inputs.layouts.base import RowLayout
from coarsenrank.inputs.layouts.columns import ROW_COLUMN, DefaultColumn, format_names, is_optional
from coarsenrank.inputs.layouts.long import LongLayout
from coarsenrank.inputs.layouts.row_validation import ValidationCounts, format_advice
from coarsenrank.inputs.reading.options import format_option
from coarsenrank.inputs.reading.resolution import ResolvedLayout, build_weight_error, sample_table

# Larger shares, beyond one or two rows, indicate a wrong layout and not isolated bad rows.
MAX_UNKNOWN_LABEL_SHARE = 0.01
REPEAT_WARNING_SHARE = 0.02
MAX_REPEAT_SHARE = 0.2
MAX_LISTED_LABELS = 10
ID_SEARCH_ROWS = 50_000


def validate_layout(resolved: ResolvedLayout, counts: ValidationCounts) -> None:
    """Raise `DataError` if the counts contradict the weight, label, id or `shown` columns."""
    layout = resolved.layout
    if not isinstance(layout, RowLayout):
        return
    if counts.diagnostic_counts["uneven_weights"] and is_optional(layout.weight):
        raise build_weight_error(str(layout.weight), "differs within a list")
    label_columns = layout.get_column_names(_get_label_role(layout))
    cell_count = (counts.total_weight or counts.rows_read) * len(label_columns)
    if isinstance(layout, Impressions):  # lists without a click were not checked for labels
        cell_count = counts.rows_used * cell_count / max(counts.rows_read, 1) / len(layout.outcomes)
    max_unknown_count = max(min(1, cell_count / 2), MAX_UNKNOWN_LABEL_SHARE * cell_count)
    if counts.diagnostic_counts["unknown_labels"] > max_unknown_count:
        raise DataError(_describe_unknown_labels(layout, counts))
    if isinstance(layout, LongLayout) and layout.repeats == "refuse":
        _validate_list_ids(resolved, layout, counts)
    if 2 * (not_shown_count := counts.dropped["choice_not_shown"]) > counts.rows_read:
        shown_option = format_option(
            "shown", [name for role in layout.item_roles for name in layout.get_column_names(role)]
        )
        raise DataError(
            f"{not_shown_count:,} of {counts.rows_read:,} rows choose an item that they do not show"
            + format_advice(counts.dropped)
            + f"; if the other columns hold only the rest of the set, set {shown_option}"
            * (not layout.has_list_cells)
        )


def list_row_warnings(
    layout: RowLayout, counts: ValidationCounts, has_partial_lists: bool, has_complete_lists: bool
) -> Iterator[str]:
    """Warn about unknown labels, repeated items and the default for `unranked`.

    A list is partial if it lacks an item of its segment, and complete otherwise.
    """
    if counts.diagnostic_counts["unknown_labels"]:
        yield _describe_unknown_labels(layout, counts, "Dropped, since ", ".")
    if missing_count := counts.diagnostic_counts["missing_times"]:
        yield (
            f"In {missing_count:,} of {counts.rows_read:,} rows, {layout.describe_columns('time')} "
            "is empty or not a time like the others. They were used without a time."
        )
    is_checked = isinstance(layout, LongLayout) and layout.repeats == "refuse"
    repeat_count = counts.diagnostic_counts["shared_id"]
    if is_checked and repeat_count > max(2, REPEAT_WARNING_SHARE * counts.rows_used):
        yield (
            f"{repeat_count:,} rows repeat an item of their list. If several lists share one value "
            f"of {layout.describe_columns('id')}, name all the columns of their id, "
            "as layout.id=[day, id]."
        )
    unranked = getattr(layout, "unranked", "ignored")
    if (
        unranked == "last"
        and isinstance(unranked, DefaultColumn)
        and counts.diagnostic_counts["unranked"]
    ):
        yield (
            "Items that a ballot leaves out were placed last on it. If they were not available, "
            "set layout.unranked=ignored."
        )
    may_be_truncated = (
        has_complete_lists
        or counts.dropped["single_item"]
        or counts.diagnostic_counts["empty_ranks"]
    )
    is_inferred = isinstance(unranked, DefaultColumn) or (unranked is None and may_be_truncated)
    if is_inferred and unranked != "last" and has_partial_lists:
        yield (
            "Items that a ranking leaves out were not compared in it. If they lost to all that it "
            "ranks, as on a ballot, set layout.unranked=last."
        )


def list_position_warnings(resolved: ResolvedLayout, counts: ValidationCounts) -> Iterator[str]:
    """Warn if positions restart within a list, as on each page or in each carousel."""
    layout, count = resolved.layout, counts.diagnostic_counts["shared_positions"]
    if count <= REPEAT_WARNING_SHARE * counts.rows_used:
        return
    advice = "If positions restart on each page, number them through the whole list"
    if isinstance(layout, Impressions) and (
        column := _find_missing_id_column(resolved, layout, str(layout.position))
    ):
        option = format_option("id", [*layout.get_column_names("id"), column])
        advice = f"Positions restart with each value of {column!r}; set {option}"
    yield f"{count:,} items share their position with another item of their list. {advice}."


def _get_label_role(layout: RowLayout) -> str:
    roles = layout.get_named_roles()
    return next(
        (role for role in ("outcome", "outcomes", "rank", "ranks", "chosen") if role in roles),
        "user",
    )


def _describe_unknown_labels(
    layout: RowLayout, counts: ValidationCounts, prefix: str = "", suffix: str = ""
) -> str:
    label_counts = sorted(counts.unknown_labels.items(), key=lambda label: (-label[1], label[0]))
    labels = ", ".join(
        f"{format_names([text])} ({count:,.0f})" for text, count in label_counts[:MAX_LISTED_LABELS]
    )
    more = " and more" * (len(label_counts) > MAX_LISTED_LABELS)
    prefix += f"these labels in {layout.describe_columns(_get_label_role(layout))} are unknown: "
    return build_redactable_message(
        prefix, labels + more, f". {_suggest_label_options(layout)}{suffix}"
    )


def _suggest_label_options(layout: RowLayout) -> str:
    if isinstance(layout, Votes):
        return (
            "Name them in layout.left_wins, layout.right_wins, layout.draws or layout.skipped; "
            "if 1 means that the left wins and 0 that it loses, set layout.labels=probability"
        )
    if isinstance(layout, Alternatives):
        return "Name each alternative in layout.alternatives, or leave the choice empty"
    if isinstance(layout, Impressions):
        return "An outcome must be yes or no, true or false, or a count"
    return "Name them in layout.last if the item comes last, or layout.skipped if it took no part"


def _validate_list_ids(
    resolved: ResolvedLayout, layout: LongLayout, counts: ValidationCounts
) -> None:
    repeat_count, mixed_user_count = (
        counts.diagnostic_counts["shared_id"],
        counts.dropped["conflicting_users"],
    )
    row_count = counts.rows_used + counts.dropped["repeated_item"] + mixed_user_count
    is_tolerated = repeat_count + mixed_user_count <= max(2, MAX_REPEAT_SHARE * row_count)
    if is_tolerated or layout.get_column_names("id") == (ROW_COLUMN,):
        return
    if mixed_user_count > repeat_count:
        problem, column = "are in a list with several users", layout.user
        alternative = "layout.user=null to ignore users"
    else:
        problem, column = (
            "repeat an item of their list",
            _find_missing_id_column(resolved, layout, layout.get_first_item_column()),
        )
        alternative = "layout.repeats=merge to keep each item's best"
    raise DataError(
        f"{max(repeat_count, mixed_user_count):,} of {counts.rows_read:,} rows {problem}, so "
        f"{layout.describe_columns('id')} does not identify a list. "
        f"Set {format_option('id', [column or 'COLUMN', *layout.get_column_names('id')])}"
        f"{'' if column else ' with the column that does'}, or {alternative}"
    )


def _find_missing_id_column(
    resolved: ResolvedLayout, layout: LongLayout, repeated: str
) -> str | None:
    """Of the columns that remove most repeats of `repeated`, find the one with the fewest lists."""
    sample, keys = sample_table(resolved.table, layout, ID_SEARCH_ROWS), layout.get_key_columns()
    row_count = sample.encode_rows().size
    repeat_count = row_count - sample.count_distinct(*keys, repeated)
    remaining = {
        name: row_count - sample.count_distinct(*keys, repeated, name) for name in resolved.ignored
    }
    list_counts = {
        name: sample.count_distinct(*keys, name)
        for name in remaining
        if remaining[name] < repeat_count / 2
    }
    usable = [name for name in list_counts if list_counts[name] <= row_count / 2]
    return min(
        usable,
        key=lambda name: (remaining[name] // (1 + repeat_count // 20), list_counts[name]),
        default=None,
    )
