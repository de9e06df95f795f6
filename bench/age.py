"""Ages a table by one-row loads, with `maintain` after each hundred: age.py ACTION ASHORE FORMAT FOLDER LOADS [CLOCK].

Each load is a file, which is removed once it is loaded. An Iceberg table cannot move, so it is always in FOLDER/now.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

action, ashore, kind, folder, loads = *sys.argv[1:4], Path(sys.argv[4]), int(sys.argv[5])
now = folder / "now"


def run(*arguments: str) -> None:
    subprocess.run([ashore, *arguments], cwd=now, check=True, stdout=subprocess.DEVNULL)


def load(ids: range) -> None:
    files = [now / f"in/{number:05}.csv" for number in ids]
    for number, file in zip(ids, files, strict=True):
        file.write_text(f"id,v\n{number},a\n")
    run("run", "--quiet")
    for file in files:
        file.unlink()


def files() -> dict[tuple[Path, int], int]:
    stats = ((path, path.stat()) for path in (now / "lake").rglob("*") if path.is_file())
    return {(path, stat.st_mtime_ns): stat.st_size for path, stat in stats}


def restore() -> None:
    saved = folder / str(loads)
    shutil.rmtree(now, ignore_errors=True)
    if saved.exists():
        shutil.copytree(saved, now)
        return
    (now / "in").mkdir(parents=True)
    model = {"source": {"path": "in", "files_per_load": 1}, "target": {"connection": "lake"}}
    (now / "ashore.yaml").write_text(
        json.dumps({"connections": {"lake": {"url": f"{kind}:lake"}}, "models": {"t": model}})
    )
    for first in range(0, loads, 100):
        load(range(first, first + 100))
        if first == 0 and kind == "delta":
            from deltalake import DeltaTable

            retention = {"delta.deletedFileRetentionDuration": "interval 0 seconds"}
            DeltaTable(now / "lake/main/t").alter.set_table_properties(retention)
        run("maintain", "--retain", "0s", "--force")
    shutil.copytree(now, saved)


def measure() -> None:
    seconds, written, known = 0.0, 0, files()
    for number in range(loads, loads + 100):
        started = time.perf_counter()
        load(range(number, number + 1))
        seconds += time.perf_counter() - started
        before, known = known, files()
        written += sum(size for file, size in known.items() if file not in before)
    Path(sys.argv[6]).write_text(str(seconds))
    (folder / "bytes").write_text(str(written))


globals()[action]()
