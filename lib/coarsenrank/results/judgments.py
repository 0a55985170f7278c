"""Exports graded relevance judgments for trec_eval, Quepid and OpenSearch's `_rank_eval`."""

from __future__ import annotations

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from numbers import Real
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TextIO
from urllib.parse import quote

import pandas as pd

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.ids import as_text
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.streaming import iterate_rows
from coarsenrank.results.writing import is_formula, open_atomic_writer

FORMATS = ("qrels", "quepid", "opensearch")
MAX_GRADE = 3
DEFAULT_MIN_APPEARANCES = 10
DEFAULT_INDEX = "products"
_TEMPLATE_ID = "search"


class QueryJudgments(NamedTuple):
    """`grades` are by item id, best first."""

    query: str
    grades: dict[str, int]


@dataclass
class JudgmentCounts:
    """What `export_judgments` wrote. `dropped` counts the other pairs, by reason."""

    query_count: int = 0
    pair_count: int = 0
    dropped: dict[str, int] = field(default_factory=dict)


def export_judgments(
    ranking: FitResult, path: Path, format: str, min_appearances: float, index: str
) -> JudgmentCounts:
    """See `Ranking.export_judgments`. The rows are streamed, so a ranking of any size works."""
    writers: dict[str, Callable[[Iterable[QueryJudgments], TextIO], None]] = {
        "qrels": _write_qrels,
        "quepid": _write_quepid,
        "opensearch": partial(_write_rank_eval, index=index),
    }
    if format not in writers:
        raise ConfigError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if not (isinstance(min_appearances, Real) and 0 <= float(min_appearances) < math.inf):
        raise ConfigError(f"min_appearances must be a number from 0, not {min_appearances!r}")
    if not ranking.is_segmented:
        raise ConfigError(
            "judgments are by query, but the ranking has no segments; set layout.segment to the "
            "log's query column"
        )
    counts, rows = JudgmentCounts(), iterate_rows(_select_pairs(ranking, min_appearances))
    with open_atomic_writer(path) as file, io.TextIOWrapper(file, "utf-8", newline="") as text:
        writers[format](_grade_queries(rows, counts), text)
        if not counts.pair_count:
            raise DataError(
                f"no query has two items with min_appearances = {min_appearances:g} or more "
                "appearances; lower it, or fit a longer log"
            )
    remaining_count = ranking.summary.item_count - counts.pair_count - sum(counts.dropped.values())
    if remaining_count:
        counts.dropped["few_appearances"] = remaining_count
    return counts


def _select_pairs(ranking: FitResult, min_appearances: float) -> Any:
    """Return the segment, item and score of the pairs with enough evidence, in rank order."""
    columns = ["segment", "item", "score"]
    if table := ranking.distributed_scores:
        rows = table.frame.where(table.frame["appearances"] >= min_appearances)
        return rows.orderBy("segment", "rank", "item").select(*columns)
    return ranking.scores.loc[ranking.scores["appearances"] >= min_appearances, columns]


def _grade_queries(
    rows: Iterable[tuple[Any, ...]], counts: JudgmentCounts
) -> Iterator[QueryJudgments]:
    """The best item has MAX_GRADE, and another one grade less for each halving of its strength."""
    for segment, group in groupby(rows, itemgetter(0)):
        _, items, scores = zip(*group, strict=True)
        if len(items) == 1:  # a grade is relative
            counts.dropped["only_item_of_query"] = counts.dropped.get("only_item_of_query", 0) + 1
            continue
        grades = [
            0 if pd.isna(score) else max(0, MAX_GRADE - int((scores[0] - score) / math.log(2)))
            for score in scores
        ]
        counts.query_count += 1
        counts.pair_count += len(items)
        yield QueryJudgments(as_text([segment])[0], dict(zip(as_text(items), grades, strict=True)))


def _write_qrels(queries: Iterable[QueryJudgments], file: TextIO) -> None:
    """Whitespace separates the fields and # starts a comment, so both are percent-encoded."""
    encode_id = partial(re.compile(r"[\s\x00-\x1f%]|^#").sub, lambda match: quote(match[0]))
    for query, grades in queries:
        query_id = encode_id(query)
        file.writelines(
            f"{query_id} 0 {encode_id(item)} {grade}\n" for item, grade in grades.items()
        )


def _write_quepid(queries: Iterable[QueryJudgments], file: TextIO) -> None:
    """A space keeps a spreadsheet from evaluating a formula. Quepid trims it on import."""

    def escape_formula(text: str) -> str:
        return f" {text}" if is_formula(text) else text

    writer = csv.writer(file)
    writer.writerow(["query", "docid", "rating"])
    for query, grades in queries:
        query_text = escape_formula(query)
        writer.writerows(
            (query_text, escape_formula(item), grade) for item, grade in grades.items()
        )


def _write_rank_eval(queries: Iterable[QueryJudgments], file: TextIO, index: str) -> None:
    """A query is a parameter of the template, which OpenSearch escapes as JSON."""
    search = {"query": {"multi_match": {"query": "{{query}}"}}}
    templates = [{"id": _TEMPLATE_ID, "template": {"source": search}}]
    metric = {"dcg": {"k": 10, "normalize": True}}
    file.write(f'{{"templates": {json.dumps(templates)},\n"metric": {json.dumps(metric)},\n')
    file.write('"requests": [')
    for number, (query, grades) in enumerate(queries):
        request = {
            "id": query,
            "template_id": _TEMPLATE_ID,
            "params": {"query": query},
            "ratings": [
                {"_index": index, "_id": item, "rating": grade} for item, grade in grades.items()
            ],
        }
        file.write(f"{',' if number else ''}\n{json.dumps(request, ensure_ascii=False)}")
    file.write("\n]}\n")
