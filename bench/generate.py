"""Writes the benchmark's rows as Parquet and as CSV: generate.py FOLDER ROWS DISTINCT_IDS."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

CHUNK = 250_000
STATUSES = ["new", "paid", "packed", "shipped", "delivered", "returned"]
WORDS = ["harbour", "tide", "pier", "größe", "rope", "anchor", "東京", "sail", "north", "cargo"]


def chunk(first: int, rows: int, ids: int) -> pa.Table:
    random = np.random.default_rng(first)
    micros = 1_700_000_000_000_000 + random.integers(0, 2 * 365 * 86_400_000_000, rows)
    cents = np.zeros((rows, 2), dtype=np.int64)
    cents[:, 0] = random.integers(0, 10_000_000, rows)
    words = [pa.array(WORDS).take(random.integers(0, len(WORDS), rows)) for _ in range(3)]
    number = pa.array(random.integers(0, 1_000_000, rows)).cast(pa.string())
    note = pc.binary_join_element_wise(*words, number, " ")
    return pa.table(
        {
            "id": np.arange(first, first + rows, dtype=np.int64) % ids,
            "customer_id": random.integers(1, 500_000, rows, dtype=np.int32),
            "quantity": pa.array(random.integers(1, 100, rows, dtype=np.int32), mask=random.random(rows) < 0.05),
            "ordered_at": pa.array(micros, pa.timestamp("us", "UTC")),
            "ship_date": pa.array((micros // 86_400_000_000 + 2).astype(np.int32), pa.date32()),
            "amount": pa.Array.from_buffers(pa.decimal128(12, 2), rows, [None, pa.py_buffer(cents)]),
            "score": random.random(rows) * 100,
            "is_gift": random.random(rows) < 0.2,
            "status": pa.array(STATUSES).take(random.integers(0, len(STATUSES), rows)),
            "note": pc.if_else(pa.array(random.random(rows) < 0.1), None, note),
        }
    )


def main() -> None:
    folder, rows, ids = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    schema = chunk(0, 1, 1).schema
    with (
        pyarrow.parquet.ParquetWriter(folder / "rows.parquet", schema) as parquet,
        pyarrow.csv.CSVWriter(folder / "rows.csv", schema) as csv,
    ):
        for first in range(0, rows, CHUNK):
            table = chunk(first, min(CHUNK, rows - first), ids)
            parquet.write_table(table)
            csv.write_table(table)


if __name__ == "__main__":
    main()
