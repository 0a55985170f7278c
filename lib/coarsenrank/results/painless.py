"""Translates the formula of `scoring` to Painless, by evaluating it on symbolic columns.

The script scores one document. Its `params` are:

    constants   the tables and names that the script refers to by index
    item_field  the document's field with the item id
    fields      by covariate, the document's field that holds it; "_score" is the search's score
    segment     the segment's row of parameters, or null
    candidates  by item id: `position` from 1, `_score`, and the rows `pair` and `item`, or null
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partialmethod
from typing import Any, NamedTuple

from coarsenrank.numerics.arithmetic import Arithmetic, Column
from coarsenrank.numerics.arrays import Floats
from coarsenrank.results.candidate_columns import CandidateColumns
from coarsenrank.results.distributed_scores import KEY_COLUMNS
from coarsenrank.results.scoring import BaseScorer, ImpressionScorer, Row

_CANDIDATE = "params.candidates[doc[params.item_field].value.toString()]"
POSITION_SOURCE = f"{_CANDIDATE}.position"
_PREAMBLE = """\
double toNumber(def value) {
  if (value instanceof boolean) return value ? 1.0 : 0.0;
  if (value == null) return Double.NaN;
  double number = value instanceof String ? Double.parseDouble(value) : (double) value;
  return Double.isFinite(number) ? number : Double.NaN;
}
def readField(Map doc, Map candidate, def field) {
  if (field == '_score') return candidate['_score'];
  return field == null || doc[field].size() == 0 ? null : doc[field].value;
}
double encodeLevel(Map codes, def field, def value) {
  if (field == null) return Double.NaN;
  if (value instanceof Number && value == (long) value) value = (long) value;
  String label = value == null ? '' : value.toString();
  return toNumber(codes[label.trim().isEmpty() ? '' : label]);
}
double interpolate(List table, double index) {
  if (Double.isNaN(index)) return Double.NaN;
  int lower = (int) index;
  double next = table[(int) Math.min(lower + 1, table.size() - 1)];
  return table[lower] + (next - table[lower]) * (index - lower);
}
"""


class Script(NamedTuple):
    source: str
    constants: list[Any]


def build_script(
    base: BaseScorer, impressions: ImpressionScorer, columns: CandidateColumns
) -> Script:
    """Return the script of `rank_candidates`' score. A null score is the lowest double."""
    builder = _ScriptBuilder()
    tables = base.pairs, base.segments, base.items
    pair, segment, item = (table.join_candidates(builder, builder) for table in tables)
    position = builder.assign_variable("candidate.position") - impressions.position_offset
    base_score = base.combine_rows(pair, segment, item, builder)
    score = impressions.score_candidates(base_score, builder, columns, position)
    result = f"return Double.isNaN({score}) ? -Double.MAX_VALUE : {score};"
    lines = [f"Map candidate = {_CANDIDATE};", *builder.statements, result]
    return Script(_PREAMBLE + "\n".join(lines), builder.constants)


def get_row_kind(table: Any) -> str:
    """Return "pair", "segment" or "item": what a row of a `LookupTable` describes."""
    if "rank" in table.columns:
        return "pair"
    return "item" if "item" in table.columns else "segment"


class _Variable:
    """A variable of the script. Each operation on it appends one statement."""

    __array_ufunc__ = None  # a NumPy scalar on the left defers to the reflected operator

    def __init__(self, builder: _ScriptBuilder, name: str) -> None:
        self._builder, self._name = builder, name

    def __str__(self) -> str:
        return self._name

    def _apply_operator(self, template: str, *others: Column) -> _Variable:
        return self._builder.assign_variable(template, self, *others)

    __add__ = __radd__ = partialmethod(_apply_operator, "{0} + {1}")
    __mul__ = __rmul__ = partialmethod(_apply_operator, "{0} * {1}")
    __sub__ = partialmethod(_apply_operator, "{0} - {1}")
    __rsub__ = partialmethod(_apply_operator, "{1} - {0}")
    __truediv__ = partialmethod(_apply_operator, "{0} / {1}")
    __rtruediv__ = partialmethod(_apply_operator, "{1} / {0}")
    __neg__ = partialmethod(_apply_operator, "-{0}")


class _ScriptBuilder(Arithmetic):
    """The counterpart of `LocalCandidates` for one document. Users' text goes in `constants`."""

    def __init__(self) -> None:
        self.statements: list[str] = []
        self.constants: list[Any] = []

    def assign_variable(self, template: str, *operands: Column, kind: str = "double") -> _Variable:
        name = f"v{len(self.statements)}"
        self.statements.append(
            f"{kind} {name} = {template.format(*map(_format_operand, operands))};"
        )
        return _Variable(self, name)

    def is_present(self, values: Column) -> Column:
        return self.assign_variable("!Double.isNaN({0})", values, kind="boolean")

    def where(self, condition: Column, values: Column, otherwise: Column) -> Column:
        return self.assign_variable("{0} ? {1} : {2}", condition, values, otherwise)

    def fill_missing(self, values: Column, otherwise: Column) -> Column:
        return self.assign_variable("Double.isNaN({0}) ? {1} : {0}", values, otherwise)

    def clip(self, values: Column, low: float, high: float) -> Column:
        return self.assign_variable("Math.min(Math.max({0}, {1}), {2})", values, low, high)

    def log(self, values: Column) -> Column:
        return self.assign_variable("Math.log({0})", values)

    def interpolate_table(self, table: Floats, indices: Column) -> Column:
        constant = self._add_constant(table.tolist())
        return self.assign_variable(f"interpolate({constant}, {{0}})", indices)

    def lookup_values(self, table: Any, skip_where: Column = None) -> Row:
        row = (
            "params.segment" if (kind := get_row_kind(table)) == "segment" else f"candidate.{kind}"
        )
        return {
            name: self.assign_variable(f"toNumber({row}?.get({self._add_constant(name)}))")
            for name in table.columns
            if name not in KEY_COLUMNS
        }

    def read_numbers(self, name: str) -> Column:
        field = f"params.fields[{self._add_constant(name)}]"
        return self.assign_variable(f"toNumber(readField(doc, candidate, {field}))")

    def encode_category(self, name: str, codes: Mapping[str, int]) -> Column:
        field, table = f"params.fields[{self._add_constant(name)}]", self._add_constant(codes)
        value = f"readField(doc, candidate, {field})"
        return self.assign_variable(f"encodeLevel({table}, {field}, {value})")

    def _add_constant(self, value: Any) -> str:
        self.constants.append(value)
        return f"params.constants[{len(self.constants) - 1}]"


def _format_operand(value: Column) -> str:
    if isinstance(value, _Variable):
        return str(value)
    if math.isnan(value):
        return "Double.NaN"
    if math.isinf(value):
        return "Double.POSITIVE_INFINITY" if value > 0 else "Double.NEGATIVE_INFINITY"
    return f"({float(value)!r})"
