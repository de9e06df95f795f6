"""The workloads whose destination is SQLite, MariaDB, DuckDB or Delta."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from contender import CREATE, Bench, Contender, output
from on_postgres import SOURCE

SQLITE_ROWS = """select id, customer_id, nullif(quantity, ''), replace(replace(ordered_at, 'Z', ''), '+00:00', ''),
    ship_date, round(amount * 100), round(score, 6), is_gift in (1, 'true'), status, nullif(note, '') from t"""


@dataclass
class Database:
    url: str
    # Its own client, to which a statement is added.
    client: list[str]
    # Leaves an empty table `t`, and no ledger.
    reset: Callable[[], object]

    def sql(self, statement: str) -> str:
        return output(*self.client, statement)


def in_file(url: str, client: list[str], file: Path) -> Database:
    def reset() -> None:
        file.unlink(missing_ok=True)
        output(*client, CREATE)

    return Database(url, client, reset)


def sqlite_database(bench: Bench) -> Database:
    file = bench.folder / "rows.db"
    return in_file(f"sqlite:{file}", ["sqlite3", "-csv", str(file)], file)


def duckdb_database(bench: Bench) -> Database:
    file = bench.folder / "rows.duckdb"
    client = ["duckdb", "-csv", "-noheader", "-cmd", "set autoinstall_known_extensions = false", str(file)]
    return in_file(f"duckdb:{file}?autoinstall_known_extensions=false", client, file)


def mariadb_database() -> Database:
    server = urlsplit(os.environ["ASHORE_TEST_MYSQL_URL"])
    client = ["mariadb", "--no-defaults", "--skip-ssl", "--local-infile", "-N", "-h127.0.0.1", f"-P{server.port}"]
    client += [f"-u{server.username}", f"-p{server.password}"]
    create = CREATE.replace("timestamptz", "datetime(6) comment 'ashore: in UTC'")
    anew = f"drop database if exists z_ashore; create or replace database bench; use bench; {create}"
    url = server._replace(path="/bench", query="ssl-mode=disabled").geturl()
    return Database(url, [*client, "bench", "-e"], lambda: output(*client, "-e", anew))


def sqlite(bench: Bench) -> list[Contender]:
    database, rows = sqlite_database(bench), bench.folder / "rows.csv"

    def checksum() -> str:
        # The shell's own parsing of floats is not exact, so `score` is compared to six places.
        with closing(sqlite3.connect(database.client[-1])) as connection:
            found = connection.execute(SQLITE_ROWS)
            return str(sum(hash((*row[:3], row[3].removesuffix(".000000"), *row[4:])) for row in found))

    floor = Contender("`sqlite3 .import`", [*database.client, f".import --skip 1 '{rows}' t"], database.reset, checksum)
    load = bench.load(rows, database.url)
    return [floor, Contender("CSV appended to a SQLite table", load, database.reset, checksum, floor, 0.7)]


def mariadb(bench: Bench) -> list[Contender]:
    database, folder = mariadb_database(), bench.folder
    columns = "id, customer_id, quantity, ordered_at{}, ship_date, amount, score, is_gift{}, status, note"
    rows = columns.format(" at time zone 'UTC'", "::int")
    SOURCE.sql(f"\\copy (select {rows} from t) to '{folder}/rows.tsv'")

    def checksum() -> str:
        return database.sql(f"select count(*), sum(crc32(json_array({columns.format('', '')}))) from t")

    command = [*database.client, f"load data local infile '{folder}/rows.tsv' into table t"]
    floor = Contender("MariaDB's `LOAD DATA LOCAL`", command, database.reset, checksum)
    loads = {name: bench.load(folder / f"rows.{name.lower()}", database.url) for name in ["Parquet", "CSV"]}
    return [floor] + [
        Contender(f"{name} appended to a MariaDB table", load, database.reset, checksum, floor, 1.2)
        for name, load in loads.items()
    ]


def duckdb(bench: Bench) -> list[Contender]:
    database, rows = duckdb_database(bench), bench.folder / "rows.parquet"

    def checksum() -> str:
        return database.sql("select count(*), sum(hash(t)) from t")

    command = [*database.client, f"insert into t from read_parquet('{rows}')"]
    floor = Contender("DuckDB's `read_parquet`", command, database.reset, checksum)
    load = bench.load(rows, database.url)
    return [floor, Contender("Parquet appended to a DuckDB table", load, database.reset, checksum, floor, 1.5)]
