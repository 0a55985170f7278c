"""Serves a ranking from OpenSearch. See docs/opensearch.md.

The ranking's index has one document per row of the tables of `BaseScorer`, and one with the script
that combines them. Documents are only fetched by id, so none of their fields is indexed.
"""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.ids import as_text
from coarsenrank.inputs.layouts.columns import format_names
from coarsenrank.results.candidate_columns import (
    CandidateColumns,
    format_request_segment,
    get_role_names,
    list_covariate_names,
    list_features,
)
from coarsenrank.results.distributed_scores import KEY_COLUMNS
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.painless import POSITION_SOURCE, build_script, get_row_kind
from coarsenrank.results.scoring import BaseScorer, ImpressionScorer
from coarsenrank.results.streaming import iterate_rows

MODEL_ID = "model"
# The key of a mapping's `_meta` that marks an index as ours, and so as safe to delete.
OWNER_KEY = "coarsenrank_alias"
BULK_SIZE, BULK_RETRY_COUNT = 5000, 5
DEFAULT_PAGE_SIZE = 10
# The parts of a search that the order of its hits does not depend on.
_PRESENTATION_KEYS = ("from", "size", "aggs", "aggregations", "highlight", "suggest", "fields")


@dataclass(frozen=True)
class OpenSearchReranker:
    """Publishes rankings to an OpenSearch alias, and re-ranks searches with the latest one.

    Attributes:
        client: an `opensearchpy.OpenSearch`.
        alias: the name of the ranking in OpenSearch.
        item_field: the searched documents' keyword or integer field with the item id.
        fields: by covariate of the ranking, the documents' field with its value, or "_score".
        window: the number of top hits that are re-ranked.
    """

    client: Any
    alias: str
    item_field: str = "item"
    fields: Mapping[str, str] = field(default_factory=dict)
    window: int = 100

    def __post_init__(self) -> None:
        # A wildcard or a comma would select other indexes.
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", self.alias):
            raise ConfigError(
                f"alias must be lowercase letters, digits, '-', '_' and '.', not {self.alias!r}"
            )
        if not (isinstance(self.window, int) and self.window > 0):
            raise ConfigError(f"window must be a positive integer, not {self.window!r}")

    def publish_ranking(self, ranking: FitResult) -> str:
        """Write `ranking` to a new index, move the alias to it atomically, and return its name.

        The alias' previous index is kept for searches in progress, and older ones are deleted.
        """
        from opensearchpy.helpers import bulk

        indices, index = self.client.indices, f"{self.alias}-{time.time_ns()}"
        self._find_current_indexes()  # rejects a foreign alias before the upload
        mappings = {"enabled": False, "_meta": {OWNER_KEY: self.alias}}
        settings = {"auto_expand_replicas": "0-1"}
        indices.create(index=index, body={"mappings": mappings, "settings": settings})
        try:
            actions = (
                {"_index": index, "_id": document_id, "_source": source}
                for document_id, source in _generate_documents(ranking)
            )
            bulk(self.client, actions, chunk_size=BULK_SIZE, max_retries=BULK_RETRY_COUNT)
            indices.refresh(index=index)
        except BaseException:
            indices.delete(index=index)
            raise
        previous = self._find_current_indexes()
        changes = [{"remove": {"index": name, "alias": self.alias}} for name in previous]
        changes.append({"add": {"index": index, "alias": self.alias}})
        indices.update_aliases(body={"actions": changes})
        for name, description in indices.get_mapping(index=f"{self.alias}-*").items():
            if self._is_owned(description) and name < min(*previous or [""], index):
                indices.delete(index=name)
        return index

    def search(self, index: str, body: Mapping[str, Any], segment: Any = None) -> dict[str, Any]:
        """Return the response to the search `body` on `index`, with its top hits re-ranked.

        The first `sort` value of a hit is its score. A page after `window` keeps the site's order.
        """
        start = body.get("from", 0)
        if start >= self.window:
            return self.client.search(index=index, body=body)
        if (end := start + body.get("size", DEFAULT_PAGE_SIZE)) > self.window:
            raise ConfigError(
                f"the page ends at hit {end}, beyond window = {self.window}; set window to a "
                "multiple of the page size"
            )
        site_hits, model_hit = self._fetch_candidates(index, body)
        model = model_hit["_source"]
        for name in self.fields.keys() - model["covariates"]:
            known = format_names(model["covariates"]) or "none"
            raise ConfigError(f"unknown covariate {name!r} in fields; the ranking has {known}")
        label = format_request_segment(model["layout"], segment)
        params = self._fetch_parameters(model_hit["_index"], label, site_hits["hits"])
        params |= {"constants": model["constants"], "item_field": self.item_field}
        for name in set(model["features"]) - self.fields.keys():
            raise ConfigError(f"the ranking has the feature {name!r}; name its field in fields")
        params["fields"] = dict(self.fields)
        filters = [{"ids": {"values": [hit["_id"] for hit in site_hits["hits"]]}}]
        filters += [body["post_filter"]] if "post_filter" in body else []
        # A sort script returns a double, whereas a score is a float that cannot be negative.
        sort = [
            {
                "_script": {
                    "type": "number",
                    "order": order,
                    "script": {"source": source, "params": params},
                }
            }
            for source, order in [(model["script"], "desc"), (POSITION_SOURCE, "asc")]
        ]
        body = {key: value for key, value in body.items() if key != "rescore"}
        # Unlike a query's filter, a post filter leaves the aggregations over all matches.
        body |= {"post_filter": {"bool": {"filter": filters}}, "sort": sort}
        response = self.client.search(index=index, body=body)
        if "total" in site_hits:
            response["hits"]["total"] = site_hits["total"]
        return response

    def _fetch_candidates(self, index: str, body: Mapping[str, Any]) -> tuple[Any, Any]:
        """Return the `hits` of the site's search, and the hit of the ranking's model document."""
        search = {key: value for key, value in body.items() if key not in _PRESENTATION_KEYS}
        search |= {"size": self.window, "_source": False, "docvalue_fields": [self.item_field]}
        search |= {"track_scores": "_score" in self.fields.values()}
        lookup = {"query": {"ids": {"values": [MODEL_ID]}}}
        headers = {"index": index}, {"index": self.alias, "ignore_unavailable": True}
        site, model = self.client.msearch(body=[headers[0], search, headers[1], lookup])[
            "responses"
        ]
        for response in (site, model):
            if "error" in response:
                [cause, *_] = response["error"].get("root_cause") or [response["error"]]
                raise DataError(f"OpenSearch rejected the search: {cause.get('reason')}")
        if not model["hits"]["hits"]:
            raise DataError(f"no ranking has been published to the alias {self.alias!r}")
        return site["hits"], model["hits"]["hits"][0]

    def _fetch_parameters(self, index: str, segment: Any, hits: list[Any]) -> dict[str, Any]:
        """Return the script's `segment` and `candidates`. An item counts at its first hit."""
        candidates: dict[str, dict[str, Any]] = {}
        for position, hit in enumerate(hits, 1):
            if not (values := hit.get("fields", {}).get(self.item_field)):
                raise DataError(
                    f"document {hit['_id']!r} has no field {self.item_field!r}; set item_field to "
                    "the field with the item id"
                )
            candidates.setdefault(str(values[0]), {"position": position, "_score": hit["_score"]})
        segment_key = [] if segment is None else [segment]
        ids = [_hash_key("segment", *segment_key)]
        for item in candidates:
            ids += [_hash_key("pair", *segment_key, item), _hash_key("item", item)]
        documents = self.client.mget(index=index, body={"ids": ids})["docs"]
        for document in documents:
            if "error" in document:  # it would otherwise be scored as unseen
                raise DataError(
                    f"cannot read the index {index!r}: {document['error'].get('reason')}"
                )
        rows = [document.get("_source") for document in documents]
        for candidate, pair, item in zip(candidates.values(), rows[1::2], rows[2::2], strict=True):
            candidate |= {"pair": pair, "item": item}
        return {"segment": rows[0], "candidates": candidates}

    def _find_current_indexes(self) -> list[str]:
        """Return the indexes behind the alias. Raise if the name is in use for other data."""
        current = self.client.indices.get_mapping(index=self.alias, ignore_unavailable=True)
        for name, description in current.items():
            if not self._is_owned(description):
                raise ConfigError(
                    f"alias {self.alias!r} refers to the index {name!r}, which is not a published "
                    "ranking; choose another alias"
                )
        return list(current)

    def _is_owned(self, description: Mapping[str, Any]) -> bool:
        return description["mappings"].get("_meta", {}).get(OWNER_KEY) == self.alias


def _generate_documents(ranking: FitResult) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield (id, source). The rows of a ranking that is on Spark are streamed."""
    base, layout = BaseScorer.from_ranking(ranking), ranking.summary.layout
    # Scores hold at the ranking's own time, as in `rank_candidates` without a time column.
    ignored = {"position", *get_role_names(layout, "position"), *get_role_names(layout, "time")}
    names = [name for name in list_covariate_names(layout) if name not in ignored]
    columns = CandidateColumns.for_request(ranking, names)
    source, constants = build_script(base, ImpressionScorer.from_ranking(ranking), columns)
    yield (
        MODEL_ID,
        {
            "script": source,
            "constants": constants,
            "covariates": names,
            "features": list_features(ranking),
            "layout": layout,
        },
    )
    for table in (base.pairs.rows, base.segments.rows, base.items.rows):
        if table is None:
            continue
        kind, keys = get_row_kind(table), [name for name in KEY_COLUMNS if name in table.columns]
        for row in iterate_rows(table):
            values = dict(zip(table.columns, row, strict=True))
            document_id = _hash_key(kind, *map(values.pop, keys))
            yield document_id, {name: value for name, value in values.items() if not pd.isna(value)}


def _hash_key(kind: str, *ids: Any) -> str:
    """A query may be longer than the 512 bytes that a document id allows."""
    return hashlib.sha256("\0".join([kind, *as_text(ids)]).encode()).hexdigest()
