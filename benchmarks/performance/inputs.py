"""Simulated inputs with string ids and Zipf popularity, cached as Parquet.

Each `write_*` function returns the directory of its input, and writes it only on a cache miss.
"""

import hashlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import coarsenrank as cr

CACHE_DIRECTORY = Path("results/inputs")
FILE_COUNT = 8
MIN_SCALED_COUNT = 100


def scale_count(count, scale):
    return max(round(count * scale), min(count, MIN_SCALED_COUNT))


def write_cached(cache_key, generate_tables):
    directory = (CACHE_DIRECTORY / hashlib.sha1(cache_key.encode()).hexdigest()[:12]).resolve()
    if not (directory / "_SUCCESS").exists():
        directory.mkdir(parents=True, exist_ok=True)
        writers = {}
        for table_index, table in enumerate(generate_tables()):
            if (index := table_index % FILE_COUNT) not in writers:
                writers[index] = pq.ParquetWriter(directory / f"{index}.parquet", table.schema)
            writers[index].write_table(table)
        for writer in writers.values():
            writer.close()
        (directory / "_SUCCESS").touch()
    return str(directory)


def write_simulation(scale, *, lists, items, users=0, reshape=None, **options):
    """Write a `Simulation` with scaled counts, passing each chunk through `reshape`."""
    lists, items, users = (scale_count(count, scale) for count in (lists, items, users))
    simulation = cr.Simulation(lists=lists, items=items, users=users, seed=2027, **options)
    cache_key = f"{simulation}{reshape and reshape.__name__}"
    return write_cached(cache_key, lambda: map(reshape or pa.table, simulation.generate_chunks()))


def write_impressions(scale, row_count):
    """Unsegmented pages of ten, with users."""
    return write_simulation(scale, lists=row_count // 10, items=100_000, users=1_000_000)


def write_shop(list_count):
    shop = cr.Shop(lists=list_count)
    return write_cached(str(shop), lambda: map(pa.table, shop.table().to_batches(500_000)))


def as_lists(rankings):
    """Convert simulated rankings to the `Lists` layout."""
    ranks = rankings["rank"].to_numpy()
    order = ranks.reshape(-1, ranks.max()).argsort(axis=1)
    offsets = np.arange(len(order) + 1) * order.shape[1]
    items = rankings["item"].take((offsets[:-1, None] + order).ravel()).combine_chunks()
    return pa.table({"items": pa.ListArray.from_arrays(offsets.astype(np.int32), items)})


def as_events(impressions):
    """Convert simulated impressions to a flat table of views and, a second later, clicks."""
    views = impressions.select(["user_id", "item", "position", "impression_id", "shown_at"])
    views = views.rename_columns(["user_id", "item", "position", "event_id", "timestamp"])
    clicks = views.filter(impressions["clicked"])
    clicks = clicks.set_column(3, "event_id", pa.nulls(len(clicks), pa.int64()))
    click_times = pc.add(clicks["timestamp"], pa.scalar(1, pa.duration("s")))
    tables = {"view": views, "click": clicks.set_column(4, "timestamp", click_times)}
    return pa.concat_tables(
        table.append_column("event", pa.repeat(name, len(table))) for name, table in tables.items()
    )
