import json
import subprocess
import sys
import traceback
from dataclasses import fields
from datetime import date, datetime, timedelta, timezone
from pathlib import Path

import ashore
import polars as pl
import pytest
from ashore import Column, Model, Staging, Target, Windows, WriteMode

URL = "postgres://nobody:hunter2@127.0.0.1:9/shop"
DAYS = Windows("day", every="1 day", begin=date(2025, 1, 1))


def nothing(since, until):
    return []


def one_a_day(calls):
    def source(since, until):
        calls.append((since, until))
        yield pl.DataFrame({"id": [since.day], "day": [since.date()]})

    return source


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: Column("a", "decimal(1"), "is not a type"),
        (lambda: Column("a", "text", nullable="maybe"), "nullable"),
        (lambda: Staging(write_mode=WriteMode.SCD2), "cannot be written"),
        (lambda: Windows("a", every="1 fortnight"), "fortnight"),
        (lambda: Windows("a", timezone="Mars/Base"), "Mars"),
        (lambda: Target(), "`connection` or `dsn_env_var`"),
        (lambda: Target(connection="oracle://a:hunter2@b"), "must start with"),
        (lambda: Target(connection=URL, write_mode="merge"), "expected one of"),
        (lambda: Model("t", nothing, Target(connection=URL, write_mode=WriteMode.UPSERT)), "key"),
        (lambda: Target(dsn_env_var="UNSET", truncate_table=True, recreate_table=True), "both set"),
        (lambda: Target(connection=URL, columns=[Column(name, "date", partition_on=True) for name in "ab"]), "several"),
        (lambda: Model("x" * 64, nothing, Target(connection=URL)), "63"),
        (lambda: Target(connection=URL, keys={"a", "b"}), "set"),
        (lambda: Model("t", nothing, Target(connection=URL, write_mode="recreate_partition")), "window column"),
        (lambda: Model("t", {"pth": "x"}, Target(connection=URL)), "nearest known key is `path`"),
        (lambda: Model("t", {"python": nothing, "min_age": "1m"}, Target(connection=URL)), "no effect"),
        (lambda: Model("t", nothing, Target(connection=URL), transform={"filter": "a +"}), "filter|expression"),
        (lambda: ashore.Project([Model("t", nothing, Target(connection=URL), upstream="u")]), "no model"),
        (lambda: ashore.run(Model("t", nothing, Target(connection=URL)), relaod=True), "relaod"),
        (lambda: ashore.run(Model("t", nothing, Target(dsn_env_var="UNSET"))), "is not set"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_touched(make, text):
    with pytest.raises(ashore.UsageError, match=text) as caught:
        make()
    assert "hunter2" not in str(caught.value)


def test_a_target_and_a_model_have_every_key_of_the_project_file():
    for kind, model in [(Target, "{source: {path: a}, target: {zzz: 1}}"), (Model, "{zzz: 1}")]:
        Path("ashore.yaml").write_text(f"models: {{t: {model}}}")
        with pytest.raises(ashore.UsageError) as caught:
            ashore.Project()
        keys = str(caught.value).split("the keys here are ")[1].split(")")[0].split(", ")
        assert {field.name for field in fields(kind)} == {"name", *keys}


def test_a_target_knows_its_names(monkeypatch):
    monkeypatch.setenv("ASHORE_NOW", "2026-04-01")
    columns = [Column("id", "bigint"), Column("day", "date", partition_on=True)]
    target = Target(connection=URL, name="t", schema="s", suffix="v2", schema_suffix="PR-1", columns=columns)
    assert (target.name_resolved, target.schema_resolved) == ("t_v2", "s_pr_1_2614_")
    assert (target.full_name, target.partitioned_by) == ("shop.s_pr_1_2614_.t_v2", "day")
    model = Model("orders", nothing, Target(connection=URL))
    assert (model.target.full_name, model.target.partitioned_by) == ("shop.public.orders", None)
    assert Target(dsn_env_var="UNSET", name="t", schema="s", catalog="c").full_name == "c.s.t"
    assert "hunter2" not in repr(model)


@pytest.mark.parametrize("db", ["postgres", "delta"], indirect=True)
def test_a_function_is_called_once_for_each_window_that_is_due(db):
    calls = []
    windows = Windows("day", every=timedelta(days=1), begin="2025-03-29", timezone="Europe/Stockholm")
    target = Target(connection=db.url, write_mode=WriteMode.RECREATE_PARTITION)
    project = ashore.Project([Model("t", one_a_day(calls), target, windows=windows)])
    assert project.run(now="2025-03-31T12:00:00Z")["t"].loads.applied == 2
    assert [since.isoformat() for since in calls[1]] == ["2025-03-30T00:00:00+01:00", "2025-03-31T00:00:00+02:00"]
    assert project.run(now="2025-03-31T12:00:00Z")["t"].status == "skipped" and len(calls) == 2

    assert len(project.plan(now="2025-04-02")["models"][0]["loads"]) == 2
    assert project.status(now="2025-04-02")["models"][0]["loads"]["pending"] == 2
    rows = project.replay("t", date(2025, 3, 30), date(2025, 3, 31))["t"].rows
    assert (rows.inserted, rows.deleted, db.rows(columns="id")) == (1, 1, [(29,), (30,)])


@pytest.mark.parametrize("has_table", [False, True])
def test_a_day_of_dates_is_not_done_before_it_is_over(db, has_table):
    if has_table:
        db.sql("CREATE TABLE t (id bigint, day date)")
    rows = [{"id": 1, "day": date(2025, 1, 1)}]
    model = Model("t", lambda since, until: rows, Target(connection=db.url), windows=Windows("day"))
    day = {"since": "2025-01-01", "until": "2025-01-02"}
    assert ashore.run(model, **day, now="2025-01-01 12:00:00")["t"].status == "skipped"
    rows.append({"id": 2, "day": date(2025, 1, 1)})
    assert ashore.run(model, **day, now="2025-01-02 12:00:00")["t"].rows.inserted == 2


def test_an_empty_window_is_done_and_loses_its_rows(db):
    rows = {0: [{"n": 1}], 10: [{"n": 11}]}
    target, windows = (
        Target(connection=db.url, write_mode="recreate_partition"),
        Windows("n", every=10, begin=0, end=30),
    )
    model = Model("t", lambda since, until: rows.get(since, []), target, windows=windows)
    assert ashore.run(model)["t"].loads.applied == 3
    del rows[10]
    assert ashore.run(model, reload=True, allow_empty=True)["t"].rows.deleted == 2 and db.rows() == [(1,)]


@pytest.mark.parametrize("reloads", [False, True])
def test_a_function_that_ignores_its_bounds_doubles_nothing(db, reloads):
    target = Target(connection=db.url, truncate_table=reloads)
    model = Model("t", lambda since, until: [{"day": date(2025, 1, 1)}], target, windows=DAYS)
    with pytest.raises(ashore.BadRowError, match="a window that it is not in"):
        ashore.run(model, now="2025-01-03")
    assert db.sql("SELECT to_regclass('t')") == [(None,)] if reloads else len(db.rows()) == 1


def test_a_failed_window_raises_and_is_the_only_one_left(db):
    calls, broken = [], {2}

    def source(since, until):
        yield from one_a_day(calls)(since, until)
        if since.day in broken:
            raise ConnectionError

    model = Model("t", source, Target(connection=db.url), windows=DAYS)
    with pytest.raises(ConnectionError) as caught:
        ashore.run(model, now="2025-01-04")
    assert traceback.extract_tb(caught.tb)[-1].name == "source" and db.rows(columns="id") == [(1,), (3,)]
    broken.clear()
    assert ashore.run(model, now="2025-01-04")["t"].loads.applied == 1
    assert db.rows(columns="id") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_function_gets_its_watermark(db, mode):
    def at(hour):
        return datetime(2025, 1, 1, hour, 0, 0, 120_000, tzinfo=timezone.utc)

    rows, calls = [{"id": 1, "at": at(1)}, {"id": 2, "at": at(5)}], []

    def source(since, until):
        calls.append((since, until))
        return [row for row in rows if since is None or row["at"] >= since]

    watermark = {"columns": "at", "lookback": timedelta(hours=2) if mode == "upsert" else None}
    model = Model(
        "t", {"python": source, "watermark": watermark}, Target(connection=db.url, write_mode=mode, keys="id")
    )
    ashore.run(model)
    rows += [{"id": 3, "at": at(5)}, {"id": 4, "at": at(6)}]
    assert ashore.run(model)["t"].rows.inserted == 2
    assert calls == [(None, None), (at(3 if mode == "upsert" else 5), None)]
    assert db.rows(columns="id") == [(1,), (2,), (3,), (4,)]


def test_models_run_after_their_upstreams_with_any_source(db, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", db.url)
    Path("a.csv").write_text("id\n1\n2\n")
    target = Target(dsn_env_var="WAREHOUSE", truncate_table=True)
    total = Model("total", {"query": "SELECT sum(id) AS n FROM {{ ref('t') }}"}, target)
    staged = Target(connection={"url": db.url}, staging=Staging(keep_after_apply=True, table_prefix="kept_"))
    report = ashore.run([total, Model("t", {"path": Path("a.csv")}, staged)])
    assert [(result.model, result.route) for result in report.models] == [("t", "staged"), ("total", "direct")]
    assert db.rows("total") == [(3,)]


def test_a_project_file_names_a_function(db):
    Path("etl").mkdir()
    Path("etl/api_pages.py").write_text(
        "def orders(since, until):\n    yield {'id': 6 // (3 - since.day), 'day': since}\n"
    )
    model = {
        "source": {"python": "api_pages:orders"},
        "windows": {"column": "day", "every": "1 day", "begin": "2025-01-01"},
    }
    defaults = {"source": {"path": "unused"}, "target": {"connection": "main"}}
    project = {"connections": {"main": {"url": db.url}}, "defaults": defaults, "models": {"t": model}}
    Path("etl/ashore.json").write_text(json.dumps(project))
    assert ashore.Project("etl").run("t", now="2025-01-02")["t"].rows.inserted == 1

    command = [sys.executable, "-m", "ashore", "run", "-p", "etl", "--now", "2025-01-04", "--json"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 1 and json.loads(ran.stdout)["models"][0]["loads"]["applied"] == 1
    assert "api_pages.py" in ran.stderr and "ZeroDivisionError" in ran.stderr
    assert db.rows(columns="id") == [(3,), (6,)]


def test_a_whole_function_is_appended_once(db):
    model = Model("t", lambda *_: [{"id": 1}], Target(connection=db.url))
    ashore.run(model)
    with pytest.raises(ashore.StateError, match="full_refresh=True"):
        ashore.run(model)
    ashore.run(model, full_refresh=True)
    ashore.run(model, allow_duplicates=True)
    assert db.rows() == [(1,), (1,)]
    with pytest.raises(ashore.UsageError, match="is empty"):
        ashore.run(model, schema_suffix="")
