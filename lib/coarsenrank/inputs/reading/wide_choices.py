"""Infers the alternatives, controls and availability flags of the `Alternatives` layout."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.errors import DataError, build_redactable_message
from coarsenrank.inputs.amounts import parse_amounts
from coarsenrank.inputs.ids import as_text
from coarsenrank.inputs.labels import split_words
from coarsenrank.inputs.layouts.alternatives import INFERRED, Alternatives, split_column_name
from coarsenrank.inputs.layouts.columns import find_column, format_names, make_default
from coarsenrank.inputs.reading.options import format_option
from coarsenrank.inputs.reading.role_inference import AVAILABLE, OUTCOME, is_name_match
from coarsenrank.inputs.sample import TableSample
from coarsenrank.inputs.values import parse_flags
from coarsenrank.mappings import build_dataclass

# By variable, the column of each alternative.
Variables = dict[str, dict[str, str]]

MAX_ALTERNATIVES = 100
MIN_MATCHED_SHARE = 0.5
# `option_a` may select the columns `price_a` and `time_a`.
_CODE_PREFIX = r"(?i)^(choice|option|alternative|alt)([ _]|(?=\d))"
_SIDE = re.compile(r"\d+|[a-z]|left|right|first|second|third|home|away|white|black")
# These variables describe the choice or identify the item, so they are no default controls.
_NOT_CONTROL = re.compile(
    r"(.* )?(choice|chosen|selected|rank|position|score|goals?|points"
    r"|id|item|option|alt(ernative)?)( .*)?"
)


def detect_alternatives(
    requested: Mapping[str, Any], sample: TableSample, error: DataError
) -> Alternatives | None:
    """Return the layout, if the values of a choice column are part of other columns' names.

    `error` tells why no other layout fits. If this one only may, it is raised with the option.
    """
    if not requested.keys() <= {field.name for field in fields(Alternatives)}:
        return None
    layout = build_dataclass(Alternatives, requested, "layout")
    name = make_default(layout.chosen, *getattr(layout.chosen, "aliases", ()), optional=True)
    if (chosen := find_column(name, sample.columns, "chosen")) is None:
        for column in sample.columns:
            found = _find_alternatives(column, sample).values()
            if not _are_sides(found) and sample.count_distinct(column) > 1:
                raise DataError(
                    f"other columns are named after the values of column {column!r}. If it holds "
                    f"each row's choice, set {format_option('chosen', column)}"
                )
        return None
    names = _find_alternatives(chosen, sample).values()
    if _find_flagged_alternatives(sample) or not _are_sides(names):
        return infer_alternatives(layout, sample)
    if names:  # `image_a` and `image_b` may hold the items
        raise DataError(
            f"{error}. To rank the alternatives {format_names(list(names), 5)} themselves, with "
            "their columns as controls, set layout.kind=alternatives"
        )
    return None


def infer_alternatives(layout: Alternatives, sample: TableSample) -> Alternatives:
    """Fill the fields that the user left unset, and expand the names of controls to columns."""
    chosen = str(find_column(layout.chosen, sample.columns, "chosen"))
    if layout.alternatives is None:
        if not (names_by_code := _find_alternatives(chosen, sample)):
            raise _build_code_error(chosen, sample)
        layout = replace(layout, alternatives=names_by_code)
    names = list(layout.get_names_by_code().values())
    variables = _group_columns([name for name in sample.columns if name != chosen], names)
    flags = [
        columns
        for variable, columns in variables.items()
        if is_name_match(AVAILABLE, variable) and all(map(sample.is_flag, columns.values()))
    ]
    available = layout.available
    if available == (INFERRED,):
        available = tuple(flags[0].values()) if flags else None
    complete = {
        variable: tuple(columns[name] for name in names)
        for variable, columns in variables.items()
        if len(columns) == len(names)
    }
    controls, features = layout.controls, layout.features
    if not isinstance(features, dict):
        features = {name: _get_control_columns(name, complete) for name in features or ()}
    used = {*(available or ()), *(name for names in features.values() for name in names)}
    if controls is None:
        controls = {
            variable: columns
            for variable, columns in complete.items()
            if set(columns).isdisjoint(used) and _is_control(variable, columns, sample)
        }
    elif controls and not isinstance(controls, dict):
        controls = {name: _get_control_columns(name, complete) for name in controls}
    return replace(layout, available=available, controls=controls, features=features)


def _find_alternatives(chosen: str, sample: TableSample) -> dict[str, str]:
    """Return the names by code, if some variable has a column for most sampled choices."""
    labels = sample.get_labels(chosen).dropna()
    if not 0 < labels.nunique() <= MAX_ALTERNATIVES:
        return {}
    texts = pd.Series(sample.get_text(chosen).to_pylist(), dtype=object)[labels.index]
    codes = texts.str.strip().str.removesuffix(".0").groupby(labels).transform("first")
    choices = codes.str.replace(_CODE_PREFIX, "", regex=True)
    names = _complete_alternatives(
        choices.value_counts(normalize=True).to_dict(),
        [name for name in sample.columns if name != chosen],
    )
    codes_by_name = dict(zip(choices, codes, strict=True))
    return {codes_by_name.get(name, name): name for name in names}


def _complete_alternatives(shares: dict[str, float], columns: list[str]) -> list[str]:
    """Return the chosen names of `shares` that have columns, and those that were never chosen."""
    variables = {
        variable: members
        for variable, members in _group_columns(columns, list(shares)).items()
        if sum(map(shares.__getitem__, members)) > MIN_MATCHED_SHARE
    }
    names = {"_".join(split_words(name)): name for one in variables.values() for name in one}
    # With the roles swapped, the keys are the names of each variable's alternatives.
    keys = [list(_group_columns(columns, [variable])) for variable in variables]
    shared = [key for key in keys[0] if all(key in other for other in keys)] if keys else []
    found = [names.get(key, key) for key in dict.fromkeys([*shared, *names])]
    # With choices from 0 and columns from 1, equal numbers are different alternatives.
    is_shifted = "0" in shares and "0" not in found and not shares.keys() >= set(found)
    return found if len(found) > 1 and not is_shifted else []


def _are_sides(names: Iterable[str]) -> bool:
    """Whether all `names` tell only a slot, such as `a`, `2` or `left`, and not what was in it."""
    return all(is_name_match(_SIDE, name) for name in names)


def _find_flagged_alternatives(sample: TableSample) -> list[str]:
    """Return the names in availability flags such as `TRAIN_AV`, if there are several."""
    words = {word for name in sample.columns for word in split_words(name)}
    flags = _group_columns(sample.columns, list(filter(AVAILABLE.fullmatch, sorted(words))))
    return list(flags) if len(flags) > 1 else []


def _build_code_error(chosen: str, sample: TableSample) -> DataError:
    codes = sorted(sample.get_labels(chosen).dropna().unique())
    names = _match_codes(chosen, codes, sample)
    return DataError(
        f"the values of column {chosen!r} are not part of other columns' names. Map each to its "
        f"alternative; {'if this order is right' if names else 'for example'}, set "
        "layout.kind=alternatives and "
        + format_option("alternatives", names or {"1": "bus", "2": "car"})
    )


def _match_codes(chosen: str, codes: list[str], sample: TableSample) -> dict[str, str] | None:
    """Suggest a name for each numeric code: one that is available whenever it is chosen."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    names = _find_flagged_alternatives(sample)
    codes = [code for code in codes if code.isdigit()][-len(names) :]
    if not names or len(codes) < len(names):
        return None
    variables = _group_columns(sample.columns, names)
    flags = next(columns for name, columns in variables.items() if is_name_match(AVAILABLE, name))
    # Ties go to the order of the last variable's columns.
    names = list([columns for columns in variables.values() if len(columns) == len(names)][-1])
    labels, order = sample.get_labels(chosen).to_numpy(), np.arange(len(names))
    conflicts = [
        [
            np.count_nonzero((labels == code) & (sample.get_numbers(flags[name]) == 0))
            for name in names
        ]
        for code in codes
    ]
    indices = linear_sum_assignment(np.array(conflicts) - np.equal.outer(order, order) / 1000)[1]
    return dict(zip(codes, as_text(np.take(names, indices)), strict=True))


def _group_columns(columns: Sequence[str], alternatives: Sequence[str]) -> Variables:
    variables: Variables = defaultdict(dict)
    for column in columns:
        if match := split_column_name(column, alternatives):
            variables[match[0]][match[1]] = column
    return variables


def _is_control(variable: str, columns: Sequence[str], sample: TableSample) -> bool:
    """Whether most values are numbers or flags. Then any other value is an error."""
    if any(is_name_match(pattern, variable) for pattern in (_NOT_CONTROL, OUTCOME, AVAILABLE)):
        return False
    texts = pa.chunked_array(
        sample.get_text(name).filter(pa.array(sample.get_labels(name).notna())) for name in columns
    )
    is_invalid = np.isnan(np.fmin(parse_amounts(texts, variable), parse_flags(texts, variable)))
    if 2 * is_invalid.sum() >= is_invalid.size:
        return False
    if is_invalid.any():
        raise DataError(
            build_redactable_message(
                f"the columns {format_names(columns)} hold numbers and ",
                format_names([texts[int(is_invalid.argmax())].as_py()]),
                "; correct that value, or list the other controls in layout.controls",
            )
        )
    return True


def _get_control_columns(name: str, complete: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    if (columns := complete.get("_".join(split_words(name)))) is None:
        raise DataError(
            f"the control {name!r} does not have a column for every alternative; choose from "
            f"{format_names(list(complete))}, or list them as layout.controls={{{name}: [...]}}"
        )
    return columns
