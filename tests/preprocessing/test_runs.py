"""Run-length encoding gives the same lists as sorting the rows, in any row order."""

import numpy as np
import pyarrow as pa
import pytest

import coarsenrank as cr
from coarsenrank.execution.collection import build_local_collection
from coarsenrank.inputs.values import MISSING
from coarsenrank.preprocessing import partitioning
from coarsenrank.preprocessing.encoding import EncodingOptions, encode_table
from coarsenrank.preprocessing.runs import RunLengthEncodedBatch, shuffle_runs

LAYOUT = cr.Impressions(outcomes=["clicked"], weight=None)


def draw_rows(rng, list_count=400):
    ids = np.arange(list_count).repeat(rng.integers(1, 8, list_count))
    items = np.array([None, " ", *map(str, range(300))])[rng.integers(302, size=ids.size)]
    columns = {
        "id": np.where(rng.random(ids.size) < 0.05, MISSING, ids),
        "item": pa.array(items, pa.string()),
        # The later batches need a wider type for the positions.
        "position": pa.array(rng.integers(1, 2 + ids), mask=rng.random(ids.size) < 0.02),
        "outcomes": rng.random(ids.size) < 0.3,
        "user": np.where(rng.random(ids.size) < 0.1, MISSING, ids % 50),
    }
    return pa.table(columns)


def list_contents(encoded_batches):
    return sorted(
        (
            batch.depth,
            int(batch.users[index]),
            sorted(zip(items[:, index], codes[:, index], strict=True)),
        )
        for encoded in encoded_batches
        for batch in encoded.batches
        for items in [np.array(encoded.items.labels.to_pylist())[batch.items]]
        for codes in [items == "" if batch.position_codes is None else batch.position_codes]
        for index in range(batch.list_count)
    )


@pytest.mark.parametrize("shuffled_share", [0, 0.05, 1])
def test_the_lists_do_not_depend_on_the_row_order(shuffled_share, monkeypatch):
    monkeypatch.setattr(partitioning, "BUCKET_ENTRIES", 500)
    table = draw_rows(rng := np.random.default_rng(0))
    options = EncodingOptions(LAYOUT, max_list_length=7, with_users=True)
    expected = encode_table(table.sort_by("id"), options)
    in_order, shuffled = np.linspace(0, 1, len(table)), rng.random(len(table))
    order = np.argsort(np.where(rng.random(len(table)) < shuffled_share, shuffled, in_order))
    runs = build_local_collection(
        RunLengthEncodedBatch.from_table(table.take(rows), 7) for rows in np.array_split(order, 7)
    )
    summary = runs.aggregate(RunLengthEncodedBatch.summarize_source)
    partitioner = partitioning.SegmentPartitioner.from_summary(summary, 1, share_all=False)
    encoded = shuffle_runs(runs, partitioner, options)
    assert len(encoded.collect()) > 1
    assert list_contents(encoded.collect()) == list_contents([expected])
    assert encoded.aggregate(lambda batch: batch.row_counts).dropped == expected.row_counts.dropped


def test_low_cardinality_list_id_is_rejected_before_the_shuffle():
    table = draw_rows(np.random.default_rng(1))
    table = table.set_column(0, "id", pa.array(np.arange(len(table)) % 3))
    with pytest.raises(cr.DataError, match="more than 100 items"):
        RunLengthEncodedBatch.from_table(table, max_list_length=100)
