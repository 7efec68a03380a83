import gzip
import io
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamnb.consumers.stream.times import parse_time
from streamnb.errors import StreamnbError


def parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (pa.string(), "退款", "退款"),
        (pa.large_string(), "", ""),
        (pa.dictionary(pa.int8(), pa.string()), "a", "a"),
        (pa.binary(), b"caf\xe9", "caf\ufffd"),
        (pa.bool_(), True, True),
        (pa.int8(), -3, -3),
        (pa.uint64(), 2**64 - 1, 2**64 - 1),
        (pa.float32(), 0.5, 0.5),
        (pa.decimal128(6, 2), Decimal("12.25"), 12.25),
        (pa.date32(), date(2024, 1, 31), "2024-01-31"),
        (pa.list_(pa.string()), ["a", None, "b"], ["a", None, "b"]),
        (pa.list_(pa.list_(pa.int32())), [[1], [], [2, 3]], [[1], [], [2, 3]]),
        (pa.list_(pa.float32(), 2), [1, 2], [1, 2]),
        (pa.struct({"a": pa.int32(), "b": pa.string()}), {"a": 1, "b": None}, {"a": 1}),
        (pa.list_(pa.struct({"a": pa.string()})), [{"a": "x"}], [{"a": "x"}]),
        (pa.map_(pa.string(), pa.int32()), [("a", 1)], {"a": 1}),
    ],
    ids=str,
)
def test_each_type_reads_as_json_would(read, kind, value, expected):
    table = pa.table({"x": pa.array([value, None, value], kind), "Label": ["a", "b", "c"]})
    result = read(parquet(table, row_group_size=2), "log.parquet")
    assert result.messages == [
        {"x": expected, "label": "a"},
        {"label": "b"},
        {"x": expected, "label": "c"},
    ]
    assert result.places == [1, 2, 3]


@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Shanghai"])
def test_timestamps_are_times(read, zone):
    moment = datetime(2024, 1, 31, 8, 30, tzinfo=UTC)
    table = pa.table({"ts": pa.array([moment], pa.timestamp("ns", zone))})
    assert parse_time(read(parquet(table), "log").messages[0]["ts"]) == moment.timestamp()


def test_nan_and_the_index_of_a_frame_are_left_out(read):
    table = pa.table({"x": [float("nan")], "y": pa.nulls(1), "__index_level_0__": [7]})
    assert read(gzip.compress(parquet(table)), "log.gz").messages == [{}]


def test_rows_keep_their_order_across_batches(read):
    rows = [{"n": n, "tags": [str(n)] * (n % 3)} for n in range(20_000)]
    assert read(parquet(pa.Table.from_pylist(rows)), "log.parquet").messages == rows


def test_a_damaged_file_names_the_cause(read):
    with pytest.raises(StreamnbError, match="cannot be read as Parquet"):
        read(parquet(pa.table({"x": [1]}))[:-9], "log.parquet")
