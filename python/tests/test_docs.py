"""Follows the README and the guides, with the blocks taken from the pages."""

import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import _duckdb
import ashore
import polars
import pytest
import yaml
from conftest import Postgres

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)

# The blocks that do not run here, by page and start.
NOT_RUN = {
    ("README.md", "scripts/example"): "builds ashore, and runs these tests",
    ("README.md", "import ashore"): "test_wheel.py runs it",
    ("python.md", "from datetime"): "test_wheel.py runs it",
    ("python.md", "pip install"): "builds the wheel, as scripts/test-python has",
    ("commands.md", "ashore "): "generated, and parsed by the command's own tests",
    ("spark.md", "import ashore.spark"): "Spark is slow to start; test_spark.py makes such calls",
    ("spark.md", "report = "): "Spark is slow to start; test_spark.py makes such calls",
    ("writing-a-destination.md", "fn main"): "needs cargo; scripts/test builds examples/destination",
    ("architecture.md", "project file ->"): "a diagram",
    ("architecture.md", "begin     take the claim;"): "a diagram",
    ("architecture.md", "begin     take the claim,"): "a diagram",
    ("state.md", "error: orders"): "an error's text",
    ("scheduling.md", "from airflow"): "needs Airflow",
    ("scheduling.md", "@task"): "needs Airflow",
}
# What is replaced in the others, since it installs something or names another machine or its folders.
STAND_INS = {
    "cargo install --locked --path .": "",
    "postgres://reader@app-db/shop": "$APP_URL",
    "s3://": "./",
    "/srv/warehouse": ".",
}
APP = """
CREATE TABLE customers (id int PRIMARY KEY, customer_id int, city text, updated_at timestamp);
CREATE TABLE orders (id int PRIMARY KEY, amount int, ordered_at timestamp);
INSERT INTO customers VALUES (1, 1, 'Lund', '2024-03-05'), (2, 2, 'Oslo', '2024-04-01');
INSERT INTO orders VALUES (1, 10, '2024-01-01'), (2, 20, '2024-03-05'), (3, 30, '2024-04-01');
"""
ORDERS = "id,day,updated_at\n1,2025-01-01,2025-01-01 08:00:00\n2,2025-01-01,2025-01-01 09:00:00\n"


def blocks(page):
    return FENCE.findall(PAGES[page].read_text())


def to_run(page):
    """The page's blocks, but for YAML and those listed."""
    listed = tuple(start for name, start in NOT_RUN if name == page)
    return [text for language, text in blocks(page) if language != "yaml" and not text.startswith(listed)]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def local(text):
    for there, here in STAND_INS.items():
        text = text.replace(there, here)
    assert "://" not in re.sub(r" # .*", "", text), "this would reach another machine"
    return text


def sh(script, status=0):
    """Runs it at a terminal, where each question is answered with yes."""
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        keys.write(b"y\n" * 3)
        ran = subprocess.run(["bash", "-euc", local(script)], stdin=stdin, capture_output=True, text=True, timeout=120)
    assert ran.returncode == status, script + ran.stdout + ran.stderr
    assert status or "error" not in ran.stderr, "a background job has failed: " + ran.stderr
    return ran.stdout


def rows(sql, url="$WAREHOUSE_URL"):
    return sorted(sh(f"ashore query {url} '{sql}' --format csv").splitlines()[1:])


def project(page):
    return next(text for language, text in blocks(page) if language == "yaml")


@pytest.fixture
def newcomer(tmp_path, monkeypatch, db):
    write("bin/ashore", f'#!/bin/sh\nexec "{sys.executable}" -m ashore "$@"\n')
    Path("bin/ashore").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("WAREHOUSE_URL", Postgres(None).url)
    monkeypatch.setenv("ASHORE_NOW", "2024-04-02")
    monkeypatch.setenv("APP_URL", db.url)
    db.sql(APP)


def test_each_block_is_run_or_listed():
    # Each test unpacks its page's blocks, so one more fails there.
    followed = set(re.findall(r'to_run\("(.+?)"\)', Path(__file__).read_text()))
    assert {page for page in PAGES if to_run(page)} == followed
    for page, start in NOT_RUN:
        assert sum(text.startswith(start) for _, text in blocks(page)) == 1 or page == "commands.md", (page, start)


def test_each_link_leads_somewhere():
    links = [(page, to) for page in PAGES.values() for to in re.findall(r"\]\((?!http)(.+?)\)", page.read_text())]
    assert len(links) > 100
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists(), (page.name, link)
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCE.sub("", target.read_text()), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (page.name, link)


@pytest.mark.parametrize("page", [page for page in PAGES if "yaml" in dict(blocks(page))])
def test_yaml_passes_check(newcomer, monkeypatch, page):
    monkeypatch.setenv("SNOWFLAKE_URI", "unused")
    for text in [text for language, text in blocks(page) if language == "yaml"]:
        found = yaml.safe_load(text)
        if "target" in found:
            found = {"t": {"source": {"path": "t.csv"}, **found}}
        if not {"models", "connections"} & set(found):
            found = {"models": found}
        found = {"defaults": {"target": {"connection": "app"}}, "models": {"t": {"source": {"path": "t.csv"}}}, **found}
        found["connections"] = {"app": {"url": "sqlite:a"}, "shop": {"url": "sqlite:s"}, **found.get("connections", {})}
        write("ashore.yaml", text if text.startswith("# ashore.yaml") else yaml.safe_dump(found))
        assert {model["model"] for model in json.loads(sh("ashore check --json"))["models"]} == set(found["models"])


def test_the_readme(newcomer, monkeypatch):
    use, operate = to_run("README.md")
    monkeypatch.setenv("ASHORE_DUCKDB_LIBRARY", _duckdb.__file__)
    for path in ["orders.csv", "inbox/events/1.csv"]:
        write(path, ORDERS)
    polars.DataFrame({"order_id": [7, 8]}).write_parquet("exports/1.parquet", mkdir=True)
    sh(use + use)
    assert rows("select id from orders", "sqlite:warehouse.db") == ["1", "2"]
    assert rows("select id from web.events", "delta:lake/raw") == ["1", "2"]
    assert rows("select order_id from sales.orders") == ["7", "8"]
    assert rows("select city from customers") == ["Lund", "Oslo"]
    assert rows("select amount from app.orders", "duckdb:copy.duckdb") == ["10", "20", "30"]

    monkeypatch.delenv("WAREHOUSE_URL")
    sh("ashore init shop")
    monkeypatch.chdir("shop")
    write("ashore.yaml", project("README.md"))
    sh("ashore plan; ashore run; ashore run orders --table-suffix v2; ashore run --schema-suffix pr12")
    sh("ashore query warehouse 'update orders set amount = 0'")
    assert "pr12" in sh("ashore env list")
    sh(operate)
    assert rows("select order_id from orders__previous where amount = 64", "warehouse") == ["1003"]
    assert "pr12" not in sh("ashore env list") and "customers" in Path("report.html").read_text()


def test_from_a_database_to_a_scheduled_load(newcomer, db, monkeypatch):
    trial, backfill, cron = to_run("incremental.md")
    [other_cron] = to_run("scheduling.md")
    assert "Oslo" in sh(trial)
    monkeypatch.setenv("WAREHOUSE_URL", "sqlite:warehouse.db")
    write("ashore.yaml", project("incremental.md"))
    sh("ashore check; ashore plan\n" + backfill)
    assert rows("select total from sales__revenue") == ["60"]

    db.sql("UPDATE orders SET amount = amount + 1; UPDATE customers SET city = upper(city)")
    write("secrets.sh", "")
    sh(cron.split(maxsplit=5)[5])
    assert rows("select amount from sales__orders") == ["10", "20", "31"]
    assert rows("select city from sales__customers") == ["Lund", "OSLO"]
    *mend, refresh = re.findall(r"`(ashore \w+ [^`]+)`", PAGES["incremental.md"].read_text())
    sh("\n".join(mend))
    assert rows("select amount from sales__orders") == ["10", "21", "31"]
    assert rows("select city from sales__customers") == ["LUND", "OSLO"]
    sh(refresh)
    sh("ashore drop orders", status=1)
    sh("ashore drop revenue; ashore drop orders; mkdir etl; mv ashore.yaml secrets.sh warehouse.db* etl")
    sh("HOME=$PWD; " + other_cron.split(maxsplit=5)[5])
    assert json.loads(Path("etl/runs.jsonl").read_text())["models"][0]["rows"]["inserted"] == 3


def test_verifying_replaying_and_operating(newcomer, db, monkeypatch):
    [verify], [replay], [promote, environments] = to_run("verifying.md"), to_run("due.md"), to_run("operating.md")
    summary = "  summary: {source: {query: \"select count(*) as n from {{ ref('orders') }}\"}}\n"
    write("ashore.yaml", project("incremental.md").replace("1 day", "1 month") + summary)
    monkeypatch.setenv("ASHORE_NOW", "2025-05-01")
    sh("ashore run")
    db.sql("UPDATE orders SET amount = 11 WHERE id = 1")
    compare, repair = verify.splitlines()
    assert "2024-01-01" in sh(compare, status=1)
    sh(f"{repair}\n{compare}")
    db.sql("INSERT INTO orders VALUES (4, 40, '2025-02-10')")
    assert "4 loads" in sh(replay) and rows("select total from sales.revenue") == ["101"]

    db.sql("DELETE FROM orders WHERE id = 4")
    for line, total in zip(promote.splitlines(), ["101", "61", "101"], strict=True):
        sh(line)
        assert rows("select total from sales.revenue") == [total]
    deferred, listed, *_ = [sh(line) for line in environments.splitlines()]
    assert "1 inserted" in deferred and "pr12" in listed and "pr12" not in sh("ashore env list")


def test_copying_a_schema(newcomer, db):
    [copy] = to_run("copies.md")
    db.sql("CREATE TABLE tmp_1 (id int); CREATE SCHEMA billing; CREATE TABLE billing.invoices AS SELECT 1 AS id")
    tables = "select tablename from pg_tables where schemaname = $$app$$"
    sh(copy)
    assert rows(tables) == ["customers", "orders"]
    around = "connections: {shop: {url: '${APP_URL}'}}\ndefaults: {target: {dsn_env_var: WAREHOUSE_URL}}\n"
    write("ashore.yaml", around + project("copies.md"))
    sh("ashore run")
    assert rows(tables) == ["customers", "invoices", "orders"] and rows("select id from app.orders") == ["1", "2", "3"]


def test_a_lake_and_a_frame(newcomer):
    [lake], [load] = to_run("lakes.md"), to_run("python.md")
    write("orders.csv", ORDERS)
    assert re.search(r"2025-01-01\W+2\n", sh(lake)) and rows("select id from orders") == ["1", "2"]
    exec(load, {"ashore": ashore, "frame": polars.read_csv("orders.csv"), "url": os.environ["WAREHOUSE_URL"]})
    assert rows("select id from sales.orders") == ["1", "2"]


def test_the_history_that_is_shown(newcomer, db):
    around = "connections: {app: {url: '${APP_URL}'}}\ndefaults: {target: {dsn_env_var: WAREHOUSE_URL}}\n"
    write("ashore.yaml", around + yaml.safe_dump({"models": yaml.safe_load(project("history.md"))}))
    for city, day in [("Lund", "2025-01-01"), ("Umeå", "2025-03-01")]:
        db.sql(f"TRUNCATE customers; INSERT INTO customers VALUES (1, 1, '{city}', '{day}')")
        sh("ashore run")
    shown = re.findall(r"^\| (1 .*) \|$", PAGES["history.md"].read_text(), re.MULTILINE)
    found = rows("select customer_id, city, __valid_from::date, __valid_to::date, __is_current::text from customers")
    assert found == [row.replace(" | ", ",").replace("NULL", "") for row in shown]


def test_the_output_that_is_shown(newcomer):
    [summary], [session] = to_run("reference.md"), to_run("schema.md")
    write("ashore.yaml", "models: {orders: {source: {path: in}, target: {dsn_env_var: WAREHOUSE_URL}}}")
    for name, text in [("1", "id\n1\n"), ("2", "id,coupon\n1.5,a\n")]:
        write(f"in/{name}.csv", text)
        report = sh("ashore run --json")
    assert sorted(re.findall(r'"(\w+)":', report)) == sorted(re.findall(r'"(\w+)":', summary))
    command, shown = session.removeprefix("$ ").split("\n", 1)
    varying = re.compile(r"[0-9a-f]{16}|\S+ \S+ UTC")
    assert varying.sub("", sh(command)) == varying.sub("", shown)
