"""The API of the guide: shop.py PORT. It has five orders, and a POST cancels the last item of the first."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

PAGE_SIZE = 2
ORDERS: list[dict[str, Any]] = [
    {
        "id": number,
        "updated_at": f"2025-01-0{number}T08:00:00Z",
        "customer": {"city": city},
        "items": [{"sku": "tea", "quantity": number}, {"sku": "cup", "quantity": 1}],
    }
    for number, city in enumerate(["Lund", "Oslo", "Turku", "Aarhus", "Lund"], 1)
]


class Shop(BaseHTTPRequestHandler):
    def answer(self, status: int, body: object) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self) -> None:
        if self.headers["Authorization"] != "Bearer letmein":
            return self.answer(401, {"error": "who is there?"})
        query = dict(parse_qsl(urlsplit(self.path).query))
        since, after = query.get("updated_since", ""), int(query.get("after", 0))
        rows = [order for order in ORDERS if order["updated_at"] >= since and order["id"] > after]
        cursor = rows[PAGE_SIZE - 1]["id"] if len(rows) > PAGE_SIZE else None
        self.answer(200, {"data": rows[:PAGE_SIZE], "meta": {"next": cursor}})

    def do_POST(self) -> None:
        ORDERS[0].update(updated_at="2025-02-01T08:00:00Z", items=ORDERS[0]["items"][:-1])
        self.answer(200, {})


server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Shop)
print(server.server_port, flush=True)
server.serve_forever()
