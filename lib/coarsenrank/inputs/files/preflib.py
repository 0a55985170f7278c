"""PrefLib's ordinal formats (soc, soi, toc, toi), as weighted rankings in long form."""

from __future__ import annotations

import io
import re
from collections import Counter

import pyarrow as pa

from coarsenrank.errors import DataError
from coarsenrank.inputs.layouts.unranked import infer_unranked

_NAME = re.compile(r"#\s*ALTERNATIVE\s+NAME\s+(\d+)\s*:(.*)", re.IGNORECASE)
_VOTERS = re.compile(r"#\s*NUMBER\s+VOTERS\s*:\s*(\d+)", re.IGNORECASE)
_TIER = r"\d+|\{[\d,\s]*\}"
_ORDER = re.compile(rf"(\d+)\s*:\s*((?:(?:{_TIER})\s*(?:,\s*|$))*)")


def read_preflib(text: str) -> pa.Table:
    """Parse the orders. The metadata key `unranked` holds the default for `layout.unranked`."""
    lines = [line.strip() for line in io.StringIO(text, newline="")]
    if lines and lines[0].isdigit():
        lines = _convert_legacy_format(lines)
    names = _parse_names(lines)
    rows, voter_count, single_item_count = [], 0, 0
    for line_number, line in enumerate(lines, start=1):
        if line and not line.startswith("#"):
            count, tiers = _parse_order(line, line_number, names)
            voter_count += count
            single_item_count += count * (sum(len(tier) for _, tier in tiers) == 1)
            rows += [(line_number, item, rank, count) for rank, tier in tiers for item in tier]
    if not rows:
        raise DataError("the file holds no orders")
    for declared in filter(None, map(_VOTERS.match, lines)):
        if int(declared[1]) != voter_count:
            raise DataError(
                f"NUMBER VOTERS is {declared[1]}, but the orders add up to {voter_count}"
            )
    columns = map(pa.array, zip(*rows, strict=True))
    metadata = {"unranked": str(infer_unranked(single_item_count / max(voter_count, 1)))}
    return pa.table(
        list(columns), names=["ranking_id", "item", "rank", "weight"], metadata=metadata
    )


def _convert_legacy_format(lines: list[str]) -> list[str]:
    """Convert the format used until 2022: alternative count, names, totals, then orders."""
    end = int(lines[0]) + 1
    names = [f"# ALTERNATIVE NAME {line.replace(',', ':', 1)}" for line in lines[1:end]]
    # The totals are of voters, of the orders' counts and of distinct orders.
    totals = re.fullmatch(r"\d+,\s*(\d+),\s*\d+", "".join(lines[end : end + 1]))
    if totals is None:
        raise DataError(f"line {end + 1} should hold three totals, as in PrefLib's older format")
    orders = [line.replace(",", ":", 1) for line in lines[end + 1 :]]
    return ["", *names, f"# NUMBER VOTERS: {totals[1]}", *orders]


def _parse_names(lines: list[str]) -> dict[int, str]:
    names = {int(match[1]): match[2].strip() for match in map(_NAME.match, lines) if match}
    name_counts = Counter(names.values())
    # Alternatives that share a name are still different alternatives.
    return {
        key: name if name and name_counts[name] == 1 else f"{name} ({key})".strip()
        for key, name in names.items()
    }


def _parse_order(
    line: str, line_number: int, names: dict[int, str]
) -> tuple[int, list[tuple[int, list[str]]]]:
    """Return the order's voter count, and a `(rank, tied item names)` pair for each rank."""
    order = _ORDER.fullmatch(line)
    if order is None:
        raise DataError(f"line {line_number} is not a PrefLib order like '12: 3,{{1,4}},2'")
    tiers = [list(map(int, re.findall(r"\d+", tier))) for tier in re.findall(_TIER, order[2])]
    unknown = [key for tier in tiers for key in tier if key not in names]
    if names and unknown:
        raise DataError(f"line {line_number} ranks {unknown[0]}, which has no ALTERNATIVE NAME")
    named = [[names.get(key, str(key)) for key in tier] for tier in tiers]
    return int(order[1]), list(enumerate(named, start=1))
