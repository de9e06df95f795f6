"""What a run did. The names are those of the command's JSON summary."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Loads:
    applied: int
    skipped: int
    blocked: int
    failed: int


@dataclass(frozen=True, kw_only=True)
class Rows:
    read: int
    inserted: int
    updated: int
    deleted: int
    rejected: int


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome for one model. `status` is `succeeded`, `skipped`, `blocked` or `failed`."""

    model: str
    table: str
    status: str
    loads: Loads
    rows: Rows
    seconds: float
    child_tables: Mapping[str, Rows] = field(default_factory=dict, hash=False)
    route: str | None = None
    notices: tuple[str, ...] = ()
    error: str | None = None
    error_kind: str | None = None


@dataclass(frozen=True, kw_only=True)
class Report:
    """The outcome of a run, with each model after its upstreams. It iterates over their names."""

    run_id: str
    models: tuple[Result, ...]

    def __getitem__(self, model: str) -> Result:
        return {result.model: result for result in self.models}[model]

    def __iter__(self) -> Iterator[str]:
        return (result.model for result in self.models)


def report_of(summary: dict[str, Any]) -> Report:
    def result(own: dict[str, Any]) -> Result:
        own |= {"loads": Loads(**own["loads"]), "rows": Rows(**own["rows"]), "notices": tuple(own["notices"])}
        own["child_tables"] = {table: Rows(**rows) for table, rows in own.get("child_tables", {}).items()}
        return Result(**own)

    return Report(run_id=summary["run_id"], models=tuple(map(result, summary["models"])))
