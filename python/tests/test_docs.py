"""Follows the README and the manual as a reader would, with the files and commands taken from the pages.

A page with `console` blocks is followed from top to bottom in one shell, in an empty folder. A block that comes after
the words "as `PATH`:" is written to that file. Each `$ command` must print what the page shows below it, and must
succeed unless the page goes on with `echo $?`. INSTA_UPDATE=always writes the real output into the pages.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import _duckdb
import polars
import pytest
import yaml
from conftest import Postgres

ROOT = Path(__file__).parents[2]
# By their paths in docs/.
PAGES = {page.relative_to(ROOT / "docs").as_posix(): page for page in sorted(ROOT.glob("docs/**/*.md"))}
PAGES |= {"docs/README.md": PAGES["README.md"], "README.md": ROOT / "README.md"}
BLOCK = re.compile(r"(?:\bas\s`(?P<file>[^`\n]+)`:\n\n)?^ *```(?P<language>\w*)\n(?P<text>(?s:.*?))^ *```$", re.M)
COMMAND = re.compile(r"^\$ (?P<command>(?:.*\\\n)*.*)\n(?P<output>(?:(?!\$ ).*\n)*)", re.M)
# What differs between two runs: a load's duration, the destination's own clock, and a run's id.
VARYING = re.compile(r'\d+\.\d\d s\)|"seconds": [\d.e-]+|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC|"run_id": "[^"]+"')
SLOT = re.compile(r"\bashore_app_[0-9a-f]{10}")

# The blocks that do not run here, by page and start.
NOT_RUN = {
    ("README.md", "cargo install"): "builds ashore",
    ("README.md", "scripts/test"): "runs these tests",
    ("README.md", 'ashore load "$APP_URL" "$WAREHOUSE_URL" --source-table \'public'): "it does not end",
    ("README.md", "import ashore"): "test_wheel.py runs it",
    ("getting-started.md", "cargo install"): "builds ashore",
    ("guides/python.md", "pip install"): "builds the wheel, as scripts/test-python has",
    ("reference/commands.md", "ashore "): "generated, and parsed by the command's own tests",
    ("guides/spark.md", "import ashore.spark"): "Spark is slow to start; test_spark.py makes such calls",
    ("guides/spark.md", "report = "): "Spark is slow to start; test_spark.py makes such calls",
    ("writing-a-connector.md", "fn main"): "needs cargo; scripts/test builds examples/destination",
    ("architecture.md", "project file ->"): "a diagram",
    ("architecture.md", "begin     take the claim;"): "a diagram",
    ("architecture.md", "begin     take the claim,"): "a diagram",
    ("architecture.md", "capture "): "a diagram",
    ("guides/scheduling.md", "from airflow"): "needs Airflow",
    ("guides/scheduling.md", "@task"): "needs Airflow",
}
APP = """
CREATE TABLE customers (id int PRIMARY KEY, city text, updated_at timestamp);
CREATE TABLE orders (id int PRIMARY KEY, amount int);
INSERT INTO customers VALUES (1, 'Lund', '2024-03-05'), (2, 'Oslo', '2024-04-01');
INSERT INTO orders VALUES (1, 10), (2, 20), (3, 30);
"""
ORDERS = "id,day,updated_at\n1,2025-01-01,2025-01-01 08:00:00\n2,2025-01-01,2025-01-01 09:00:00\n"


@dataclass
class Step:
    command: str
    shown: str
    # Where the page has that output.
    start: int = 0


def blocks(page):
    return list(BLOCK.finditer(PAGES[page].read_text()))


def pages_with(language):
    return [page for page in PAGES if any(block["language"] == language for block in blocks(page))]


def other_blocks(page):
    """The blocks that are not listed, and that no test of every page takes."""
    listed = tuple(start for name, start in NOT_RUN if name == page)
    is_followed = any(block["language"] == "console" for block in blocks(page))
    return [
        block["text"]
        for block in blocks(page)
        if block["language"] not in ("console", "yaml")
        and not (block["file"] and is_followed)
        and not block["text"].startswith(listed)
    ]


def steps(page):
    for block in blocks(page):
        if block["file"]:
            path, text = shlex.quote(block["file"]), shlex.quote(block["text"])
            yield Step(f'mkdir -p "$(dirname {path})" && printf %s {text} > {path}', "")
        elif block["language"] == "console":
            assert block["text"].startswith("$ ")
            for found in COMMAND.finditer(block["text"]):
                yield Step(found["command"], found["output"], block.start("text") + found.start("output"))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def bash(flags, script):
    assert "://" not in script, "this would reach another machine"
    return subprocess.run(["bash", flags, script], input="", capture_output=True, text=True, timeout=300)


def sh(script):
    ran = bash("-euc", script)
    assert ran.returncode == 0, script + ran.stdout + ran.stderr
    return ran.stdout


def rows(sql, url="$WAREHOUSE_URL"):
    return sorted(sh(f"ashore query {url} '{sql}' --format csv").splitlines()[1:])


def follow(page):
    """Each step of the page, with what it has printed on both streams and its exit status."""
    to_do = list(steps(page))
    # The last part gives the status back, for the page's own `echo $?`.
    script = "".join(f"{step.command}\ns=$?; printf '\\0%s\\0' $s; (exit $s)\n" for step in to_do)
    *parts, _ = bash("-uc", "exec 2>&1\n" + script).stdout.split("\0")
    return list(zip(to_do, parts[::2], parts[1::2], strict=True))


def masked(output):
    return SLOT.sub("...", VARYING.sub("...", output))


@pytest.fixture(autouse=True)
def installed(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("bin")
    for name, arguments in [("ashore", "-m ashore"), ("python", "")]:
        write(folder / name, f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.delenv("WAREHOUSE_URL", raising=False)


@pytest.fixture
def servers(monkeypatch, db):
    monkeypatch.setenv("WAREHOUSE_URL", Postgres(None).url)
    monkeypatch.setenv("APP_URL", db.url)
    db.sql(APP)


def test_each_block_is_run_or_listed():
    # Each test unpacks its page's blocks, so one more fails there.
    taken = set(re.findall(r'other_blocks\("(.+?)"\)', Path(__file__).read_text()))
    assert {page for page in PAGES if other_blocks(page)} == taken
    for page, start in NOT_RUN:
        count = sum(block["text"].startswith(start) for block in blocks(page))
        assert count == 1 or page == "reference/commands.md", (page, start)


@pytest.mark.parametrize("name", [*PAGES, "CHANGELOG.md"])
def test_each_link_leads_somewhere(name):
    page = PAGES.get(name, ROOT / name)
    links = re.findall(r"\]\((?!http)(.+?)\)", page.read_text())
    assert links, "a page with no link is a dead end"
    for link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text()), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], link


def test_the_index_lists_each_page():
    listed = set(re.findall(r"\]\(([^#)]+)", PAGES["docs/README.md"].read_text()))
    assert set(PAGES) - listed == {"README.md", "docs/README.md"}


@pytest.mark.parametrize("page", pages_with("console"))
def test_the_page_shows_real_output(request, monkeypatch, page):
    if page == "guides/live-copy.md":
        server = os.environ["ASHORE_TEST_PUBLISHER_URL"]
        subprocess.run(["psql", "-Xq", server, "-c", "CREATE DATABASE live_copy"], check=True)
        monkeypatch.setenv("APP_URL", server.rsplit("/", 1)[0] + "/live_copy")
    if page == "guides/api.md":
        command = [sys.executable, ROOT / "examples/api/shop.py", "0"]
        shop = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        request.addfinalizer(shop.kill)
        monkeypatch.setenv("SHOP_URL", f"http://127.0.0.1:{shop.stdout.readline().strip()}")
        monkeypatch.setenv("SHOP_TOKEN", "letmein")
    done = [(step, re.sub(r"(?<=http://127.0.0.1:)\d+", "8765", out), status) for step, out, status in follow(page)]
    if os.environ.get("INSTA_UPDATE") == "always":
        text = PAGES[page].read_text()
        for step, output, _ in reversed(done):
            if step.start and masked(output) != masked(step.shown):
                text = text[: step.start] + output + text[step.start + len(step.shown) :]
                step.shown = output
        PAGES[page].write_text(text)
    next_commands = [step.command for step, _, _ in done[1:]] + [None]
    for (step, output, status), next_command in zip(done, next_commands, strict=True):
        assert masked(output) == masked(step.shown), step.command
        assert status == "0" or next_command == "echo $?", f"{step.command}\n{output}"


@pytest.mark.parametrize("page", pages_with("yaml"))
def test_yaml_passes_check(monkeypatch, page):
    for variable in ["ORACLE_URI", "APP_URL", "WAREHOUSE_URL"]:
        monkeypatch.setenv(variable, f"sqlite:{variable}")
    if page == "guides/live-copy.md":
        monkeypatch.setenv("APP_URL", "postgres://127.0.0.1/app")
    for variable in ["SHOP_URL", "WEBHOOK_URL"]:
        monkeypatch.setenv(variable, "http://127.0.0.1")
    for variable in ["SHOP_TOKEN", "MASK_KEY"]:
        monkeypatch.setenv(variable, "dummy")
    write("tap.json", "{}")
    for block in blocks(page):
        if block["language"] != "yaml":
            continue
        found = yaml.safe_load(block["text"])
        if {"source", "target"} & set(found):
            found = {"t": {"source": {"path": "t.csv"}, **found}}
        if not {"models", "connections"} & set(found):
            found = {"models": found}
        found = {"defaults": {"target": {"connection": "app"}}, "models": {"t": {"source": {"path": "t.csv"}}}, **found}
        found["connections"] = {"app": {"url": "sqlite:a"}, **found.get("connections", {})}
        write("ashore.yaml", yaml.safe_dump(found))
        assert {model["model"] for model in json.loads(sh("ashore check --json"))["models"]} == set(found["models"])


def test_the_readmes_other_loads_can_be_run_twice(servers, monkeypatch):
    [loads] = other_blocks("README.md")
    monkeypatch.setenv("ASHORE_DUCKDB_LIBRARY", _duckdb.__file__)
    write("inbox/events/1.csv", ORDERS)
    polars.DataFrame({"order_id": [7, 8]}).write_parquet("exports/1.parquet", mkdir=True)
    sh(loads.replace("s3://", "./") * 2)
    assert rows("select id from web.events", "delta:lake/raw") == ["1", "2"]
    assert rows("select order_id from sales.orders") == ["7", "8"]
    assert rows("select city from customers") == ["Lund", "Oslo"]
    assert rows("select amount from app.orders", "duckdb:copy.duckdb") == ["10", "20", "30"]


def test_a_lake_as_destination_and_source(servers):
    [loads] = other_blocks("reference/lakes.md")
    write("orders.csv", ORDERS)
    polars.DataFrame({"id": [7]}).write_delta("warehouse/sales.db/returns")
    assert re.search(r"2025-01-01\W+2\n", sh(loads))
    assert rows("select id from orders") == ["1", "2"]
    assert rows("select id from returns") == ["7"]


def test_the_crontab_line():
    [line] = other_blocks("guides/scheduling.md")
    write("etl/secrets.sh", "export WAREHOUSE_URL=sqlite:$HOME/warehouse.db")
    write("etl/ashore.yaml", "models: {orders: {source: {path: orders.csv}, target: {dsn_env_var: WAREHOUSE_URL}}}")
    write("etl/orders.csv", ORDERS)
    sh("HOME=$PWD; " + line.split(maxsplit=5)[5])
    assert json.loads(Path("etl/runs.jsonl").read_text())["models"][0]["rows"]["inserted"] == 2
    assert rows("select id from orders", "sqlite:warehouse.db") == ["1", "2"]
