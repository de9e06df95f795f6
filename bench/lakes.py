"""The workloads on Delta and Iceberg tables."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from contender import Bench, Contender, output, script


def delta(bench: Bench) -> list[Contender]:
    """Two and a half times the rows. Each side merges into a table that it has written itself."""
    rows = 5 * bench.rows // 2
    folder = bench.generate("delta", rows, rows)
    table = folder / "lake/main/t"
    output(*script("delta", "changes", folder / "rows.parquet", folder))

    def load(name: str, *flags: str) -> list[str]:
        return bench.load(folder / f"{name}.parquet", f"delta:{folder}/lake", *flags)

    def reset(*command: str) -> Callable[[], object]:
        def anew() -> None:
            shutil.rmtree(folder / "lake", ignore_errors=True)
            output(*command or ["true"])

        return anew

    def checksum() -> str:
        return output(*script("delta", "checksum", table))

    write = script("delta", "write", folder / "rows.parquet", table)
    floor = Contender(f"`write_deltalake` of {rows:,} rows", write, reset(), checksum)
    contenders = [floor, Contender("Parquet to Delta", load("rows"), reset(), checksum, floor, 1.0, memory_share=0.5)]
    for file, count in [("fifth", rows // 5), ("ten", 10)]:
        merge = script("delta", "merge", folder / f"{file}.parquet", table)
        floor = Contender(f"`DeltaTable.merge` of {count:,} rows into those", merge, reset(*write), checksum)
        upsert = load(file, "--mode", "upsert", "--key", "id")
        own = Contender("The same upsert", upsert, reset(*load("rows")), checksum, floor, 1.0, memory_share=0.5)
        contenders += [floor, own]
    marking = reset(*load("rows", "--deletion-vectors"))
    return [*contenders, Contender("The same, with deletion vectors", upsert, marking, checksum, floor, 0.15)]


def shapes(bench: Bench) -> list[Contender]:
    """Upserts whose memory would follow the number of rows, if it were not bounded by bytes."""
    folder = bench.folder / "shapes"
    folder.mkdir()
    output(*script("delta", "shapes", folder))

    def load(name: str) -> list[str]:
        return bench.load(folder / f"{name}.parquet", f"delta:{folder}/lake", "--mode", "upsert", "--key", "id")

    def reset(name: str) -> None:
        shutil.rmtree(folder / "lake", ignore_errors=True)
        output(*load(name))

    def checksum() -> str:
        return output(*script("delta", "total", folder / "lake/main/t")).strip()

    workloads = [
        ("An upsert of 2,000 rows of 1 MB into 2,000", "long-1", "long-2", "2000 4000"),
        ("An upsert of 200,000 rows of 2 columns into 5,000 of 1,500", "wide", "narrow", "200000 400000"),
    ]
    return [
        Contender(name, load(second), partial(reset, first), checksum, expected=total, limit_mib=400)
        for name, first, second, total in workloads
    ]


def age(bench: Bench) -> list[Contender]:
    """Each contender is a hundred processes that load one row each, into a copy of a table of that age."""
    contenders = []
    for kind in ("delta", "iceberg"):
        folder, clock = bench.folder / f"age-{kind}", bench.folder / "seconds"
        floor = None
        for first in (100, 4900):
            arguments = (bench.ashore, kind, folder, first)
            command = script("age", "measure", *arguments, clock)
            reset = partial(output, *script("age", "restore", *arguments))
            name = f"{kind.title()}, one-row loads {first + 1:,} to {first + 100:,}"
            own = Contender(name, command, reset, partial(rows_of, bench, kind, folder), floor, 1.5 if floor else None)
            own.expected, own.clock, own.written = str(first + 100), clock, folder / "bytes"
            contenders.append(own)
            floor = own
    return contenders


def rows_of(bench: Bench, kind: str, folder: Path) -> str:
    lake = f"{kind}:{folder}/now/lake"
    return output(bench.ashore, "query", lake, "select count(distinct id) from t", "--format", "csv").split()[-1]
