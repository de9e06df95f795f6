"""One command that is timed, and its line in the table."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

MEMORY_TARGET_MIB = 150

CREATE = """create table t (id bigint, customer_id integer, quantity integer, ordered_at timestamptz, ship_date date,
    amount numeric(12,2), score double precision, is_gift boolean, status text, note text)"""


def script(name: str, *arguments: object) -> list[str]:
    return [sys.executable, str(Path(__file__).with_name(f"{name}.py")), *map(str, arguments)]


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass
class Bench:
    ashore: str
    # It has rows.parquet and rows.csv, with this many rows.
    folder: Path
    rows: int

    def generate(self, name: str, rows: int, ids: int) -> Path:
        """A folder of such files. Another process makes them: a child's peak memory starts from its parent's."""
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        output(*script("generate", folder, rows, ids))
        return folder

    def load(self, source: object, destination: str, *flags: str) -> list[str]:
        return [self.ashore, "load", str(source), destination, "--table", "t", "--quiet", *flags]


@dataclass
class Contender:
    name: str
    command: list[str]
    reset: Callable[[], object]
    checksum: Callable[[], str]
    floor: "Contender | None" = None
    # The greatest ratio that it may have, or without a floor, the most seconds.
    target: float | None = None
    # The checksum that it must leave, if that is not its floor's.
    expected: str | None = None
    # The most memory that it may take: in MiB, or as a share of its floor's.
    limit_mib: int | None = MEMORY_TARGET_MIB
    memory_share: float | None = None
    rounds: int | None = None
    # How often it runs in a round, if it is too quick for once to tell.
    repeats: int = 1
    # Where a script writes the seconds of the part that counts.
    clock: Path | None = None
    # Where a script writes how many bytes it has written. They have the same target as the time.
    written: Path | None = None
    bytes_written: int = 0
    seconds: list[float] = field(default_factory=list)
    peak_mib: float = 0

    def take_turn(self) -> str:
        self.reset()
        os.sync()
        for _ in range(self.repeats):
            self.run()
        return self.checksum()

    def run(self) -> None:
        quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        started = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawnp(self.command[0], self.command, os.environ, file_actions=quiet), 0)
        seconds = time.perf_counter() - started
        if status != 0:
            sys.exit(f"{self.name} failed")
        self.seconds.append(float(self.clock.read_text()) if self.clock else seconds)
        self.bytes_written = int(self.written.read_text()) if self.written else 0
        self.peak_mib = max(self.peak_mib, usage.ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024))

    @property
    def ratio(self) -> float:
        return statistics.median(self.seconds) / statistics.median((self.floor or self).seconds)

    def row(self) -> str:
        median = statistics.median(self.seconds)
        digits = 3 if median < 0.1 else 2
        spread = f"{min(self.seconds):.{digits}f} to {max(self.seconds):.{digits}f}"
        cells = [self.name, f"{median:.{digits}f}", spread if len(self.seconds) > 1 else "one round", "", "", ""]
        if self.floor:
            cells[3] = f"{self.ratio:.2f}"
        if self.target:
            is_met = (self.ratio if self.floor else median) <= self.target
            cells[4] = f"{self.target}{'' if self.floor else ' s'}, {'met' if is_met else 'MISSED'}"
        # A server's client says nothing of what the work takes.
        if self.command[0] not in ("psql", "sh", "mariadb", "sqlite3"):
            limit = self.floor.peak_mib * self.memory_share if self.floor and self.memory_share else self.limit_mib
            is_missed = limit and self.peak_mib > limit and self.command[0] not in (sys.executable, "duckdb")
            cells[5] = f"{self.peak_mib:.0f}" + (", MISSED" if is_missed else "")
        if self.written:
            cells[0] += f", which write {self.bytes_written / 1024**2:.1f} MiB"
        if self.written and self.floor and self.target:
            ratio = self.bytes_written / self.floor.bytes_written
            cells[0] += f", a ratio of {ratio:.2f}" + ("" if ratio <= self.target else ", MISSED")
        return "| " + " | ".join(cells) + " |"
