import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from coarsenrank.errors import DataError
from coarsenrank.execution import tasks
from coarsenrank.execution.serialization import PREFIX
from coarsenrank.likelihood.lists import ListBatch


def write_elements(elements):
    return list(tasks.write_messages(lambda _: ((0, element) for element in elements), False, []))


def build_frame(description):
    header = json.dumps(description).encode()
    return PREFIX.pack(len(header), 0) + header


@pytest.mark.parametrize("binary_type", [pa.binary(), pa.large_binary()])
@pytest.mark.parametrize("rows_per_batch", [1, 7, 10_000])
def test_elements_survive_any_batching_of_their_rows(binary_type, rows_per_batch):
    sent = [np.arange(size) for size in (0, 1, 5000, 3)]
    column = pa.Table.from_batches(write_elements(sent))["data"].cast(binary_type)
    batches = pa.table({"data": column}).combine_chunks().to_batches(rows_per_batch)
    np.testing.assert_equal(list(tasks.read_elements(batches)), sent)


def test_nested_records_tables_and_matrices_round_trip():
    items, matrix = np.asfortranarray(np.arange(6).reshape(2, 3)), sparse.random(4, 5, 0.5, "csr")
    sent = {"batch": ListBatch(items, 1), "rest": (pa.table({"a": ["x"]}), matrix, -np.inf, None)}
    [received] = tasks.read_elements(write_elements([sent]))
    np.testing.assert_equal(vars(received["batch"]), vars(sent["batch"]))
    table, actual, *scalars = received["rest"]
    assert (table.to_pydict(), (actual != matrix).nnz, scalars) == (
        {"a": ["x"]},
        0,
        [-np.inf, None],
    )


def test_data_error_in_a_task_is_raised_by_the_reader():
    def generate_elements():
        yield "fine"
        raise DataError("a list is too long")

    received = tasks.read_elements(write_elements(generate_elements()))
    assert next(received) == "fine"
    with pytest.raises(DataError, match="too long"):
        next(received)


@pytest.mark.parametrize(
    "frame",
    [
        pickle.dumps([1]),
        pickle.dumps(list(range(100))),
        build_frame(["record", "subprocess", "Popen", ["true"]]),
        build_frame(["record", "coarsenrank.inputs.files.reading", "Path", []]),
        build_frame(["record", "coarsenrank.preprocessing.loading", "wrap_table", [1]]),
        build_frame(["numpy", "|O", [0], 0, 0]),
    ],
)
def test_frames_other_than_data_records_are_rejected(frame):
    with pytest.raises(DataError, match="did not write"):
        list(tasks.read_frames([frame]))
