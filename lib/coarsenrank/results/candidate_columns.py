"""Finds the role of each column of the candidates, from the layout of the ranking's log."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.layouts.columns import find_column, format_names, make_default
from coarsenrank.inputs.segments import format_segment
from coarsenrank.results.fit_result import FitResult

# The layout's roles that `Scorer.score_items` takes as keywords.
COVARIATE_ROLES = ("controls", "features", "time", "position_by", "position")


@dataclass(frozen=True)
class CandidateColumns:
    """The names of the candidates' columns, by role.

    Attributes:
        lists: the columns that together identify a list.
        controls: for each fitted control or feature that the candidates have, its column.
    """

    item: str
    segment: Sequence[str] = ()
    lists: Sequence[str] = ()
    position: str | None = None
    position_by: str | None = None
    time: str | None = None
    controls: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_ranking(cls, ranking: FitResult, columns: Sequence[str]) -> CandidateColumns:
        layout, coefficients = ranking.summary.layout, ranking.coefficients

        def find_role(role: str, *aliases: str, required: bool = False) -> Any:
            return _find_column(columns, role, [*get_role_names(layout, role), *aliases], required)

        segment = []
        if ranking.is_segmented:
            names = get_role_names(layout, "segment")
            aliases = ["segment"] * (len(names) == 1)
            segment = [_find_column(columns, "segment", [name, *aliases], True) for name in names]
        id_columns = [] if layout["kind"] == "events" else _find_id_columns(layout, columns)
        controls = {
            name: _find_column(columns, "controls", _list_control_aliases(layout, name))
            for name in (*coefficients.slopes, *coefficients.prior_slopes, *coefficients.categories)
        }
        return cls(
            item=find_role("item", "item", "item_id", required=True),
            segment=segment,
            lists=id_columns + segment if id_columns else [],
            position=find_role("position", "position") if len(ranking.positions) else None,
            position_by=find_role("position_by") if coefficients.curves else None,
            time=find_role("time") if coefficients.ages else None,
            controls={name: column for name, column in controls.items() if column},
        )

    @classmethod
    def for_reranking(
        cls, ranking: FitResult, columns: Sequence[str], list_id: str | None = None
    ) -> CandidateColumns:
        """Without a list id each segment is one list. The position breaks ties in any ranking."""
        roles, layout = cls.from_ranking(ranking, columns), ranking.summary.layout
        # A feature takes over from the site's order, so without it unseen pairs would have neither.
        for name in list_features(ranking):
            _find_column(columns, "features", _list_control_aliases(layout, name), required=True)
        id_columns = _find_id_columns(layout, columns)
        if list_id is not None:
            id_columns = [_find_column(columns, "id", [list_id], required=True)]
        position_names = [*get_role_names(layout, "position"), "position"]
        return replace(
            roles,
            lists=[*id_columns, *roles.segment],
            position=_find_column(columns, "position", position_names),
        )

    @classmethod
    def for_request(cls, ranking: FitResult, covariates: Sequence[str]) -> CandidateColumns:
        """Resolve the names of one request's covariates. Its items and segment come separately."""
        check_covariate_names(ranking.summary.layout, covariates)
        names = ["item", *get_role_names(ranking.summary.layout, "segment"), *covariates]
        return cls.for_reranking(ranking, list(dict.fromkeys(names)))


def get_role_names(layout: dict[str, Any], role: str) -> list[str]:
    """Return the column names that `layout`, a `Summary.layout`, has for `role`."""
    configured = layout.get(role) or []
    return [configured] if isinstance(configured, str) else list(configured)


def format_request_segment(layout: dict[str, Any], segment: Any) -> Any:
    """Return the label of one request's `segment`, which may be a tuple of one value per column."""
    if not (names := get_role_names(layout, "segment")):
        if segment is not None:
            raise ConfigError(f"the ranking has no segments; remove segment={segment!r}")
        return None
    values = segment if isinstance(segment, tuple | list) else [segment]
    if segment is None or len(values) != len(names):
        raise ConfigError(
            f"segment must have one value for each of {format_names(names)}, not {segment!r}"
        )
    normalize = bool(layout.get("normalize_segments"))
    return format_segment(values if len(values) > 1 else values[0], normalize)


def list_features(ranking: FitResult) -> list[str]:
    coefficients = ranking.coefficients
    return [name for name in coefficients.prior_slopes if name not in coefficients.slopes]


def list_covariate_names(layout: dict[str, Any]) -> list[str]:
    names = [name for role in COVARIATE_ROLES for name in get_role_names(layout, role)]
    return list(dict.fromkeys([*names, "position"]))


def check_covariate_names(layout: dict[str, Any], names: Sequence[str]) -> None:
    """Reject a name that is not in `layout`. One that had no effect in this fit is valid."""
    known = list_covariate_names(layout)
    aliases = [alias for name in known for alias in _list_control_aliases(layout, name)]
    for name in names:
        if _find_column([name], "controls", aliases) is None:
            raise ConfigError(f"unknown covariate {name!r}; the ranking has {format_names(known)}")


def _list_control_aliases(layout: dict[str, Any], name: str) -> list[str]:
    """A control that the layout renames from one column also goes by that column's name."""
    mappings = (layout.get(role) for role in ("controls", "features"))
    columns: list[str] = next(
        (one[name] for one in mappings if isinstance(one, dict) and name in one), []
    )
    return [name, *columns] if len(columns) == 1 else [name]


def _find_id_columns(layout: dict[str, Any], columns: Sequence[str]) -> list[str]:
    """Return the columns of the layout's list id, or none unless all are present."""
    found = [_find_column(columns, "id", [name]) for name in get_role_names(layout, "id")]
    return found if all(found) else []


def _find_column(
    columns: Sequence[str], role: str, names: Sequence[str], required: bool = False
) -> Any:
    """Return the first of `names` that is in `columns`, as it is spelled there, or None."""
    # A nested field such as items.price may be a top-level column of the candidates.
    leaf_names = [name.rpartition(".")[2] for name in names]
    found = names and find_column(make_default(*names, *leaf_names, optional=True), columns, role)
    if required and not found:
        raise DataError(
            f"the candidates need a column {names[0]!r}; they have {format_names(columns)}"
        )
    return str(found) if found else None
