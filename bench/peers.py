"""Loads the Postgres table `t` from Python: peers.py CLOCK TOOL SOURCE URL [KEY].

SOURCE is a Parquet file, a CSV file, the URL of a database or an API, or `polars:` and a Parquet file for a frame. The
file CLOCK gets the seconds from the first read to the commit, without starting Python, imports and making a frame.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from generate import chunk

SCHEMA = chunk(0, 1, 1).schema


def batches(source: Any) -> pa.RecordBatchReader:
    if not isinstance(source, str):
        return source.to_arrow().to_reader(65_536)
    if source.endswith(".csv"):
        types = pyarrow.csv.ConvertOptions(column_types=SCHEMA, strings_can_be_null=True)
        return pyarrow.csv.open_csv(source, pyarrow.csv.ReadOptions(block_size=8 << 20), convert_options=types)
    file = pyarrow.parquet.ParquetFile(source)
    return pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())


def is_database(source: Any) -> bool:
    return isinstance(source, str) and source.startswith("postgres:")


def with_ashore(source: Any, url: str) -> Callable[[], object]:
    import ashore

    return lambda: ashore.load(source, url, "t")


def with_pgpq(source: Any, url: str) -> Callable[[], object]:
    import pgpq
    import psycopg
    from contender import CREATE

    def load() -> None:
        rows = batches(source)
        encoder = pgpq.ArrowToPostgresBinaryEncoder(rows.schema)
        with psycopg.connect(url) as connection, connection.cursor() as cursor:
            cursor.execute(CREATE)
            with cursor.copy("copy t from stdin (format binary, freeze)") as copy:
                copy.write(encoder.write_header())
                for batch in rows:
                    copy.write(encoder.write_batch(batch))
                copy.write(encoder.finish())

    return load


def with_adbc(source: Any, url: str) -> Callable[[], object]:
    from adbc_driver_postgresql import dbapi

    def ingest(rows: pa.RecordBatchReader) -> None:
        with dbapi.connect(url) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest("t", rows, mode="create")
            connection.commit()

    def copy() -> None:
        # The driver gives a numeric as text.
        columns = ", ".join("amount::text" if name == "amount" else name for name in SCHEMA.names)
        with dbapi.connect(source) as connection, connection.cursor() as cursor:
            ingest(cursor.execute(f"select {columns} from t").fetch_record_batch().cast(SCHEMA))

    return copy if is_database(source) else lambda: ingest(batches(source))


def dlt_pipeline(url: str) -> Callable[..., None]:
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    os.environ["RUNTIME__LOG_LEVEL"] = "ERROR"
    # It loads files side by side.
    os.environ["DATA_WRITER__FILE_MAX_ITEMS"] = "250000"
    import dlt

    def run(rows: Any, **options: Any) -> None:
        with tempfile.TemporaryDirectory() as folder:
            destination = dlt.destinations.postgres(url)
            pipeline = dlt.pipeline("bench", pipelines_dir=folder, destination=destination, dataset_name="public")
            pipeline.run(rows, **options)

    return run


def with_dlt_api(source: str, url: str) -> Callable[[], object]:
    run = dlt_pipeline(url)
    from dlt.sources.rest_api import rest_api_source

    endpoint = {"path": "0", "data_selector": "data", "paginator": {"type": "json_link", "next_url_path": "next"}}
    orders = {"name": "t", "endpoint": endpoint, "primary_key": "id", "write_disposition": "merge"}
    config: Any = {"client": {"base_url": source}, "resources": [orders]}
    return lambda: run(rest_api_source(config), loader_file_format="csv")


def with_dlt(source: Any, url: str, key: str | None = None) -> Callable[[], object]:
    run = dlt_pipeline(url)
    from dlt.sources.sql_database import sql_table

    def load() -> None:
        if is_database(source):
            rows = sql_table(source.replace("postgres:", "postgresql+psycopg2:"), "t", backend="connectorx")
        else:
            rows = (batch for batch in batches(source))
        merge: dict[str, Any] = {"primary_key": key, "write_disposition": "merge"} if key else {}
        run(rows, table_name="t", loader_file_format="parquet", **merge)

    return load


def main() -> None:
    clock, tool, name, *rest = sys.argv[1:]
    source: Any = name
    if name.startswith("polars:"):
        import polars

        source = polars.read_parquet(name.removeprefix("polars:"))
    load = globals()[f"with_{tool}"](source, *rest)
    started = time.perf_counter()
    load()
    Path(clock).write_text(str(time.perf_counter() - started))


if __name__ == "__main__":
    main()
