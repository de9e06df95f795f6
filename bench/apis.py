"""The workload that reads nested orders from an API."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from contender import Bench, Contender, script
from on_postgres import TARGET

PAGE_ROWS = 1000
CHECKSUM = """select count(*), count(distinct t.id), sum(hashtextextended(
    (t.id, updated_at, status, customer__id, customer__city, i.sku, i.quantity, round(i.price::numeric, 2))::text, 0))
    from t join t__items i on {}"""


class Pages(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object, **__: object) -> None:
        pass


def order(number: int) -> object:
    lines = range(number, number + 1 + number % 5)
    return {
        "id": number,
        "updated_at": f"2025-01-{1 + number % 28:02}T08:{number % 60:02}:00Z",
        "status": ["new", "paid", "sent"][number % 3],
        "customer": {"id": number * 7 % 9973, "city": f"city {number % 500}"},
        "items": [{"sku": f"sku-{n * 31 % 4999}", "quantity": 1 + n % 9, "price": n % 9000 + 0.25} for n in lines],
    }


def serve(folder: Path, pages: int) -> str:
    """Writes the pages as files, and serves them until the benchmark ends. Gives their URL."""
    folder.mkdir()
    for page in range(pages):
        rows = [order(page * PAGE_ROWS + at) for at in range(PAGE_ROWS)]
        (folder / str(page)).write_text(json.dumps({"data": rows, "next": f"{page + 1}" if page + 1 < pages else None}))
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Pages, directory=str(folder)))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/"


def api(bench: Bench) -> list[Contender]:
    """A tenth as many orders as the other workloads have rows."""
    pages = bench.rows // 10 // PAGE_ROWS
    url = serve(bench.folder / "pages", pages)
    pagination = {"type": "next_url", "next_path": "next"}
    source = {"connection": "shop", "endpoint": "0", "records": "data", "pagination": pagination}
    target = {"connection": "main", "write_mode": "upsert", "keys": ["id"], "child_tables": True}
    connections = {"shop": {"url": url}, "main": {"url": TARGET.url}}
    project, clock = bench.folder / "api.yaml", bench.folder / "seconds"
    project.write_text(json.dumps({"connections": connections, "models": {"t": {"source": source, "target": target}}}))

    def checksum(join: str) -> str:
        return TARGET.sql(CHECKSUM.format(join))

    peer = script("peers", clock, "dlt_api", url, TARGET.url)
    floor = Contender("dlt's REST source", peer, TARGET.reset(), partial(checksum, "_dlt_parent_id = t._dlt_id"))
    floor.clock = clock
    name = f"{pages * PAGE_ROWS:,} nested orders from an API"
    run = [bench.ashore, "run", "--project", str(project), "--quiet"]
    own = Contender(name, run, TARGET.reset(), partial(checksum, "__parent_id = t.__id"), floor, 0.2, limit_mib=200)
    return [floor, own]
