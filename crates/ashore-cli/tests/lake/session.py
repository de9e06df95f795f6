"""Runs a test's SQL on a lake: DuckDB gets a copy of each table that it names, and changes are written back.

Each line of input is a request in JSON, and each line of output its answer.
"""

import datetime
import decimal
import json
import os
import re
import sys
import traceback
import warnings

import duckdb
import lakes
import pyarrow as pa

NAME = r'"((?:[^"]|"")+)"\."((?:[^"]|"")+)"'
QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*\""""
LEDGER = ("receipts", "files", "errors")


def quote(table):
    return ".".join('"' + part.replace('"', '""') + '"' for part in table)


def text(value):
    """As Postgres writes it, but for the zeros at the end of a decimal."""
    match value:
        case None:
            return None
        case bool():
            return "t" if value else "f"
        case float():
            odd = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
            return odd.get(repr(value), repr(value).removesuffix(".0"))
        case decimal.Decimal() | datetime.time() | datetime.datetime():
            zone = "+00" if getattr(value, "tzinfo", None) else ""
            plain = f"{value:f}" if isinstance(value, decimal.Decimal) else str(value).removesuffix("+00:00")
            return (plain.rstrip("0").rstrip(".") if "." in plain else plain) + zone
        case bytes():
            return "\\x" + value.hex()
    return str(value)


class Session:
    def __init__(self, url):
        self.lake = lakes.connect(url)
        # The tables that have been read, in a session that sees one snapshot.
        self.pinned = None

    def marks(self, table, model):
        names = [f"{self.lake.folder(table)}/_ashore/{it['name']}" for it in model.get("segments", [])]
        marks = {}
        for entries in [*(json.loads(self.lake.text(name)) for name in names), model]:
            marks = {path: mark for path, mark in marks.items() if path not in entries.get("forgotten", [])}
            marks |= {mark["path"]: mark for mark in entries["files"]}
        return marks.values()

    def ledger(self, schema, name):
        """A database's ledger table, put together from the files that a lake has in its place."""
        lake, rows, side = self.lake, [], f"{lakes.level(schema)}/_{self.lake.format}"
        paths = [path.split("/") for path in lake.files(side)]
        if name == "errors":
            files = [json.loads(lake.text("/".join(path))) for path in paths if path[4] == "errors"]
            rows = [{**it, "model": file["model"]} for file in files for it in file["failures"]]
        for table in {tuple(map(lakes.name_of, path[2:4])) for path in paths if name != "errors"} & set(lake.tables()):
            state = json.loads(lake.text(lake.ledger_file(table)))
            files = [file for model in state["models"].values() for file in self.marks(table, model)]
            receipts = [{**it, "rows_read": it["rows"]["read"]} for it in state["receipts"]]
            rows += receipts if name == "receipts" else files
        rows = [{key: value for key, value in row.items() if isinstance(value, (str, int))} for row in rows]
        return pa.Table.from_pylist(rows) if rows else pa.table({"model": pa.array([], pa.string())})

    def read(self, table):
        if table[0].startswith("z_ashore") and table[1] in LEDGER:
            return self.ledger(*table)
        elif self.pinned is not None:
            # Only the version is kept. Its files are read again, so a load that has deleted one fails the test.
            if table not in self.pinned:
                self.pinned[table] = self.lake.open(table)
            return self.lake.scan(self.pinned[table])
        return self.lake.read(table) if table in self.lake.tables() else None

    def sql(self, sql):
        # Both are words of DuckDB's own.
        words = {"at": '"at"', "numeric": "decimal(38,9)"}
        sql = re.sub(rf"{QUOTED}|\b(at|numeric)\b(?!\()", lambda word: words.get(word[1], word[0]), sql)
        statements = re.findall(rf"""(?:{QUOTED}|[^;'"])+""", sql)
        return [row for statement in statements for row in self.statement(statement.strip())]

    def statement(self, sql):
        lake, bare = self.lake, re.sub(QUOTED, "", sql).upper()
        named = [tuple(part.replace('""', '"') for part in name) for name in re.findall(NAME, sql)]
        if rule := re.search(r"\b(CHECK|DEFAULT|REFERENCES|GENERATED|UNIQUE|INDEX|VIEW)\b", bare):
            raise ValueError(f"a lake has no {rule[0]}")
        elif bare == "VACUUM":
            return [row for table in lake.tables() for row in lake.vacuum(table) or []]
        elif named[:1] == [("z_ashore", "ledger_format")]:
            for path in map(lake.ledger_file, lake.tables()):
                lake.write(path, json.dumps({**json.loads(lake.text(path)), "format": int(re.search(r"\d+", bare)[0])}))
            return []

        database, before = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}), {}
        for table in set(named):
            database.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(table[:1])}")
            if (rows := self.read(table)) is not None:
                database.register("rows_", rows).execute(f"CREATE TABLE {quote(table)} AS SELECT * FROM rows_")
                before[table] = rows.schema
        result = database.execute("SET TimeZone = 'UTC'").execute(sql)
        if bare.startswith(("SELECT", "WITH")):
            columns = [it.to_pylist() for it in result.to_arrow_table().columns]
            return [list(map(text, row)) for row in zip(*columns, strict=True)]

        table = named[0]
        if bare.startswith("DROP TABLE"):
            return (table in before and lake.drop(table)) or []
        rows = database.execute(f"SELECT * FROM {quote(table)}").to_arrow_table()
        if bare.startswith("CREATE TABLE"):
            nullable = [column[2] == "YES" for column in database.execute(f"DESCRIBE {quote(table)}").fetchall()]
            before[table] = pa.schema(map(pa.Field.with_nullable, rows.schema, nullable))
            lake.create(table, before[table])
        if "ADD COLUMN" in bare:
            lake.add_column(table, rows.field(-1))
        elif "DROP COLUMN" in bare:
            lake.drop_column(table, sql.split()[-1])
        elif len(rows) or not bare.startswith("CREATE TABLE"):
            lake.overwrite(table, rows.cast(before[table]))
        return []

    def python(self, code):
        """The code has `lake`, and gives its result by `print`."""
        lines = []
        exec(code, {"lake": self.lake, "T": ("s", "t"), "pa": pa, "print": lambda *it: lines.append(it)})
        return [[" ".join(map(str, line))] for line in lines]

    def answer(self, request):
        match request.split(" ", 1):
            case ["TABLES"]:
                return [[".".join(table)] for table in self.lake.tables()]
            case ["SNAPSHOT"]:
                self.pinned = {}
                return []
            case ["PYTHON", code]:
                return self.python(code)
        return self.sql(request)


def main():
    warnings.simplefilter("ignore")
    session = None
    for line in sys.stdin:
        url, request, variables = json.loads(line)
        os.environ.pop("AWS_ENDPOINT_URL_GLUE", None)
        os.environ.update(variables)
        try:
            session = Session(url) if url else session
            print(json.dumps({"rows": session.answer(request)}), flush=True)
        except Exception:
            print(json.dumps({"error": traceback.format_exc(-2)}), flush=True)


if __name__ == "__main__":
    main()
