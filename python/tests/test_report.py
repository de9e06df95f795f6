"""`ashore report` in Chromium. ASHORE_TEST_SCREENSHOTS names a folder for pictures of it."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

MARKUP = "<img src=x onerror=alert(1)>&amp;\"'</svg></title>"
AREAS = ["orders", "payments", "refunds", "visits", "stock"]
LAYERS = ["raw", "clean", "by_shop", "by_item", "summary"]
REGIONS = ["de", "es", "fr", "it", "nl", "pl", "se", "uk"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def ashore(folder, *arguments, status=0):
    command = [sys.executable, "-m", "ashore", "--now", "2026-01-01T00:30:00Z", *arguments]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert ran.returncode == status, ran.stdout + ran.stderr


def models():
    """Two hundred, in groups of five that depend on each other, each with two years of hours."""
    for group in (f"{area}_{region}" for area in AREAS for region in REGIONS):
        for layer, upstreams in zip(LAYERS, [[], ["raw"], ["clean"], ["clean"], ["by_shop", "by_item"]], strict=True):
            yield f"{group}_{layer}", {"upstream": [f"{group}_{name}" for name in upstreams], "tags": [layer]}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    days = [date(2024, 1, 1) + timedelta(days) for days in range(731)]
    with closing(sqlite3.connect(folder / "app.db")) as app, app:
        app.execute("CREATE TABLE events (id integer, at timestamp, amount text)")
        rows = [(id, f"{day} 08:00:00", "1") for id, day in enumerate(days) for _ in range(1 + id * 7 % 5 + id // 200)]
        app.executemany("INSERT INTO events VALUES (?, ?, ?)", [*rows, (0, "2025-12-20 09:00:00", MARKUP)])
    project = {
        "connections": {"app": {"url": "sqlite:app.db"}, "warehouse": {"url": "sqlite:warehouse.db"}},
        "defaults": {
            "source": {"connection": "app", "table": "events"},
            "windows": {"column": "at", "every": "@hourly", "timezone": "UTC", "begin": "2024-01-01"},
            "target": {"connection": "warehouse", "write_mode": "recreate_partition"},
        },
        "models": dict(models()),
    }
    types = {"id": "integer", "at": "timestamp", "amount": "integer"}
    strict = {"columns": [{"name": name, "type": type} for name, type in types.items()]}
    project["models"]["orders_de_raw"]["target"] = strict
    project["models"]["orders_es_raw"]["target"] = strict | {"on_bad_row": "reject", "name": MARKUP.replace('"', "")}
    (folder / "ashore.json").write_text(json.dumps(project))

    def replay(model, start, end, chunk):
        ashore(folder, "replay", model, "--start", start, "--end", end, "--chunk", chunk)

    replay("orders_de_raw", "2024-01-01", "2025-06-10", "1 month")
    replay("orders_de_raw", "2025-07-01", "2025-12-20T09:00", "1 week")
    ashore(folder, "run", "orders_de_raw", "--since", "2025-12-20", status=1)
    replay("orders_de_clean", "2024-01-01", "2025-06-01", "1 month")
    for layer in LAYERS:
        replay(f"orders_es_{layer}", "2024-01-01", "2026-01-01", "3 months")
    for region in REGIONS[2:]:
        replay(f"orders_{region}_raw", "2024-01-01", "2025-11-01", "1 year")
    ashore(folder, "run", "--tags", "raw", "--latest")
    ashore(folder, "report", "-o", "report.html")
    return folder / "report.html"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ["ASHORE_TEST_CHROMIUM"], args=QUIET)


def luminance(colour):
    parts = [int(part) / 255 for part in colour.removeprefix("rgb(").removesuffix(")").split(",")]
    linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_two_hundred_models_with_two_years_of_hours_are_readable(report, browser, scheme):
    page, requests = browser.new_page(color_scheme=scheme, viewport={"width": 1200, "height": 520}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())

    def style(selector, name):
        return page.locator(selector).first.evaluate(f"it => getComputedStyle(it).{name}")

    assert requests == [report.as_uri()] and report.stat().st_size < 4_000_000
    assert page.evaluate("document.documentElement.scrollWidth") <= 1200
    card = luminance(style(".card", "backgroundColor"))
    assert (card < 0.1) == (scheme == "dark")
    for selector, name in [("h3", "color"), ("th", "color"), ("td a", "color"), (".year text", "fill")]:
        dark, light = sorted([card, luminance(style(selector, name))])
        assert (light + 0.05) / (dark + 0.05) >= 4.5, selector
    assert len({style(f".year .{state}", "fill") for state in ["applied", "missing", "blocked", "failed"]}) == 4

    places = page.locator("#lineage .box").evaluate_all("all => all.map(it => it.getBBox().x + ' ' + it.getBBox().y)")
    assert len(set(places)) == page.locator("section").count() == 200
    assert page.locator("td a").first.inner_text() == "orders_de_raw"
    page.locator("td a").first.click()
    failed = page.locator(":target")
    assert failed.locator(".year").count() == 2 and failed.locator(".chart").count() == 2
    # The June days that were left out, and the day of the bad row.
    days = [failed.locator(f".year .{state}").get_attribute("d").count("M") for state in ["missing", "failed"]]
    assert days == [21, 1]

    if folder := os.environ.get("ASHORE_TEST_SCREENSHOTS"):
        top = {"x": 0, "y": 0, "width": 1200, "height": 1370}
        page.screenshot(path=Path(folder, f"{scheme}.png"), full_page=True, clip=top)


def test_names_and_messages_stay_text(report, browser):
    page = browser.new_page()
    page.goto(report.as_uri())
    assert page.locator("img, script").count() == 0
    failed, rejecting = (page.locator("section", has_text=f"orders_{it}_raw").first for it in ["de", "es"])
    assert MARKUP.replace('"', "") in rejecting.locator("p").first.inner_text()
    rejecting.get_by_text("1 rejected row").click()
    # The markup is also the value of the bad row.
    for section in [failed, rejecting]:
        said = section.locator("details[open]").inner_text()
        assert "events" in said and "onerror" not in said
