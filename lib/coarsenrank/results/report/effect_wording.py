"""Words an effect on the log odds as a percentage, for a stated change in its column."""

import math
import re
from typing import NamedTuple

from coarsenrank.inputs.layouts.events import LEVELS
from coarsenrank.results.fit_result import Summary

# A column is a price only if its name has no other words: `price_rank` and `log_price_z` are not.
_PRICE_NAME = re.compile(
    r"(?:(?P<prefix>log2|log10|log|ln)_?)?"
    r"(?:(?:current|item|list|product|sale|unit)_?)?price(?:_?(?:cents|eur|gbp|usd))?"
    r"(?:_?(?P<suffix>log2|log10|log|ln))?",
    re.IGNORECASE,
)
_LOG_BASES = {"log": math.e, "ln": math.e, "log2": 2, "log10": 10}
PRICE_INCREASE = 0.1
# A step is the power of ten nearest to 1 whose effect on the log odds is in this range.
MIN_STEP_EFFECT, MAX_STEP_EFFECT = 0.01, 2.0
MAX_LOG_ODDS = 20.0


class CovariateStep(NamedTuple):
    """A change of `size` in a numeric column. `note` defines it, unless `text` does."""

    size: float
    text: str
    note: str = ""


def choose_step(name: str, magnitude: float, mean: float | None, is_flag: bool) -> CovariateStep:
    """`magnitude` is the largest plausible absolute effect per unit of the column `name`."""
    if is_flag:
        return CovariateStep(1, f"{name}, yes against no")
    if match := _PRICE_NAME.fullmatch(name.rpartition(".")[2].replace(" ", "_")):
        text = f"{PRICE_INCREASE:.0%} dearer"
        if logarithm := match["prefix"] or match["suffix"]:
            size = math.log(1 + PRICE_INCREASE, _LOG_BASES[logarithm.lower()])
            return CovariateStep(size, text, f"{name} higher by {_format_number(size)}")
        if mean is not None and mean > 0:
            size = PRICE_INCREASE * mean
            note = f"{name} higher by {_format_number(size)}, from its mean {_format_number(mean)}"
            return CovariateStep(size, text, note)
    exponent = 0
    if 0 < magnitude < MIN_STEP_EFFECT:
        exponent = math.ceil(math.log10(MIN_STEP_EFFECT / magnitude))
    elif MAX_STEP_EFFECT < magnitude < math.inf:
        exponent = math.floor(math.log10(MAX_STEP_EFFECT / magnitude))
    return CovariateStep(10.0**exponent, f"{name} higher by {_format_number(10.0**exponent)}")


def describe_outcome(summary: Summary) -> str:
    """Name the event whose odds the effects change: the layout's weakest outcome."""
    if summary.layout["kind"] == "events":
        outcomes = summary.layout.get("levels") or LEVELS
    else:
        outcomes = summary.reading.get("columns", {}).get("outcomes", ())[::-1]
    weakest = next(iter(outcomes), "")
    return "a click" if "click" in weakest.lower() else "being chosen"


def format_odds_change(log_odds: float) -> str:
    """Return a phrase such as "12% lower", which precedes "odds"."""
    change = _format_percent_change(log_odds)
    return "the same" if change == "0%" else f"{change[1:]} {'higher' if log_odds > 0 else 'lower'}"


def format_odds_interval(low: float, high: float) -> str:
    """Return "" without an interval."""
    return f"{_format_percent_change(low)} to {_format_percent_change(high)}" if low < high else ""


def _format_percent_change(log_odds: float) -> str:
    percent = max(100 * math.expm1(min(log_odds, MAX_LOG_ODDS)), -99.9)
    decimals = 0 if abs(percent) >= 0.95 and percent > -99 else 1
    return f"{percent:+,.{decimals}f}%" if round(percent, decimals) else "0%"


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e15 else f"{value:.3g}"
