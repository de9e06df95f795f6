"""What a user of `deltalake` would write, and the inputs and checksums for it: delta.py ACTION PATH [PATH]."""

import os
import sys

import pyarrow as pa
import pyarrow.parquet
from deltalake import DeltaTable, QueryBuilder, write_deltalake


def batches(path: str) -> pa.RecordBatchReader:
    file = pyarrow.parquet.ParquetFile(path)
    return pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())


def write(source: str, table: str) -> None:
    write_deltalake(table, batches(source), mode="append")


def merge(source: str, table: str) -> None:
    merger = DeltaTable(table).merge(batches(source), "t.id = s.id", source_alias="s", target_alias="t")
    merger.when_matched_update_all().when_not_matched_insert_all().execute()


def changes(source: str, folder: str) -> None:
    """A fifth as many rows: half of them change every tenth row, and half are new. Also ten of the first kind."""
    import duckdb

    database = duckdb.connect()
    database.read_parquet(source).to_view("rows")
    changed = "select * replace (score + 1 as score) from rows where id % 10 = 0"
    new = "select * replace (id + (select count(*) from rows) as id) from rows where id % 10 = 1"
    database.sql(f"{changed} union all {new}").to_parquet(f"{folder}/fifth.parquet")
    database.sql(f"{changed} and id % (select count(*) // 10 from rows) = 0").to_parquet(f"{folder}/ten.parquet")


def shapes(folder: str) -> None:
    """Long rows and a wide table, each with a file that sets `v` to 2 in every row."""
    for v in (1, 2):
        schema = pa.schema({"id": pa.int64(), "v": pa.int64(), "text": pa.string()})
        with pyarrow.parquet.ParquetWriter(f"{folder}/long-{v}.parquet", schema) as writer:
            for first in range(0, 2000, 10):
                texts = [os.urandom(500).hex() * 1000 for _ in range(10)]
                writer.write(pa.table([list(range(first, first + 10)), [v] * 10, texts], schema))
    ids = pa.array(range(5000))
    pyarrow.parquet.write_table(
        pa.table({"id": ids, "v": ids} | {f"c{n}": ids for n in range(1498)}), f"{folder}/wide.parquet"
    )
    pyarrow.parquet.write_table(pa.table({"id": range(200_000), "v": [2] * 200_000}), f"{folder}/narrow.parquet")


def total(table: str) -> None:
    values = DeltaTable(table).to_pyarrow_table(columns=["v"], engine="datafusion")["v"].to_pylist()
    print(len(values), sum(values))


def checksum(table: str) -> None:
    import duckdb

    # Only the query engine of `deltalake` knows deletion vectors.
    all_rows = QueryBuilder().register("t", DeltaTable(table)).execute("select * from t")
    rows = duckdb.from_arrow(pa.RecordBatchReader.from_stream(all_rows))
    print(rows.aggregate("count(*), sum(hash(*columns(*)))").fetchall())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
