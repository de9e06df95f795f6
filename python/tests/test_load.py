import enum
import logging
import multiprocessing
import os
import signal
import sqlite3
import threading
import time
import traceback
import uuid
from datetime import date, datetime, timedelta, timezone
from datetime import time as clock
from decimal import Decimal

import ashore
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

everywhere = pytest.mark.parametrize("db", ["sqlite", "postgres", "mysql", "delta"], indirect=True)
COLUMNS = {"id": [1, 2], "v": ["a", None]}
SOURCES = {
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars slice": lambda: pl.DataFrame({"id": [0, 1, 2], "v": ["x", "a", None]}).slice(1),
    "pandas": lambda: pd.DataFrame(COLUMNS, index=[7, 3]),
    "pandas index": lambda: pd.DataFrame(COLUMNS).set_index("id"),
    "table": lambda: pa.table(COLUMNS),
    "batch slice": lambda: pa.record_batch({"id": [0, 1, 2], "v": ["x", "a", None]}).slice(1),
    "reader": lambda: pa.table(COLUMNS).to_reader(max_chunksize=1),
    "duckdb": lambda: duckdb.connect().sql("SELECT * FROM (VALUES (1, 'a'), (2, NULL)) AS t(id, v)"),
    "frames": lambda: [pl.DataFrame({"id": [1], "v": ["a"]}), pd.DataFrame({"v": [np.nan], "id": [2]})],
    "dicts": lambda: iter([{"id": 1, "v": "a"}, {"id": 2}]),
    "pages": lambda: iter([[{"id": 1, "v": "a"}], [], pl.DataFrame({"id": [2], "v": [None]})]),
}


@pytest.mark.parametrize("source", SOURCES)
def test_each_kind_of_data_loads(db, source):
    result = ashore.load(SOURCES[source](), db.url, "s.t")
    assert (result.table, result.status, result.loads.applied, result.rows.inserted) == ("s.t", "succeeded", 1, 2)
    assert db.rows("s.t") == [(1, "a"), (2, None)]


def test_a_dlt_resource_loads(db, monkeypatch, tmp_path):
    monkeypatch.setenv("DLT_DATA_DIR", str(tmp_path))
    import dlt

    @dlt.resource
    def pages():
        yield [{"id": 1}, {"id": 2}]
        yield {"id": 3}

    assert ashore.load(pages(), db.url, "t").rows.inserted == 3
    assert db.rows() == [(1,), (2,), (3,)]
    ashore.load(dlt.resource([{"id": 1, "tags": ["a"]}], name="r"), db.url, "r", child_tables=True)
    assert db.sql("SELECT value FROM r__tags") == [("a",)]


@everywhere
def test_an_upsert_counts_its_rows_and_the_last_of_a_key_wins(db):
    ashore.load(pl.DataFrame({"id": [1, 2, 1], "v": ["x", "b", "a"]}), db.url, table="t", mode="upsert", keys=["id"])
    rows = ashore.load(
        [{"id": 2, "v": "B"}, {"id": 3, "v": "c"}, {"id": 1, "v": "a"}], db.url, "t", mode="upsert", keys="id"
    ).rows
    assert (rows.read, rows.inserted, rows.updated, rows.deleted, rows.rejected) == (3, 1, 1, 0, 0)
    assert db.rows() == [(1, "a"), (2, "B"), (3, "c")]


@everywhere
def test_a_load_id_makes_a_retry_read_nothing(db):
    def never():
        raise AssertionError
        yield

    assert ashore.load([{"id": 1}], db.url, "t", load_id="task-1").status == "succeeded"
    for data in [never(), pa.table({"id": [1]}).to_reader()]:
        result = ashore.load(data, db.url, "t", load_id="task-1")
        assert (result.status, result.loads.skipped, result.rows.read) == ("skipped", 1, 0)
    ashore.load([{"id": 2}], db.url, "t", load_id="task-2")
    assert db.rows() == [(1,), (2,)]


class Colour(enum.Enum):
    RED = "red"


def test_python_s_values_arrive_exactly(db):
    row = {
        "flag": True,
        "huge": 10**30 + 1,
        "float": 0.1 + 0.2,
        "decimal": Decimal("12345678901234567890.1234567890123456789010"),
        "text": "007 \U0001f600",
        "bytes": b"\x00\xff",
        "day": date(1, 1, 1),
        "wall": datetime(2025, 3, 30, 2, 30, 0, 1),
        "instant": datetime(2025, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=45))),
        "clock": clock(23, 59, 59, 999999),
        "uuid": uuid.UUID(int=7),
        "nothing": None,
    }
    others = {
        "nested": ({"a": [Decimal("0.10"), None, date(2025, 1, 2)], 1: "é"}, '{"a":[0.10,null,"2025-01-02"],"1":"é"}'),
        "colour": (Colour.RED, "red"),
        "numpy": (np.int32(5), "5"),
        "missing": (pd.NaT, None),
        "length": (timedelta(days=-1, microseconds=5), "PT-86399.999995S"),
    }
    ashore.load([row | {name: value for name, (value, _) in others.items()}], db.url, "t")
    assert db.rows(columns=", ".join(f'"{name}"' for name in row)) == [tuple(row.values())]
    [(nested, *texts)] = db.rows(columns=", ".join(f"{name}::text" for name in others))
    assert db.sql(f"SELECT '{nested}'::jsonb::text = '{others['nested'][1]}'::jsonb::text") == [(True,)]
    assert texts == [text for _, text in others.values()][1:]


def test_polars_types_arrive_exactly(db):
    row = {
        "decimal": Decimal("1.10"),
        "instant": datetime(2025, 1, 1, 0, 0, 0, 1, tzinfo=timezone.utc),
        "day": date(2025, 1, 1),
        "list": [1, None],
        "struct": {"a": "x", "b": None},
        "empty": [],
        "nothing": None,
        "category": "c",
        "long": "a text that is too long for a view to hold",
    }
    ashore.load(pl.DataFrame([row], schema_overrides={"category": pl.Categorical}), db.url, "t")
    assert db.rows() == [tuple(row.values())]
    ashore.load(pl.DataFrame({"nothing": [1]}), db.url, "t")
    assert db.rows(columns="nothing") == [(1,), (None,)]


def test_a_late_key_or_type_is_part_of_the_table(db):
    rows = ({"id": n, "price": n, "when": None} for n in range(20_000))
    ashore.load([*rows, {"id": 2**70, "price": 0.5, "when": date(2025, 1, 1), "new": "x"}], db.url, "t")
    assert db.sql('SELECT count(*), max(id), sum(price), max("when"), max(new) FROM t') == [
        (20_001, 2**70, Decimal("199990000.5"), date(2025, 1, 1), "x")
    ]


def test_what_a_generator_changes_later_is_not_loaded(db):
    def dicts():
        row = {"id": 0, "tags": []}
        for n in range(2):
            row["id"] = n
            row["tags"].append(n)
            yield row

    def frames():
        buffer = np.zeros(1, dtype="int64")
        for n in range(2):
            buffer[0] = n
            yield pa.table({"id": buffer})

    ashore.load(dicts(), db.url, "t")
    ashore.load(frames(), db.url, "u")
    assert (db.rows(), db.rows("u")) == ([(0, [0]), (1, [0, 1])], [(0,), (1,)])


@pytest.mark.parametrize(
    ("data", "error", "text"),
    [
        ([{"id": 2}, {"id": "007"}], ashore.BadRowError, "row 2"),
        ([{"id": 2}, {"id": object()}], ashore.BadRowError, "dict 2, key 'id'"),
        ([{"id": 2, "x": {"a": float("nan")}}], ashore.BadRowError, "JSON has no nan"),
        ([{"id": 2, "x": np.datetime64(1, "ns")}], ashore.BadRowError, "datetime64"),
        ([{"id": 2, "x": pd.Timestamp(1)}], ashore.BadRowError, "row 1"),
        ([{"id": 2, "x": "\ud800"}], UnicodeError, "surrogate"),
        ([{"id": 2, "x": b"a"}] * 8192 + [{"id": 3, "x": "a"}], ashore.BadRowError, "bytes cannot be among"),
        ([{1: 2}], ashore.BadRowError, "must be a str"),
        ([(1, 2)], ashore.BadRowError, "tuple"),
        (pl.Series([1]), ashore.SourceError, "Arrow"),
        (pl.LazyFrame({"id": [1]}), (ashore.UsageError), "collect"),
        ({"id": 1}, ashore.UsageError, "one row is"),
        ("a.csv", ashore.UsageError, "a file needs"),
    ],
)
def test_bad_data_is_refused_and_changes_nothing(db, data, error, text):
    ashore.load([{"id": 1}], db.url, "t")
    with pytest.raises(error, match=text):
        ashore.load(data, db.url, "t", truncate_table=True)
    assert db.rows() == [(1,)]


def test_errors_have_their_kinds_and_no_secret(db):
    with pytest.raises(ashore.UsageError, match="keys"):
        ashore.load([], db.url, "t", mode="upsert")
    with pytest.raises(ashore.UsageError, match="truncate_table"):
        ashore.load([], db.url, "t", truncate_tabel=True)
    with pytest.raises(ashore.DestinationError) as caught:
        ashore.load([{"id": 1}], db.url.replace("@", "hunter2@"), "t")
    assert "hunter2" not in str(caught.value) and caught.value.report["t"].status == "failed"


def test_options_reach_the_model(db):
    db.sql(
        "CREATE TABLE t (id int CHECK (id > 0), day date); INSERT INTO t VALUES (8, '2025-01-01'), (9, '2025-01-02')"
    )
    rows = [{"id": n, "day": date(2025, 1, 2), "junk": "${X}"} for n in (1, -1)]
    window = {"window_column": "day", "since": date(2025, 1, 2), "until": "2025-01-03"}
    transform = {"filter": "junk = '${X}'", "drop_columns": ["junk"]}
    result = ashore.load(
        rows, db.url, "t", mode="recreate_partition", on_bad_row="reject", transform=transform, **window
    )
    assert (result.rows.deleted, result.rows.rejected, db.rows(columns="id")) == (1, 1, [(1,), (8,)])
    with pytest.raises(ashore.BadRowError, match="min_rows"):
        ashore.load(iter([]), db.url, "t", truncate_table=True, checks=[{"min_rows": 1}])


def test_a_polars_frame_whose_columns_have_other_chunks_arrives_in_line(db):
    def column(name, value, cut, dtype=None):
        values = [None if id % 7 == 0 else value(id) for id in range(60_000)]
        return pl.concat([pl.Series(name, part, dtype) for part in (values[:cut], values[cut:])], rechunk=False)

    columns = [
        pl.Series("id", range(60_000)),
        column("flag", lambda id: id % 3 == 0, 10_001),
        column("list", lambda id: [id, None], 20_003),
        column("pair", lambda id: [id, -id], 30_005, pl.Array(pl.Int64, 2)),
        column("struct", lambda id: {"a": str(id)}, 40_007),
        column("kind", lambda id: str(id % 5), 50_009, pl.Categorical),
    ]
    frame = pl.DataFrame(columns)
    assert frame.n_chunks("all") == [1, 2, 2, 2, 2, 2]
    ashore.load(frame, db.url, "t")
    assert db.sql("SELECT * FROM t ORDER BY id") == frame.rows()


def test_an_empty_frame_makes_its_table(db):
    ashore.load(pl.DataFrame(schema={"id": pl.Int32}), db.url, "t")
    assert db.sql("SELECT data_type FROM information_schema.columns WHERE table_name = 't'") == [("integer",)]


@pytest.mark.parametrize("is_stream", [False, True])
def test_the_user_s_exception_rolls_back_and_keeps_its_traceback(db, is_stream):
    def pager():
        yield pa.record_batch({"id": [2]})
        raise KeyError("token hunter2")

    ashore.load([{"id": 1}], db.url, "t")
    data = pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), pager()) if is_stream else pager()
    with pytest.raises(KeyError) as caught:
        ashore.load(data, db.url, "t", truncate_table=True)
    assert traceback.extract_tb(caught.tb)[-1].name == "pager" and db.rows() == [(1,)]
    [(message,)] = db.rows("z_ashore.errors", "message")
    assert "KeyError" in message and "hunter2" not in message


def test_an_iterator_that_has_failed_is_not_read_on_when_the_table_has_changed(db):
    def rows():
        yield {"id": 2}
        db.sql("ALTER TABLE t ADD COLUMN v text")
        raise KeyError

    ashore.load([{"id": 1}], db.url, "t")
    with pytest.raises(KeyError):
        ashore.load(rows(), db.url, "t", truncate_table=True)
    assert db.rows() == [(1, None)]


def test_a_foreign_stream_s_error_is_not_stored(db):
    def pager():
        yield pa.record_batch({"id": [2]})
        raise KeyError("token hunter2")

    class Stream:
        def __arrow_c_stream__(self, requested_schema=None):
            return pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), pager()).__arrow_c_stream__()

    with pytest.raises(ashore.SourceError, match="hunter2"):
        ashore.load(Stream(), db.url, "t")
    [(message,)] = db.rows("z_ashore.errors", "message")
    assert "hunter2" not in message


def test_the_data_is_read_on_the_caller_s_thread(db):
    source = sqlite3.connect(":memory:")
    ashore.load(({"id": id} for (id,) in source.execute("SELECT 1 UNION SELECT 2")), db.url, "t")
    assert db.rows() == [(1,), (2,)]


@pytest.mark.parametrize("waits_in", ["python", "server"])
def test_ctrl_c_rolls_back_and_other_threads_run_meanwhile(db, waits_in):
    db.sql(
        "CREATE TABLE t (id bigint); CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN PERFORM pg_sleep(600); RETURN NEW; END'; "
        "CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION slow()"
    )
    is_asleep = threading.Event()

    def rows():
        yield {"id": 1}
        if waits_in == "python":
            is_asleep.set()
            time.sleep(600)

    def interrupt():
        sleepers = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
        while not is_asleep.is_set() and not db.sql(sleepers):
            time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        ashore.load(rows(), db.url, "t")
    assert db.rows() == []


def test_events_go_to_logging(db, caplog):
    ashore.load([{"id": 1}], db.url, "t")
    with caplog.at_level(logging.DEBUG, logger="ashore"):
        result = ashore.load([{"id": 2, "new": 1}], db.url, "t")
    said = {(record.levelname, record.getMessage()) for record in caplog.records if record.model == "t"}
    assert {("DEBUG", "t: loading"), ("WARNING", f"t: {result.notices[0]}")} <= said
    assert any(level == "INFO" and "1 inserted" in text for level, text in said)


def test_a_schema_suffix_in_the_environment_spares_production(db, monkeypatch):
    monkeypatch.setenv("SCHEMA_SUFFIX", "pr1")
    monkeypatch.setenv("ASHORE_NOW", "2026-04-01")
    assert ashore.load([{"id": 1}], db.url, "s.t").table == "s_pr1_2614_.t"


def test_a_forked_process_loads_a_database_and_is_told_why_not_a_lake(db):
    def child():
        ashore.load([{"id": 2}], db.url, "t")
        with pytest.raises(ashore.UsageError, match="spawn"):
            ashore.load([{"id": 2}], "delta:lake", "t")
        os._exit(7)

    for url in [db.url, "delta:lake"]:
        ashore.load([{"id": 1}], url, "t")
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert (process.exitcode, db.rows()) == (7, [(1,), (2,)])


def test_a_key_that_a_dict_leaves_out_keeps_its_value(db):
    def upsert(rows):
        ashore.load(rows, db.url, "t", mode="upsert", keys="id")

    upsert([{"id": id, "A": "x", "b": "y"} for id in (1, 2, 3)])
    upsert([{"id": 1, "A": "p"}, {"id": 2, "b": "q"}, {"id": 3, "A": None}])
    assert db.rows() == [(1, "p", "y"), (2, "x", "q"), (3, None, "y")]


def test_no_rows_empty_a_table_only_as_a_frame_or_when_allowed(db):
    for empty, options in [([], {"allow_empty": True}), (pl.DataFrame(schema={"id": pl.Int64}), {})]:
        ashore.load([{"id": 1}], db.url, "t")
        with pytest.raises(ashore.StateError, match="allow_empty=True"):
            ashore.load([], db.url, "t", truncate_table=True)
        ashore.load(empty, db.url, "t", truncate_table=True, **options)
        assert db.rows() == []


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_pandas_periods_are_their_first_days_and_intervals_keep_their_ends(db):
    frequencies = ["Y", "Y-JUN", "Q", "Q-NOV", "Q-JAN", "M", "3M", "W", "W-MON", "W-WED", "W-SAT", "D", "h", "min", "s"]
    moments = ["2024-01-17 13:45:10", "1961-08-02 00:30:00"]
    periods = {f"p{at}": pd.PeriodIndex(moments, freq=freq) for at, freq in enumerate(frequencies)}
    frame = pd.DataFrame({"id": [0, 1], **periods, "span": pd.IntervalIndex.from_breaks([0, 5, 9])})
    frame.to_parquet("a.parquet")
    ashore.load(frame, db.url, "t")
    ashore.Project([ashore.Model("u", {"path": "a.parquet"}, ashore.Target(connection=db.url))]).run()
    for table in "tu":
        for at, (_, *starts, span) in enumerate(db.rows(table)):
            assert [pd.Timestamp(start) for start in starts] == [own[at].start_time for own in periods.values()]
            assert (
                span == ['{"left": 0, "right": 5, "closed": "right"}', '{"left": 5, "right": 9, "closed": "right"}'][at]
            )
        assert len(db.rows(table)) == 2


def test_nested_dicts_become_columns_and_lists_tables(db):
    def orders(*skus):
        yield [{"id": 1, "to": {"city": "Lund"}, "items": [{"sku": sku, "price": Decimal("0.10")} for sku in skus]}]

    for skus in ["ab", "c", ""]:
        result = ashore.load(orders(*skus), db.url, "t", mode="upsert", keys=["id"], child_tables=True)
        assert db.sql("SELECT sku FROM t__items JOIN t ON t.__id = __parent_id ORDER BY 1") == [(sku,) for sku in skus]
    assert [rows.deleted for rows in result.child_tables.values()] == [1]
    for table, rows in [("dicts", orders("a")), ("frame", pl.DataFrame([{"to": {"city": "Lund"}}]))]:
        ashore.load(rows, db.url, table, flatten=True)
        assert db.sql(f"SELECT to__city FROM {table}") == [("Lund",)]
    ashore.load([{"id": 1, "to": {"zip": 1}}, {"id": 2, "to": {"zip": 2}}], db.url, "u", flatten=True, keys=["id"])
    ashore.load([{"id": 1, "to": None}, {"id": 2}], db.url, "u", flatten=True, mode="upsert", keys=["id"])
    assert db.sql("SELECT * FROM u ORDER BY id") == [(1, None), (2, 2)]
